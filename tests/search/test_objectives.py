"""Several objectives and their front, what a search cost, and the ends of its ranges."""

import html
import json
from dataclasses import replace
from random import Random

import pytest

import search
from model.errors import InputError
from model.objectives.metrics import with_means
from model.training.scoring import PredictionCost
from model.training.trainer import DevResult, Evaluation
from search import ensemble, report, run, status
from search.engine.messages import Report
from search.results import latency
from search.space.file import load_space
from search.space.inputs import load_inputs
from search.space.objectives import check_objectives
from search.trials.objectives import Objectives
from search.trials.range_ends import range_advice, searched_ranges
from search.trials.record import Point, TrialRecord
from search.trials.usage import usage_of
from tests.commands import client_of, trial_runs, write_space
from tests.search.driver import Driver
from tests.toys import TASK_NAMES

PLAIN = {"keep_per_task": False, "baselines": False}


def record_of(number, score, **facts):
    best = Point(step=1, time=0, scores={"mean": score}, losses={}, lr=0, steps_per_second=0)
    return TrialRecord(**{"number": number, "config": {}, "values": {}, "status": "finished", "best": best} | facts)


def cost(milliseconds=1.0, megabytes=1.0):
    return PredictionCost(dict.fromkeys(TASK_NAMES, milliseconds), megabytes)


def kept(folder):
    return [number for number, found in enumerate(trial_runs(folder)) if found.data.tags["trial.weights"] == "kept"]


@pytest.mark.parametrize(
    ("names", "tasks", "message"),
    [
        (["score", "latancy"], ["a"], "Did you mean 'latency'?"),
        (["score", "size", "size"], ["a"], "'size' is listed twice"),
        (["latency", "size"], ["a"], "Add `score`"),
        (["idle", "size"], ["a", "idle"], "'idle' has weight 0"),
        (["score", "size"], ["a", "size"], "'size' is both an objective and a task"),
        (["score", "size"], ["a", "score"], "'score' is both an objective and a task"),
    ],
)
def test_objectives_that_cannot_work_are_refused(tmp_path, names, tasks, message):
    space = load_space(write_space(tmp_path, "any", {"task": {"idle": {"weight": 0}}}, objectives=names))
    with pytest.raises(InputError, match=message):
        check_objectives(space, tasks)


def test_a_task_called_score_still_suits_a_search_that_names_no_objective(tmp_path, encoder):
    tasks = load_space(write_space(tmp_path, encoder)).tasks_file
    renamed = tmp_path / "tasks.yaml"
    renamed.write_text(tasks.read_text().replace("similarity:", "score:"))
    inputs = load_inputs(load_space(tmp_path / "toy.yaml", tasks=renamed), tasks.parent)
    assert [(task.name, task.importance) for task in inputs.tasks][1:] == [("paraphrase", 1), ("score", 1)]


def test_the_front_is_the_trials_that_no_other_beats():
    random = Random(0)
    objectives = Objectives(["latency", "score", "size"], [])
    for _ in range(50):
        points = [tuple(random.randint(1, 4) for _ in range(3)) for _ in range(12)]
        records = [
            record_of(number, -error, milliseconds={"a": milliseconds}, megabytes=size)
            for number, (error, milliseconds, size) in enumerate(points)
        ]
        unbeaten = {
            points.index(point)
            for point in points
            if not any(other != point and all(a <= b for a, b in zip(other, point, strict=True)) for other in points)
        }
        assert {record.number for record in objectives.front(records)} == unbeaten


