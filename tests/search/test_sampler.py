"""The samplers, on `full.yaml`'s dimensions and an objective that needs no training."""

import math
from functools import partial
from random import Random
from statistics import fmean

import pytest

from search.space.file import load_space
from search.space.plan import Plan
from search.trials.record import Point
from search.trials.sampler import Sampler
from search.trials.study import StoredStudy
from tests.toys import ROOT, SAMPLE_TASKS, write_yaml

FULL = ROOT / "spaces/full.yaml"


def score(values):
    """It is 0 at best: with an lr of 7e-5, which no first trial has, and with these options."""
    wanted = {"adapter": "none", "sentiment.pooling": "mean", "rdrop": 1, "paraphrase.head": "dense", "frozen": False}
    misses = sum(values.get(key) != value for key, value in wanted.items())
    return -(math.log(values["lr"] / 7e-5) ** 2) - 0.3 * misses


def ended(record, value):
    if value is None:
        return record.changed(status="failed")
    best = Point(step=1, time=0, scores={"mean": value}, losses={}, lr=0, steps_per_second=1, failure_reason=None)
    return record.changed(status="finished", best=best)


@pytest.fixture
def search(examples):
    def search(kind, trials, objective, seed=0, path=FULL, at_once=1, changes=()):
        """Each trial's values. `objective` gives None for a trial that fails."""
        tasks = [item.task for item in examples]
        plan = Plan(load_space(path, [f"search.sampler={kind}", f"search.seed={seed}", *changes], SAMPLE_TASKS), tasks)
        sampler = Sampler([], tasks, trials, kind)
        records = []
        for number in range(trials):
            records.append(sampler.draw(plan.proposal(number)).record)
            if len(records) >= at_once:
                sampler.tell(ended(records[-at_once], objective(records[-at_once].values)))
        return [record.values for record in records]

    return search


def test_the_local_sampler_learns_faster_than_tpe_and_random_search(search):
    search = partial(search, changes=["trial.encoder=google-bert/bert-base-uncased"])

    def best(kind, seed):
        noise = Random(seed)
        return max(map(score, search(kind, 20, lambda values: score(values) + noise.gauss(0, 0.05), seed)))

    found = {kind: fmean(best(kind, seed) for seed in range(3)) for kind in ("local", "tpe", "random")}
    first_trials = max(map(score, search("local", 4, score)))
    assert found["local"] > max(found["tpe"], found["random"], first_trials) + 0.1


def test_the_local_sampler_avoids_a_region_that_fails(search, tmp_path):
    """Of a log range, the top 35% fails, and the best value is in the middle."""
    text = "trial: {lr: {log: [1e-5, 1e-3]}, dropout: {uniform: [0, 0.3]}, warmup: {uniform: [0, 0.2]}}"
    path = write_yaml(tmp_path / "space.yaml", text)

    def objective(values):
        return None if values["lr"] > 2e-4 else -abs(math.log(values["lr"] / 1e-4))

    late = [values for seed in range(3) for values in search("local", 40, objective, seed, path)[20:]]
    assert fmean(objective(values) is None for values in late) < 0.1


@pytest.mark.parametrize(("bonus", "least", "most"), [(1, 0.5, 1), (-1, 0, 0.15)])
def test_a_rare_option_is_drawn_often_only_if_it_wins(search, tmp_path, bonus, least, most):
    text = """
    trial: {lr: {log: [1e-5, 1e-3]}, dropout: {uniform: [0, 0.3]}, scheduler: {choice: [linear], rarely: [constant]}}
    first_trials: [{scheduler: linear}, {scheduler: constant}]
    """
    path = write_yaml(tmp_path / "space.yaml", text)
    drawn = search(
        "local", 40, lambda values: values["dropout"] + (bonus if values["scheduler"] == "constant" else 0), 0, path
    )
    assert least <= fmean(values["scheduler"] == "constant" for values in drawn[2:]) <= most


def test_trials_that_start_together_differ(search):
    drawn = search("local", 16, score, at_once=16)
    assert len({str(values | {"seed": 0}) for values in drawn}) == 16


def test_a_resumed_local_search_draws_what_an_unbroken_one_would(search, examples, tmp_path):
    tasks = [item.task for item in examples]
    space = load_space(FULL, ["search.sampler=local"], SAMPLE_TASKS)
    plan = Plan(space, tasks)
    study = StoredStudy(tmp_path / "study.db", space.whole_range)
    for number in range(7):
        drawn = Sampler(study.drawn_trials(), tasks, 7, "local").draw(plan.proposal(number))
        study.add(drawn)
        study.save(ended(drawn.record, score(drawn.record.values)))
    assert [record.values for record in study.records.values()] == search("local", 7, score)
