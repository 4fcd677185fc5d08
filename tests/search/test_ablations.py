import re
import statistics

import pytest

from model.config import TrialConfig
from model.errors import InputError
from search.space.file import load_space
from search.space.plan import Plan
from search.trials.sampler import Sampler
from tests.commands import run, trial_runs, write_space
from tests.toys import SAMPLE_TASKS, write_yaml


@pytest.fixture
def trials(tmp_path, examples):
    def trials(text):
        tasks = [item.task for item in examples]
        plan = Plan(load_space(write_yaml(tmp_path / "space.yaml", text), tasks=SAMPLE_TASKS), tasks)
        assert not plan.early_stopping
        records = map(Sampler(plan, tasks).draw, map(plan.proposal, range(plan.trials)))
        return [(record.row, TrialConfig(**record.config)) for record in records]

    return trials


def test_a_grid_has_each_conditional_combination_once(trials):
    space = "trial: {adapter: {choice: {none: {}, pal: {size: {choice: [4, 8]}}}}, lr: {choice: [1, 2]}}"
    assert [row for row, _ in trials("search: {sampler: grid}\n" + space)] == [
        f"adapter={adapter}, lr={lr}"
        for adapter in ("none", "pal, adapter_size=4", "pal, adapter_size=8")
        for lr in (1.0, 2.0)
    ]


def test_rows_override_the_trial_and_share_their_seeds(trials):
    drawn = trials(
        "search: {seeds: 2}\ntrial: {lr: 1, task: {sentiment: {weight: 3}}}\n"
        "rows: {plain: {}, other: {lr: 2, each_task: {weight: 4}}}"
    )
    assert [(row, config.seed, config.lr, config.task["sentiment"].weight) for row, config in drawn] == [
        ("plain", 0, 1, 3),
        ("other", 0, 2, 4),
        ("plain", 1, 1, 3),
        ("other", 1, 2, 4),
    ]


def test_random_draws_repeat_once_per_seed(trials):
    drawn = trials("search: {sampler: random, trials: 6, seeds: 2}\ntrial: {lr: {log: [1, 9]}}")
    assert len({(row, config.lr) for row, config in drawn}) == 3
    assert len({config.seed for _, config in drawn}) == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("search: {sampler: grid}\ntrial: {lr: {log: [1, 9]}}", "lr is a range"),
        ("search: {seeds: 2}", "needs `rows`"),
        ("search: {sampler: tpe}\nrows: {a: {}}", "take no sampler"),
        ("rows: {a: {schedular: linear}}", r"rows\.a\.schedular: .*'scheduler'"),
        (
            f"search: {{sampler: grid}}\ntrial: {{each_task: {{weight: {{choice: {list(range(1, 900))}}}}}}}",
            "over 2,000",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_ablation_is_refused(trials, text, message):
    with pytest.raises(InputError, match=message):
        trials(text)


@pytest.mark.slow
def test_the_final_table_has_each_rows_mean_and_spread(folder, encoder):
    rows = {"tuned": {}, "frozen [b]": {"frozen": True}}
    printed = run("run", write_space(folder, encoder, {"lr": 1e-2}, top={"rows": rows}, trials=6, seeds=3), cwd=folder)
    runs = trial_runs(folder)
    assert [trial_run.data.tags["trial.status"] for trial_run in runs] == ["finished"] * 6
    for row in rows:
        means = [trial_run.data.metrics["best/mean"] for trial_run in runs if trial_run.data.tags["trial.row"] == row]
        assert re.search(
            rf"{re.escape(row)} +3 .* {statistics.mean(means):.4f} ± {statistics.stdev(means):.4f}", printed.stdout
        )