def test_the_front_keeps_its_weights_across_a_resume_and_is_shown(folder, encoder, evaluations, call):
    driver = Driver(write_space(folder, encoder, keep=1, trials=5, objectives=["score", "size"], **PLAIN), evaluations)
    driver.trial(0.9, cost=cost(megabytes=100))
    driver.trial(0.5, cost=cost(megabytes=10))
    assert not driver.trial(0.8, cost=cost(megabytes=100)).has_weights, "its weights are not even fetched"
    driver.trial(0.3, cost=cost(megabytes=1))
    driver.publish()
    assert kept(folder) == [0, 1, 3]
    driver.reopen()
    driver.recover()
    driver.trial(0.6, cost=cost(megabytes=10))
    driver.publish()
    printed = call(run, "toy.yaml").out
    assert kept(folder) == [0, 3, 4]
    assert len(list(folder.glob("runs/toy/**/weights.safetensors"))) == 3
    table = printed.partition("No trial beats these on score and size at once")[2].split("\n\n")[1]
    assert [line.split()[0] for line in table.splitlines()[2:]] == ["0", "4", "3"]
    assert search.load().trials.query("on_front")["trial"].tolist() == [0, 4, 3]
    assert [member["trial"] for member in json.loads(call(ensemble, "--max-size", 10, "--json").out)["members"]] == [4]
    call(report)
    assert "Trials by score and size. The front is blue" in (folder / "runs/toy/report.html").read_text()


def test_a_sampled_evaluation_is_completed_if_it_may_join_the_front(folder, encoder, evaluations):
    driver = Driver(write_space(folder, encoder, keep=1, objectives=["score", "size"], **PLAIN), evaluations)
    driver.trial(0.9, cost=cost(megabytes=100))
    dev = evaluations[0][0]
    scores = dict.fromkeys(dev.scores, 0.5)
    evaluation = Evaluation(1, DevResult(scores, dev.predictions, None, {}, scores, frozenset(TASK_NAMES)), {}, 0.1)
    number = driver.ledger.new_trial().number
    assert driver.ledger.needs_every_row(number, Report(1, 4, evaluation=evaluation, cost=cost(megabytes=10)))
    assert not driver.ledger.needs_every_row(number, Report(1, 4, evaluation=evaluation, cost=cost(megabytes=100)))


def test_trials_of_one_architecture_share_a_latency_and_a_budget_is_timed_where_the_model_serves(
    folder, encoder, evaluations, call, monkeypatch
):
    driver = Driver(write_space(folder, encoder, keep=1, objectives=["score", "latency"], **PLAIN), evaluations)
    driver.trial(0.9, cost=cost(milliseconds=5))
    luckier = driver.trial(0.5, cost=cost(milliseconds=4.9))
    assert (luckier.cost["latency_ms"], luckier.has_weights) == (5, False)
    driver.publish()
    devices = []
    read_contents = latency.bundle.read_contents

    def noting(folder, device=None):
        devices.append(device)
        return read_contents(folder, device)

    monkeypatch.setattr(latency.bundle, "read_contents", noting)
    monkeypatch.setattr(latency, "_SECONDS_A_TASK", 0)
    assert "The fastest takes" in call(ensemble, "--max-latency", 1e-6, code=2).err
    assert devices[-1] == "cpu"


def test_one_task_as_the_objective_chooses_the_checkpoint_the_best_trial_and_the_model(
    folder, encoder, evaluations, call
):
    driver = Driver(write_space(folder, encoder, keep=1, trials=2, objectives=["paraphrase"], **PLAIN), evaluations)
    for curve in ([(0.9, 0.5, 0.9)], [(0.1, 0.7, 0.1), (0.9, 0.6, 0.9)]):
        number = driver.ledger.new_trial().number
        for step, (scores, (dev, network)) in enumerate(zip(curve, evaluations, strict=False), 1):
            named = with_means(driver.inputs.tasks, dict(zip(TASK_NAMES, scores, strict=True)))
            evaluation = Evaluation(step, replace(dev, scores=named), {}, 0.1)
            driver.report(number, Report(step, len(curve), evaluation=evaluation), network)
    driver.publish()
    assert "The mean covers only paraphrase" in call(run, "toy.yaml").out
    assert search.load().trials[["trial", "best_step", "dev/mean"]].values.tolist()[0] == [1, 1, 0.7]
    assert kept(folder) == [1]
    built = json.loads(call(ensemble, "--top", 1, "--per-task", "--json").out)
    assert built["dev"]["mean"] == built["dev"]["paraphrase"]


