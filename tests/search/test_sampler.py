"""Optuna's samplers on our spaces, with objectives that need no training. Each claim holds for every seed tried."""

import math
from statistics import fmean

import optuna
import pytest

from model.errors import InputError
from search.space.file import load_space
from search.space.plan import Plan
from search.trials.algorithms import new_pruner, new_sampler
from search.trials.record import Point
from search.trials.sampler import Sampler
from tests.toys import ROOT, SAMPLE_TASKS, write_yaml

FULL = ROOT / "spaces/full.yaml"
SAMPLERS = ["tpe", "gp", "cmaes", "qmc", "nsga2", "random"]
CONDITIONAL = """
trial:
  adapter: {choice: {none: {lr: {log: [1e-5, 1e-3]}}, pal: {lr: {log: [1e-4, 1e-2]}, size: {choice: [132, 204]}}}}
  dropout: {uniform: [0, 0.3]}
"""


def ended(record, value):
    if value is None:
        return record.changed(status="failed")
    best = Point(step=1, time=0, scores={"mean": value}, losses={}, lr=0, steps_per_second=1)
    return record.changed(status="finished", best=best)


def dropout(values):
    return values["dropout"]


@pytest.fixture
def plan_of(examples, tmp_path):
    def plan_of(text, *changes):
        path = FULL if text is None else write_yaml(tmp_path / "space.yaml", text)
        return Plan(load_space(path, changes, SAMPLE_TASKS), [item.task for item in examples])

    return plan_of


@pytest.fixture
def search(examples):
    def search(plan, trials, objective, earlier=(), at_once=1, own=None):
        """The records, `earlier` ones included. `objective` gives None for a trial that fails."""
        sampler = Sampler(plan, [item.task for item in examples], earlier, own)
        records = list(earlier)
        for number in range(len(records), trials):
            records.append(sampler.draw(plan.proposal(number)))
            if len(records) >= at_once:
                records[-at_once] = ended(records[-at_once], objective(records[-at_once].values))
                sampler.tell(records[-at_once])
        return records

    return search


@pytest.mark.parametrize("kind", SAMPLERS)
def test_a_resumed_search_draws_what_an_unbroken_one_would(search, plan_of, kind):
    plan = plan_of(CONDITIONAL, f"search.sampler={kind}")
    trials = 6 if kind == "gp" else 14  # past CMA-ES's and NSGA-II's first generation
    unbroken = search(plan, trials, dropout)
    assert search(plan, trials, dropout, earlier=unbroken[: trials - 2]) == unbroken
    for record in unbroken:
        low, high = (1e-4, 1e-2) if record.values["adapter"] == "pal" else (1e-5, 1e-3)
        assert low <= record.values["lr"] <= high


@pytest.mark.parametrize("kind", SAMPLERS)
def test_trials_that_start_together_differ(search, plan_of, kind):
    plan = plan_of(CONDITIONAL, f"search.sampler={kind}")
    drawn = search(plan, 7, dropout, earlier=search(plan, 4, dropout), at_once=99)
    assert len({str(record.values | {"seed": 0}) for record in drawn}) == 7


@pytest.mark.parametrize("seed", range(3))
def test_the_sampler_avoids_a_region_that_fails(search, plan_of, seed):
    """Of a log range, the top 35% fails. Told nothing of failures, TPE puts most of its trials there."""
    plan = plan_of("trial: {lr: {log: [1e-5, 1e-3]}}", f"search.seed={seed}")

    def objective(values):
        return None if values["lr"] > 2e-4 else -abs(math.log(values["lr"] / 5e-5))

    assert fmean(record.status == "failed" for record in search(plan, 60, objective)[20:]) < 0.3


class Spy(optuna.samplers.RandomSampler):
    def before_trial(self, study, trial):
        self.study = study


