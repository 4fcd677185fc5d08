from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from model.ensemble.candidates import TaskPredictions
from model.ensemble.choice import Rule, choose
from model.ensemble.estimates import Bootstrap, corrected
from model.ensemble.resampling import Resamples, bootstrap
from model.objectives import metrics
from model.tasks.classification import Classification
from model.tasks.regression import Regression

BINARY = Classification(name="a", text=["x"], classes=["0", "1"], ordered=True)
VALUES = Regression(name="b", text=["x"], metric="mae")


def pool_of(task, labels, outputs):
    return TaskPredictions(task, np.array(labels), [np.array(output) for output in outputs], np.arange(len(labels)))


def guessers(accuracies, rows, seed):
    """Each is right on a row with its own probability, independently."""
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=rows)
    return pool_of(BINARY, labels, [np.eye(2)[labels ^ (random.random(rows) > accuracy)] for accuracy in accuracies])


def task_members(rule, pools):
    by_name = {pool.task.name: pool for pool in pools}
    count = len(pools[0].outputs)
    tasks = [pool.task for pool in pools]
    return choose(
        rule,
        tasks,
        count,
        count,
        lambda task, team: by_name[task.name].score(team, rule.combination),
        lambda task, team: by_name[task.name].squared_errors(team).mean(),
    )


def test_a_stack_weights_by_squared_error_where_the_metric_sees_no_difference():
    hesitant, sure = ([[right, 1 - right], [1 - right, right]] for right in (0.6, 0.9))
    pool = pool_of(BINARY, [0, 1], [hesitant, sure])
    assert task_members(Rule("greedy"), [pool]) == {"a": (0,)}
    assert task_members(Rule("stack"), [pool]) == {"a": (0, *[1] * 9)}


@pytest.mark.parametrize("seed", range(20))
def test_a_stack_is_never_worse_on_dev_than_its_best_candidate(seed):
    random = np.random.default_rng(seed)
    pool = pool_of(BINARY, random.integers(2, size=20), random.dirichlet([1, 1], (5, 20)))
    chosen = task_members(Rule("stack", top=3), [pool])["a"]
    assert len(set(chosen)) <= 3
    assert pool.score(chosen, "mean") >= max(pool.score((index,), "mean") for index in range(5))


def test_a_stack_may_be_a_baseline_that_beats_every_finalist():
    pool = pool_of(VALUES, [0, 0], [[1, 1], [1, 1], [0, 0]])

    def score(task, members):
        return pool.score(members, "mean")

    def error(task, members):
        return pool.squared_errors(members).mean()

    assert choose(Rule("stack"), [VALUES], 3, 3, score, error, reruns={0: [1], 1: [1]}) == {"b": (2,)}


def test_greedy_picks_with_replacement_and_drops_what_does_not_help():
    pool = pool_of(VALUES, [0, 0], [[1, 1], [-2, -2], [9, 9]])
    assert task_members(Rule("greedy"), [pool]) == {"b": (0, 0, 1)}  # (1 + 1 - 2) / 3 = 0
    assert task_members(Rule("greedy", top=1), [pool]) == {"b": (0,)}


def test_per_task_takes_each_tasks_own_best():
    pools = [
        pool_of(BINARY, [0, 1], [[[1, 0], [0, 1]], [[1, 0], [1, 0]]]),
        pool_of(VALUES, [0, 0], [[0.2, 0.2], [0, 0]]),
    ]
    assert task_members(Rule(top=1), pools) == {"a": (0,), "b": (0,)}
    assert task_members(Rule(top=1, per_task=True), pools) == {"a": (0,), "b": (1,)}


def test_the_corrected_score_passes_over_untrained_candidates_as_the_choice_does():
    pool = guessers([0.9, 0.5, 0.5], 1000, 0)
    rule = Rule(top=3, per_task=True)
    alone = pytest.approx(pool.score((0,), "mean"), abs=0.005)
    assert corrected([pool], rule, kept=3, trains=lambda index, task: index == 0)["a"].value == alone
    assert corrected([pool], rule, kept=3, trains=lambda index, task: False) == corrected([pool], rule, kept=3)


