"""Where a model goes wrong on one task's dev rows."""

from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np

from model.data.examples import Examples
from model.data.texts import folded
from model.ensemble.candidates import TaskPredictions
from model.tasks import Task
from model.tasks.predictions import Combined

_CLASSES, _MISTAKES, _CHARACTERS = 20, 10, 400


@dataclass(frozen=True)
class Mistake:
    """One dev row that the model got wrong, ready to show."""

    row: int
    texts: list[str]
    label: str
    predicted: str
    size: float
    """The probability of the wrong class, the absolute error, or the number of wrong and missed answers."""


@dataclass(frozen=True)
class ClassResult:
    """One class's share of the training and dev rows, and how well the model does on it."""

    label: str
    train_share: float
    dev_share: float
    accuracy: float | None
    given: list[int]
    """Its row of the confusion matrix: how many of its rows were predicted as each of the classes shown."""


@dataclass(frozen=True)
class LabelResult:
    """How well the model does on one label of a multi-label task, or one entity type."""

    label: str
    right: int
    given: int
    true: int

    @property
    def f1(self) -> float:
        return 2 * self.right / (self.given + self.true)


@dataclass(frozen=True)
class Analysis:
    """One task's dev labels and predictions, with its worst mistakes and its results by class."""

    task: Task
    labels: np.ndarray
    predicted: np.ndarray
    mistakes: list[Mistake]
    classes: list[ClassResult] = field(default_factory=list)
    """Empty for regression. If the task has many classes, only those with the most errors."""
    neighbouring: float | None = None
    """The share of errors that are one class off, where classes have an order."""
    label_results: list[LabelResult] = field(default_factory=list)
    """For a task with any number of answers a row, in place of `classes`. The weakest come first."""

    @property
    def text_names(self) -> tuple[str, ...]:
        return folded(self.task.text)


def analyse(predictions: TaskPredictions, combined: Combined, dev: Examples) -> Analysis:
    """Compare the ensemble's `combined` predictions with the dev labels of one task."""
    task, labels, predicted = predictions.task, predictions.labels, combined.decisions
    tallies = task.tallies(predicted, labels)
    mistakes = _worst(predictions, combined, dev, tallies)
    if tallies is not None:
        totals = zip(task.classes, tallies.sum(axis=1).T.tolist(), strict=False)
        results = sorted((LabelResult(name, *counts) for name, counts in totals if any(counts)), key=attrgetter("f1"))
        return Analysis(task, labels, predicted, mistakes, label_results=results)
    if not task.classes:
        return Analysis(task, labels, predicted, mistakes)
    wrong = labels != predicted
    errors = np.bincount(labels[wrong], minlength=len(task.classes))
    shown, classes = np.sort(np.argsort(-errors, kind="stable")[:_CLASSES]), []
    for index in shown:
        given = np.bincount(predicted[labels == index], minlength=len(task.classes))
        shares = task.class_counts[index] / sum(task.class_counts), float(np.mean(dev.labels == index))
        accuracy = given[index] / given.sum() if given.any() else None
        classes.append(ClassResult(task.classes[index], *shares, accuracy, given[shown].tolist()))
    graded = task.ordered and len(task.classes) > 2 and wrong.any()
    neighbouring = float((np.abs(labels - predicted)[wrong] == 1).mean()) if graded else None
    return Analysis(task, labels, predicted, mistakes, classes, neighbouring)


def _worst(
    predictions: TaskPredictions, combined: Combined, dev: Examples, tallies: np.ndarray | None
) -> list[Mistake]:
    """The wrong predictions with the largest `size`, with each dev row at most once."""
    labels, predicted = predictions.labels, combined.decisions
    if tallies is not None:
        right, given, true = tallies.sum(axis=2)
        sizes = given + true - 2 * right
    elif combined.confidence is not None:
        sizes = combined.confidence * (labels != predicted)
    elif combined.probabilities is None:
        sizes = np.abs(labels - predicted)
    else:
        sizes = combined.probabilities[np.arange(len(labels)), predicted] * (labels != predicted)

    show = predictions.task.show_label
    mistakes: dict[int, Mistake] = {}
    for place in np.argsort(-sizes, kind="stable"):
        if len(mistakes) == _MISTAKES or not sizes[place]:
            break
        row = predictions.rows[place]
        texts = [text[:_CHARACTERS] + "…" * (len(text) > _CHARACTERS) for text in dev.texts[row]]
        true_label, given_label = (show(each[place], dev.texts[row]) for each in (labels, predicted))
        mistakes.setdefault(row, Mistake(dev.rows[row], texts, true_label, given_label, sizes[place]))
    return list(mistakes.values())
