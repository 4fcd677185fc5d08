"""Each task's metric, and the overall scores."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from model.combine import Combined, combine
from model.data.labels import UNSEEN_CLASS
from model.data.tasks import Task
from model.errors import suggest

Value = TypeVar("Value", float, np.ndarray)
Scores = dict[str, float]
"""Each task's score by name, with `mean` and `mean_rescaled`."""
_ROUNDING, _HALF_ROUNDING, _FEW_VALUES = 1e-5, 2**-6, 4


def _ranks(values: np.ndarray) -> np.ndarray:
    """From 1. Equal values share their mean rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[places]


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else math.nan


def _counts(predicted: Combined, labels: np.ndarray) -> list[np.ndarray]:
    """Per class, the unknown one first: the rows that were right, that were given it, and that have it."""
    groups = labels[predicted.decisions == labels], predicted.decisions, labels
    size = max(labels.max(), predicted.decisions.max()) - UNSEEN_CLASS + 1
    return [np.bincount(group - UNSEEN_CLASS, minlength=size).astype(float) for group in groups]


def _f1(predicted: Combined, labels: np.ndarray) -> float:
    right = predicted.decisions == labels
    found = (right & (labels == 1)).sum()
    return 2 * found / max(2 * found + (~right).sum(), 1)


def _macro_f1(predicted: Combined, labels: np.ndarray) -> float:
    right, given, true = _counts(predicted, labels)
    seen = given + true > 0
    return (2 * right[seen] / (given + true)[seen]).mean()


def _matthews(predicted: Combined, labels: np.ndarray) -> float:
    right, given, true = _counts(predicted, labels)
    scale = math.sqrt((len(labels) ** 2 - given @ given) * (len(labels) ** 2 - true @ true))
    return (right.sum() * len(labels) - given @ true) / scale if scale else 0.0


def class_columns(probabilities: np.ndarray, labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each class that has rows, with every row's probability of it. Rows of an unknown class outrank all others."""
    unknown = labels == UNSEEN_CLASS
    for index in np.unique(labels[~unknown]):
        yield index, np.where(unknown, np.inf, probabilities[:, index])


def _auroc(predicted: Combined, labels: np.ndarray) -> float:
    assert predicted.probabilities is not None
    areas = []
    for index, column in class_columns(predicted.probabilities, labels):
        own, others = column[labels == index], np.sort(column[labels != index])
        wins = (others.searchsorted(own, "left") + others.searchsorted(own, "right")).sum() / 2  # a tie is half
        areas.append(wins / (len(own) * len(others)) if len(others) else math.nan)
    return float(np.mean(areas)) if areas else 0.0


@dataclass(frozen=True)
class Metric:
    about: str
    type: str
    compute: Callable[[Combined, np.ndarray], float]
    is_correlation: bool = False
    is_error: bool = False


METRICS = {
    "accuracy": Metric("The share of right answers.", "classification", lambda p, y: (p.decisions == y).mean()),
    "f1": Metric("F1 of the higher of two ordered classes.", "classification", _f1),
    "macro_f1": Metric("The mean of each class's F1.", "classification", _macro_f1),
    "matthews": Metric("Matthews' correlation.", "classification", _matthews, is_correlation=True),
    "auroc": Metric("The area under the ROC curve: the mean of each class against the rest.", "classification", _auroc),
    "pearson": Metric("Pearson's r.", "regression", lambda p, y: _correlation(p.decisions, y), is_correlation=True),
    "spearman": Metric(
        "Spearman's rank correlation.",
        "regression",
        lambda p, y: _correlation(_ranks(p.decisions), _ranks(y)),
        is_correlation=True,
    ),
    "rmse": Metric(
        "The root mean squared error.",
        "regression",
        lambda p, y: np.square(p.decisions - y).mean() ** 0.5,
        is_error=True,
    ),
    "mae": Metric("The mean absolute error.", "regression", lambda p, y: np.abs(p.decisions - y).mean(), is_error=True),
}


def metric_name(task: Task) -> str:
    return task.metric or ("accuracy" if task.classifies else "pearson")


