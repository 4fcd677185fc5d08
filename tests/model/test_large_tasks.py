"""Scores on tasks with very many classes or rows, on rows of an unknown class, and of constant models."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from model.data.examples import Examples
from model.ensemble import resampling
from model.ensemble.candidates import TaskPredictions
from model.ensemble.choice import Rule
from model.ensemble.estimates import Bootstrap, corrected
from model.ensemble.top_classes import TopClasses, combine_top
from model.objectives import metrics
from model.tasks.classification import Classification
from model.tasks.regression import Regression
from model.tasks_file.task_data import TaskData
from search.cli import log
from search.storage.dev_predictions import read_dev_predictions, write_dev_predictions

VALUES = Regression(name="v", text=["t"], mean=2, deviation=1.5)
CLASS_METRICS = list(Classification.metric_names)


def classes(count, metric=None):
    return Classification(name="c", text=["t"], classes=[f"k{n}" for n in range(count)], metric=metric)


def examples(labels):
    return Examples([("text",)] * len(labels), labels, np.arange(len(labels)))


def noisy(labels, count, seed):
    logits = np.random.default_rng(seed).standard_normal((len(labels), count), np.float32)
    logits[np.arange(len(labels)), labels] += 3
    return softmax(logits, axis=1)


def test_a_large_task_stores_a_tenth_and_keeps_its_predictions(tmp_path):
    task = classes(1000)
    labels = np.arange(2100) % 1000
    outputs = noisy(labels, 1000, 0)
    outputs[0] = 1 / 1000  # of equals, `predict` gives the first
    write_dev_predictions(tmp_path, TaskData(task, None, examples(labels), None), outputs)
    assert (tmp_path / "c.parquet").stat().st_size < outputs.nbytes / 10
    pool = TaskPredictions.of(task, examples(labels), [read_dev_predictions(tmp_path, task, 2100)])
    assert (pool.combined((0,), "mean").decisions == outputs.argmax(axis=1)).all()
    assert pool.combined((0,), "mean").confidence == pytest.approx(outputs.max(axis=1))


@pytest.mark.parametrize("task, rows", [(classes(300), 100), (classes(77), 3000), (classes(201, "auroc"), 10_000)])
def test_a_small_task_and_auroc_store_every_probability(tmp_path, task, rows):
    labels = np.arange(rows) % len(task.classes)
    outputs = noisy(labels, len(task.classes), 0)
    write_dev_predictions(tmp_path, TaskData(task, None, examples(labels), None), outputs)
    assert (read_dev_predictions(tmp_path, task, rows) == outputs).all()


def test_a_large_file_with_every_probability_is_read_whole_and_joins_top_classes(tmp_path):
    task = classes(1000)
    labels = np.arange(2100) % 1000
    old, new = noisy(labels, 1000, 0), noisy(labels, 1000, 1)
    pd.DataFrame(task.columns(task.combine([old]))).to_parquet(tmp_path / "c.parquet")
    read = read_dev_predictions(tmp_path, task, 2100)
    assert (read == old).all()
    assert TaskPredictions.of(task, examples(labels), [read, read]).is_exact((0, 1))
    mixed = TaskPredictions.of(task, examples(labels), [read, TopClasses.of(new)])
    assert not mixed.is_exact((0, 1))
    assert mixed.score((0,), "mean") == metrics.score_outputs(task, old, labels)


@pytest.mark.parametrize("method", ["vote", "mean"])
def test_top_classes_combine_as_if_the_other_classes_shared_the_rest(method):
    labels = np.arange(2100) % 1000
    team = (0, 1, 2, 2, 3)
    tops = [TopClasses.of(noisy(labels, 1000, seed)) for seed in range(4)]
    spread = []
    for top in tops:
        spread.append(np.repeat(top.rest[:, None], 1000, axis=1))
        np.put_along_axis(spread[-1], top.classes, top.probabilities, axis=1)
    expected = classes(1000).combine([spread[member] for member in team], method)
    found = combine_top(tops, team, method)
    assert (found.decisions == expected.decisions).all()
    assert found.confidence == pytest.approx(expected.probabilities[np.arange(2100), expected.decisions], abs=1e-6)


@pytest.mark.parametrize("name", ["spearman", *CLASS_METRICS])
def test_resamples_with_ties_absent_classes_and_unknown_ones_score_as_their_rows_do(name, monkeypatch):
    random = np.random.default_rng(0)
    count = 2 if name == "f1" else 12
    task = VALUES.model_copy(update={"metric": name}) if name == "spearman" else classes(count, name)
    labels = random.integers(-1, count, size=40)
    outputs = random.dirichlet(np.ones(count), 9)[random.integers(9, size=40)]
    outputs = outputs if task.classes else outputs[:, 0]
    counts = resampling.bootstrap(np.arange(40), 20, random)
    samples = [np.repeat(np.arange(40), repeats.astype(int)) for repeats in counts]
    expected = [metrics.score_outputs(task, outputs[rows], labels[rows]) for rows in samples]
    if name in ("auroc", "spearman"):  # sorting each resample anew is what takes minutes
        monkeypatch.delattr(metrics, "score")
    found = TaskPredictions.of(task, examples(labels), [outputs]).resampled_scores(
        (0,), "mean", resampling.Resamples(counts)
    )
    assert found == pytest.approx(expected)


def test_long_work_shows_progress(monkeypatch, capsys):
    labels = np.arange(30) % 3
    pool = TaskPredictions.of(classes(3), examples(labels), [noisy(labels, 3, 0)])
    monkeypatch.setattr(log, "SECONDS_BETWEEN_LINES", 0)
    with log.printing():
        corrected([pool], Rule(), 1, progress=log.SlowProgress())
    assert "Correcting the score, repeats: 99 of 100" in capsys.readouterr().err


@pytest.mark.parametrize("given", [0, 1])
@pytest.mark.parametrize(
    "name, expected",
    # Four right rows and one unknown. It is a third class for macro_f1, and beats both rows of each class for auroc.
    {"accuracy": 0.8, "f1": 0.8, "macro_f1": (1 + 0.8 + 0) / 3, "matthews": 10 / 192**0.5, "auroc": 4 / 6}.items(),
)
def test_a_row_of_an_unknown_class_is_wrong_whatever_it_is_given(name, expected, given):
    pool = TaskPredictions.of(classes(2, name), examples(np.array([0, 0, 1, 1, -1])), [np.eye(2)[[0, 0, 1, 1, given]]])
    estimate = Bootstrap([pool]).estimates({"c": (0,)})["c"]
    assert estimate.value == pytest.approx(expected)
    assert estimate.low < expected < estimate.high


def test_a_model_that_is_constant_but_for_rounding_has_a_failure_reason():
    steps = np.arange(30) % 3
    single, half = 2.45 + steps * 1e-7, 2 + 1.5 * (0.5 + steps * 2**-8)
    for values in (single, half):
        assert "one value for every row of v" in metrics.failure_reason([VALUES], {"v": values})
    tied = np.stack([0.5 + (steps - 1) * 1e-7, 0.5 - (steps - 1) * 1e-7], axis=1)
    assert "one value for every row of c" in metrics.failure_reason([classes(2)], {"c": tied})


def test_a_model_that_varies_little_or_in_small_units_has_none():
    assert metrics.failure_reason([VALUES], {"v": 2.45 + np.arange(30) * 1e-5}) is None
    tiny = VALUES.model_copy(update={"mean": 0, "deviation": 1e-9})
    assert metrics.failure_reason([tiny], {"v": np.arange(30) * 1e-10}) is None