def test_any_sampler_sees_every_trial_in_one_flat_space_with_failures_as_bad_results(search, plan_of):
    plan = plan_of(CONDITIONAL + "first_trials: [{adapter: {pal: {lr: 1e-3}}, dropout: 0.25}]")
    earlier = search(plan, 3, dropout)
    earlier[1] = earlier[1].changed(status="failed", best=None)
    earlier[2] = earlier[2].changed(status="stopped early", is_void=True)
    spy = Spy(seed=0)
    records = search(plan, 4, dropout, earlier, own=spy)
    trials = spy.study.trials
    assert [trial.value for trial in trials] == [0.25, -math.inf, None, records[3].objective]
    assert all(trial.params.keys() == {"adapter", "adapter_size", "lr (place)", "dropout"} for trial in trials)
    assert trials[0].params["lr (place)"] == pytest.approx(0.5)
    assert [trial.params["dropout"] for trial in trials] == [record.values["dropout"] for record in records]


def test_a_wider_space_keeps_what_was_learned(search, plan_of):
    earlier = search(plan_of("trial: {dropout: {uniform: [0, 0.1]}}"), 3, dropout)
    wider = plan_of("trial: {dropout: {uniform: [0, 0.5]}, scheduler: {choice: [linear, cosine]}}")
    spy = Spy(seed=0)
    search(wider, 4, dropout, earlier, own=spy)
    shown = [(trial.params, trial.value) for trial in spy.study.trials[:3]]
    assert shown == [({"dropout": record.objective, "scheduler": "linear"}, record.objective) for record in earlier]


@pytest.mark.parametrize(("bonus", "least", "most"), [(1, 0.3, 0.7), (-1, 0, 0.12)])
def test_a_rare_option_is_drawn_often_only_if_it_wins(search, plan_of, bonus, least, most):
    text = """
    trial: {dropout: {uniform: [0, 0.3]}, scheduler: {choice: [linear], rarely: [constant]}}
    first_trials: [{scheduler: linear}, {scheduler: constant}]
    """
    drawn = search(plan_of(text), 100, lambda values: bonus if values["scheduler"] == "constant" else 0)
    assert least <= fmean(record.values["scheduler"] == "constant" for record in drawn[2:]) <= most


def test_the_full_space_goes_from_its_first_trials_and_the_portfolio_to_its_sampler(search, plan_of):
    plan = plan_of(None)
    assert [plan.proposal(number).pick is None for number in range(9)] == [False] * 8 + [True]
    assert len({str(record.values | {"seed": 0}) for record in search(plan, 9, dropout)}) == 9


def test_an_option_that_optuna_trips_over_later_is_named_as_the_cause(search, plan_of):
    with pytest.raises(InputError, match=r"search\.sampler: TPESampler failed, with ValueError"):
        search(plan_of(None, "search.sampler={name: tpe, n_ei_candidates: 0, n_startup_trials: 1}"), 9, dropout)


def test_options_reach_optuna(plan_of):
    plan = plan_of(CONDITIONAL, "search.sampler={name: nsga2, population_size: 7}", "search.pruner=hyperband")
    assert new_sampler(plan).population_size == 7
    assert isinstance(new_pruner(plan), optuna.pruners.HyperbandPruner)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("search.sampler={name: tpe, n_startup_trial: 8}", "no such option. Did you mean 'n_startup_trials'"),
        ("search.sampler={name: nsga2, population_size: 1}", "population_size"),
        ("search.sampler={name: tpe, n_startup_trials: many}", "n_startup_trials: got 'many'"),
        ("search.sampler={n_startup_trials: 8}", "add the key `name`"),
        ("search.sampler=local", "Write `sampler: gp, portfolio: true`"),
        ("search.pruner={name: median, interval_steps: 0}", "search.pruner: "),
        ("search.pruner=hyperbnd", "Did you mean 'hyperband'"),
        ("search={sampler: cmaes, objectives: [score, size]}", "takes one objective"),
        ("search={pruner: asha, objectives: [score, size]}", "several objectives"),
    ],
)
def test_a_bad_sampler_or_pruner_is_refused(plan_of, change, message):
    with pytest.raises(InputError, match=message):
        plan = plan_of(CONDITIONAL, change)
        new_sampler(plan)
        new_pruner(plan)