def problem_with(task: Task) -> str | None:
    """Why the task can't have its metric, if it can't."""
    name, fitting = metric_name(task), [name for name, metric in METRICS.items() if metric.type == task.type]
    if name not in fitting:
        return f"{name!r} is not a metric for a {task.type}. {suggest(name, fitting)}"
    if name == "f1" and not (task.ordered and len(task.classes) == 2):
        return "f1 needs two classes, listed as `classes: [negative, positive]`. Or use macro_f1."
    return None


def score(task: Task, predicted: Combined, labels: np.ndarray) -> float:
    """NaN where the score is undefined: one value for every row has no correlation."""
    return float(METRICS[metric_name(task)].compute(predicted, labels))


def score_outputs(task: Task, outputs: np.ndarray, labels: np.ndarray) -> float:
    """The score of one network's probabilities or values."""
    return score(task, combine(task, [outputs], "mean"), labels)


def baseline(task: Task, labels: np.ndarray) -> float:
    """The score of a model that ignores the text: always the commonest training class, or the training mean."""
    if task.episodes:
        return 1 / task.episodes.ways
    if task.classifies:
        shares = np.broadcast_to(np.array(task.class_counts) / sum(task.class_counts), (len(labels), len(task.classes)))
        return score(task, Combined(np.full(len(labels), shares[0].argmax()), shares), labels)
    return float(np.nan_to_num(score(task, Combined(np.full(len(labels), task.mean), None), labels)))


def merit(task: Task, value: Value) -> Value:
    """The score on a scale where higher is better and 1 is perfect. An error counts against the labels' deviation."""
    return 1 - value / task.deviation if METRICS[metric_name(task)].is_error else value


def overall(tasks: Sequence[Task], scores: Mapping[str, Value]) -> Value:
    """The mean of the tasks' merits, weighted by importance."""
    total = sum(task.importance for task in tasks)
    return sum(merit(task, scores[task.name]) * task.importance for task in tasks) / total  # type: ignore[return-value]


def with_means(tasks: Sequence[Task], scores: Mapping[str, float]) -> Scores:
    """Add the mean of the tasks' merits, and the same with each correlation r first mapped to (r + 1) / 2."""
    merits = np.array([merit(task, scores[task.name]) for task in tasks])
    rescaled = np.where([METRICS[metric_name(task)].is_correlation for task in tasks], (merits + 1) / 2, merits)
    mean_rescaled = np.average(rescaled, weights=[task.importance for task in tasks])
    return {**scores, "mean": overall(tasks, scores), "mean_rescaled": float(mean_rescaled)}


def _is_constant(task: Task, outputs: np.ndarray) -> bool:
    """Rounding differs with a row's length and batch, and that alone can correlate with the labels."""
    if task.classifies:
        one_class = np.ptp(outputs.argmax(axis=1)) == 0
        return bool(one_class or (np.ptp(outputs, axis=0) <= _ROUNDING * outputs.max(axis=0)).all())
    spread = np.ptp(outputs)
    if spread <= _ROUNDING * task.deviation + 2 * np.spacing(np.abs(outputs).max()):
        return True
    # Half precision rounds coarsely, before the labels' mean is added, and leaves a few neighbouring values.
    is_coarse = len(np.unique(outputs)) <= min(_FEW_VALUES, len(outputs) / 2)
    return bool(is_coarse and spread <= _HALF_ROUNDING * np.abs(outputs - task.mean).max())


def defect(tasks: Sequence[Task], predictions: Mapping[str, np.ndarray]) -> str | None:
    """Why a model with these predictions must not be chosen, if it must not."""
    for task in tasks:
        if not np.isfinite(predictions[task.name]).all():
            return f"its predictions for {task.name} are NaN"
    constant = [task for task in tasks if _is_constant(task, predictions[task.name])]
    # One class for every row still has an accuracy, so it counts unless the model does nothing else.
    if len(constant) == len(tasks) or any(not task.classifies for task in constant):
        return f"it predicts one value for every row of {' and '.join(task.name for task in constant)}"
    return None
