"""Where a model goes wrong on one task's labelled rows."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

import numpy as np

from model.data.examples import Examples, folded
from model.ensemble.candidates import TaskPredictions
from model.tasks.base import UNSEEN_NAME, Task
from model.tasks.capabilities import SingleLabel
from model.tasks.predictions import Combined
from search.utils.formatting import shortened

_MATRIX_CLASSES = 8
_MISTAKES = 10
MOST_CHARACTERS = 400
_CONFUSIONS = 5
_EXAMPLES = 3


@dataclass(frozen=True)
class Mistake:
    """One row that the model got wrong, ready to show."""

    row: int
    texts: list[str]
    label: str
    predicted: str
    size: float
    """The probability of the wrong class, the absolute error, or the number of wrong and missed answers."""
    side: list[str]
    """Its cells of any side columns."""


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
    """How well the model does on one class, label or entity type."""

    label: str
    right: int
    given: int
    true: int

    @property
    def f1(self) -> float:
        return 2 * self.right / (self.given + self.true)

    @property
    def precision(self) -> float | None:
        return self.right / self.given if self.given else None

    @property
    def recall(self) -> float | None:
        return self.right / self.true if self.true else None


@dataclass(frozen=True)
class Confusion:
    """The rows of the class `label` that were given the class `predicted`."""

    label: str
    predicted: str
    count: int
    true: int
    """The number of rows of `label` in all."""
    examples: list[Mistake]


@dataclass(frozen=True)
class Analysis:
    """One task's labels and predictions, with its worst mistakes and its results by class."""

    task: Task
    labels: np.ndarray
    predicted: np.ndarray
    mistakes_by_row: dict[int, Mistake]
    """The worst come first. The keys are indices into the examples."""
    label_results: list[LabelResult] = field(default_factory=list)
    """The weakest come first. It is empty for regression."""
    confusions: list[Confusion] = field(default_factory=list)
    """The commonest come first."""
    classes: list[ClassResult] = field(default_factory=list)
    """The confusion matrix, for a classification with few enough classes to read one."""
    neighbouring: float | None = None
    """The share of errors that are one class off, where classes have an order."""

    @property
    def mistakes(self) -> list[Mistake]:
        return list(self.mistakes_by_row.values())

    @property
    def text_names(self) -> tuple[str, ...]:
        return folded(self.task.text)

    @property
    def size_name(self) -> str:
        """What a mistake's `size` is."""
        if isinstance(self.task, SingleLabel):
            return "probability"
        return "errors" if self.task.classes else "error"


def analyse(
    predictions: TaskPredictions, combined: Combined, examples: Examples, abstains: np.ndarray | None = None
) -> Analysis:
    """Compare a model's `combined` predictions with the labels of one task's `examples`.

    A row on which it `abstains` is never shown as a mistake.
    """
    task = predictions.task
    labels = predictions.labels
    predicted = combined.decisions
    tallies = task.tallies(predicted, labels)
    worst = partial(_worst, predictions, predicted, examples, _sizes(task, combined, labels, tallies))
    answered = np.ones(len(labels), bool) if abstains is None else ~abstains
    mistakes = worst(np.flatnonzero(answered), _MISTAKES)
    if tallies is not None:
        return Analysis(task, labels, predicted, mistakes, _label_results(task, tallies.sum(axis=1)))
    if not task.classes:
        return Analysis(task, labels, predicted, mistakes)
    names = [*task.classes, UNSEEN_NAME]
    wrong = labels != predicted
    answers = labels[~wrong], predicted, labels  # the right, given and true answers
    totals = np.stack([np.bincount(classes % len(names), minlength=len(names)) for classes in answers])  # -1 is unseen
    confusions = []
    pairs = Counter(zip(labels[wrong & answered], predicted[wrong & answered], strict=True))
    for (true, given), count in pairs.most_common(_CONFUSIONS):
        shown = worst(np.flatnonzero((labels == true) & (predicted == given) & answered), _EXAMPLES)
        confusions.append(Confusion(names[true], names[given], count, int(totals[2, true]), list(shown.values())))
    graded = task.ordered and len(task.classes) > 2 and wrong.any()
    neighbouring = float((np.abs(labels - predicted)[wrong] == 1).mean()) if graded else None
    matrix = _matrix(task, labels, predicted) if len(task.classes) <= _MATRIX_CLASSES else []
    return Analysis(task, labels, predicted, mistakes, _label_results(task, totals), confusions, matrix, neighbouring)


def _label_results(task: Task, totals: np.ndarray) -> list[LabelResult]:
    """From the right, given and true answers shaped (3, classes), where one more class may stand for unseen ones."""
    named = zip([*task.classes, UNSEEN_NAME], totals.T.tolist(), strict=False)
    return sorted((LabelResult(name, *counts) for name, counts in named if any(counts)), key=attrgetter("f1"))


def _matrix(task: Task, labels: np.ndarray, predicted: np.ndarray) -> list[ClassResult]:
    rows = []
    for index, label in enumerate(task.classes):
        given = np.bincount(predicted[labels == index], minlength=len(task.classes))
        shares = task.class_counts[index] / sum(task.class_counts), float(np.mean(labels == index))
        rows.append(ClassResult(label, *shares, given[index] / given.sum() if given.any() else None, given.tolist()))
    return rows


def _sizes(task: Task, combined: Combined, labels: np.ndarray, tallies: np.ndarray | None) -> np.ndarray:
    """Each prediction's `Mistake.size`, which is 0 if it is right."""
    if tallies is not None:
        right, given, true = tallies.sum(axis=2)
        return given + true - 2 * right
    if task.classes:
        return np.where(labels != combined.decisions, combined.decided_probabilities, 0)
    return np.abs(labels - combined.decisions)


def _worst(
    predictions: TaskPredictions,
    predicted: np.ndarray,
    examples: Examples,
    sizes: np.ndarray,
    places: np.ndarray,
    most: int,
) -> dict[int, Mistake]:
    """Of the predictions at `places`, the wrong ones with the largest `sizes`, with each row at most once."""
    show = predictions.task.show_label
    mistakes: dict[int, Mistake] = {}
    for place in places[np.argsort(-sizes[places], kind="stable")]:
        if len(mistakes) == most or not sizes[place] or not examples.texts[0]:  # MLflow may hold no texts
            break
        row = predictions.rows[place]
        texts = [shortened(text, MOST_CHARACTERS) for text in examples.texts[row]]
        true_label = show(predictions.labels[place], examples.texts[row])
        given_label = show(predicted[place], examples.texts[row])
        side = [shortened(cell, MOST_CHARACTERS) for cell in examples.side[row]] if examples.side else []
        mistake = Mistake(int(examples.rows[row]), texts, true_label, given_label, float(sizes[place]), side)
        mistakes.setdefault(row, mistake)
    return mistakes