def test_cost_counts_each_trials_share_and_only_a_pruners_savings():
    hour = {"seconds": 3600, "step": 25, "steps": 100}
    records = [
        record_of(0, 0, values={"device": "cuda", "gpus": 0.25, "threads": 8}, status="stopped early", **hour),
        record_of(1, 0, values={"device": "cuda"}, status="stopped early", error="out of memory", **hour),
        record_of(2, 0, values={"device": "cpu", "threads": 4}, status="failed", best=None, **hour),
        record_of(3, 0, status="stopped early", best=None),
        record_of(4, 0, values={"device": "cpu"}, status="stopped early", is_void=True, **hour),  # by the user
    ]
    assert str(usage_of(records)) == (
        "Trials used 1.25 GPU-hours and 5 core-hours. Early stopping saved an estimated 0.75 GPU-hours, or 38%."
    )


def test_the_run_the_report_status_and_mlflow_give_the_cost_and_the_end_of_a_range(folder, encoder, evaluations, call):
    rates = [0.0031, 0.0035, 0.004, 0.005, 0.006, 0.009, 0.0095, 0.0099]
    first = {"first_trials": [{"lr": rate} for rate in rates]}
    driver = Driver(write_space(folder, encoder, top=first, keep=1, trials=8, **PLAIN), evaluations)
    dev, network = evaluations[0]
    for rate in rates:
        evaluation = Evaluation(1, replace(dev, scores=dict.fromkeys(dev.scores, 100 * rate)), {}, 0.1)
        done = Report(1, 1, seconds=900, values={"threads": 2}, evaluation=evaluation)
        driver.report(driver.ledger.new_trial().number, done, network)
    driver.publish()
    printed = call(run, "toy.yaml").out
    call(report)
    for text in (printed, html.unescape((folder / "runs/toy/report.html").read_text())):
        assert "Trials used 4 core-hours." in text
        assert "The best trials sit at the high end of the range of lr, 0.003 to 0.01." in text
    assert "4 core-hours" in call(status).out
    assert json.loads(call(status, "--json").out)[0]["cost"]["core_hours"] == 4
    parent = client_of(folder).get_run(trial_runs(folder)[0].data.tags["mlflow.parentRunId"])
    assert parent.data.metrics["cost/core_hours"] == 4


@pytest.fixture(scope="module")
def ranges(tmp_path_factory, encoder):
    trial = {
        "dropout": {"uniform": [0, 0.3]},
        "layer_decay": {"uniform": [0.5, 1]},
        "scheduler": {"choice": {"linear": {}, "cosine": {"lr": {"log": [1e-4, 5e-3]}}}},
        "each_task": {"max_layers": {"uniform": [1, 100]}, "weight": {"uniform": [0.5, 2]}},
    }
    return searched_ranges(load_inputs(load_space(write_space(tmp_path_factory.mktemp("ends"), encoder, trial)), None))


@pytest.mark.parametrize(
    ("name", "best_first", "said"),
    [
        ("dropout", [0.3, 0.29, 0.28, 0.2, 0.2, 0.1, 0.1, 0], "high end of the range of dropout, 0 to 0.3"),
        ("sentiment.weight", [0.5, 0.6, 0.7, 1, 1, 2, 2, 2], "low end of the range of sentiment.weight"),
        ("lr", [5e-3, 4e-3, 3e-3, *[2e-4] * 5], "high end of the range of lr with scheduler=cosine, 0.0001 to 0.005"),
        ("dropout", [0.3, 0.29, 0.28, 0.2, 0.1, 0.1, 0], None),  # too few
        ("dropout", [0.3, 0.29, 0.15, 0.2, 0.2, 0.1, 0.1, 0], None),
        ("dropout", [0.3, 0.3, 0.3, 0.1, 0.1, 0.3, 0.3, 0.3], None),  # the worst are there too
        ("dropout", [0, 0.01, 0.02, 0.1, 0.1, 0.2, 0.2, 0.3], None),
        ("layer_decay", [1, 0.99, 0.98, 0.7, 0.7, 0.6, 0.6, 0.5], None),
        ("sentiment.max_layers", [100, 99, 98, 50, 40, 30, 20, 10], None),  # the encoder has no more
    ],
)
def test_only_an_end_that_can_move_and_that_the_trials_favour_is_named(ranges, name, best_first, said):
    records = [
        record_of(number, -number, values={"scheduler": "cosine", name: value})
        for number, value in enumerate(best_first)
    ]
    advice = range_advice(ranges, records)
    assert said in advice[0] if said else advice == []