@pytest.mark.parametrize("name", metrics.metrics_for(BINARY) + metrics.metrics_for(VALUES))
def test_a_resample_scores_as_its_rows_do(name):
    random = np.random.default_rng(0)
    task = (BINARY if name in BINARY.metric_names else VALUES).model_copy(update={"metric": name})
    labels = random.integers(2, size=50) if task.classes else random.normal(1e4, size=50)
    outputs = random.dirichlet([1, 1], 50) if task.classes else labels + random.normal(size=50)
    counts = bootstrap(np.arange(50), 3, random)
    samples = [np.repeat(np.arange(50), count.astype(int)) for count in counts]
    expected = [metrics.score_outputs(task, outputs[rows], labels[rows]) for rows in samples]
    found = pool_of(task, labels, [outputs]).resampled_scores((0,), "mean", Resamples(counts))
    assert found == pytest.approx(expected, abs=1e-5)


def test_an_accuracys_interval_is_the_binomial_one():
    estimate = Bootstrap([guessers([0.7], 2000, 0)]).estimates({"a": (0,)})["a"]
    reach = 1.96 * (0.7 * 0.3 / 2000) ** 0.5
    assert (estimate.low, estimate.high) == pytest.approx((estimate.value - reach, estimate.value + reach), abs=0.003)


@pytest.mark.parametrize("name", metrics.metrics_for(BINARY))
def test_a_perfect_score_on_few_rows_is_not_certain(name):
    labels = np.arange(60) % 2
    pool = pool_of(BINARY.model_copy(update={"metric": name}), labels, [np.eye(2)[labels]])
    for estimates in (Bootstrap([pool]).estimates({"a": (0,)}), corrected([pool], Rule(top=1), kept=1)):
        for estimate in estimates.values():
            assert 0.7 < estimate.low < 0.95
            assert estimate.value == estimate.high == 1


@pytest.mark.parametrize("name", ["accuracy", "macro_f1"])
@pytest.mark.parametrize("accuracy", [0.02, 0.7, 0.98])
def test_an_interval_on_60_rows_covers_the_true_score_and_is_as_wide_as_an_exact_one(name, accuracy):
    task = BINARY.model_copy(update={"metric": name})
    covered = []
    widths = []
    for seed in range(100):
        pool = replace(guessers([accuracy], 60, seed), task=task)  # with even classes, F1 tends to the accuracy
        estimate = Bootstrap([pool]).estimates({"a": (0,)})["a"]
        covered.append(estimate.low <= accuracy <= estimate.high)
        widths.append(estimate.high - estimate.low)
    assert np.mean(covered) >= 0.93
    if name == "accuracy":
        exact = binomtest(round(60 * accuracy), 60).proportion_ci()
        assert np.mean(widths) == pytest.approx(exact.high - exact.low, abs=0.015)


def test_a_paired_gain_is_seen_where_the_two_intervals_overlap():
    pool = guessers([0.7], 1000, 0)
    better = pool.outputs[0].copy()
    better[:50] = np.eye(2)[pool.labels[:50]]
    samples = Bootstrap([pool_of(BINARY, pool.labels, [pool.outputs[0], better])])
    assert samples.estimates({"a": (1,)})["a"].low < samples.estimates({"a": (0,)})["a"].high
    assert samples.gain({"a": (1,)}, "mean", over=0).low > 0


def test_of_100_equally_good_trials_the_best_looks_too_good_and_the_corrected_estimate_does_not():
    pools = [guessers([0.7] * 100, 500, seed) for seed in range(8)]
    plain = [max(pool.score((index,), "mean") for index in range(100)) for pool in pools]
    estimates = [corrected([pool], Rule(top=1), kept=5)["a"] for pool in pools]
    assert min(plain) > 0.735
    assert np.mean([estimate.value for estimate in estimates]) == pytest.approx(0.7, abs=0.01)
    assert all(estimate.low < 0.7 < estimate.high for estimate in estimates)


def test_the_correction_leaves_a_clear_winner_its_score():
    pool = guessers([0.9] + [0.6] * 20, 500, 0)
    assert corrected([pool], Rule(top=1), kept=5)["a"].value == pytest.approx(pool.score((0,), "mean"), abs=0.005)


def test_under_a_budget_each_task_gets_a_member_that_learned_it_before_any_gets_two():
    tasks = [Classification(name=name, text=["text"]) for name in "ab"]
    learned = {"a": (0, 1), "b": (2,)}
    chosen = choose(
        Rule(per_task=True),
        tasks,
        3,
        3,
        lambda task, members: float(members[0] in learned[task.name]),
        lambda task, members: 0,
        trains=lambda index, task: index in learned[task.name],
        fits=lambda task_members: len(set().union(*task_members.values())) <= 2,
    )
    assert chosen == {"a": (0,), "b": (2,)}
