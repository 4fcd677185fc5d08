"""Each task's metric, and the overall scores."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from model.data.ragged import flat
from model.errors import InputError, suggest
from model.tasks import Task
from model.tasks.capabilities import UNSEEN_CLASS
from model.tasks.predictions import Combined
from model.utils.user_code import HOW_TO_ADD

Value = TypeVar("Value", float, np.ndarray)
Scores = dict[str, float]
"""Each task's score by name, with `mean` and `mean_rescaled`."""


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
        own = column[labels == index]
        others = np.sort(column[labels != index])
        wins = (others.searchsorted(own, "left") + others.searchsorted(own, "right")).sum() / 2  # a tie is half
        areas.append(wins / (len(own) * len(others)) if len(others) else math.nan)
    return float(np.mean(areas)) if areas else 0.0


@dataclass(frozen=True)
class Metric:
    about: str
    compute: Callable[[Combined, np.ndarray], float]
    is_correlation: bool = False
    is_error: bool = False
    """Lower is better."""
    uses_probabilities: bool = False
    task_type: str | None = None
    """The type that a user registered it for. A built-in metric is named in its types' `metric_names`."""

    def score(self, task: Task, predicted: Combined, labels: np.ndarray) -> float:
        return float(self.compute(predicted, labels))


@dataclass(frozen=True)
class TalliedF1(Metric):
    """F1 from a task's `tallies`. `compute` is for a task that has none."""

    is_macro: bool = False

    def score(self, task: Task, predicted: Combined, labels: np.ndarray) -> float:
        if (tallies := task.tallies(predicted.decisions, labels)) is None:
            return super().score(task, predicted, labels)
        return float(self.of_totals(tallies.sum(axis=1)))

    def of_totals(self, totals: np.ndarray) -> np.ndarray:
        """From right, given and true answers shaped (3, ..., classes). Macro F1 skips classes with none of them."""
        right, given, true = totals if self.is_macro else totals.sum(axis=-1, keepdims=True)
        seen = (given + true > 0).sum(axis=-1)
        return (2 * right / (given + true).clip(1)).sum(axis=-1) / seen.clip(1)


def _accuracy(predicted: Combined, labels: np.ndarray) -> float:
    return (predicted.decisions == labels).mean()


METRICS = {
    "accuracy": Metric("The share of right answers.", _accuracy),
    "f1": Metric("F1 of the higher of two ordered classes.", _f1),
    "macro_f1": TalliedF1("The mean of the F1 of each class, label or entity type.", _macro_f1, is_macro=True),
    "micro_f1": TalliedF1("F1 over all the labels of all rows.", _accuracy),
    "entity_f1": TalliedF1("F1 over entities, which must match in type and both ends.", _accuracy),
    "matthews": Metric("Matthews' correlation.", _matthews, is_correlation=True),
    "auroc": Metric(
        "The area under the ROC curve: the mean of each class against the rest.", _auroc, uses_probabilities=True
    ),
    "pearson": Metric("Pearson's r.", lambda p, y: _correlation(p.decisions, y), is_correlation=True),
    "spearman": Metric(
        "Spearman's rank correlation.", lambda p, y: _correlation(_ranks(p.decisions), _ranks(y)), is_correlation=True
    ),
    "rmse": Metric(
        "The root mean squared error.", lambda p, y: np.square(p.decisions - y).mean() ** 0.5, is_error=True
    ),
    "mae": Metric("The mean absolute error.", lambda p, y: np.abs(p.decisions - y).mean(), is_error=True),
}


def metrics_for(task: Task) -> list[str]:
    return [name for name, metric in METRICS.items() if name in task.metric_names or metric.task_type == task.type]


def problem_with(task: Task) -> str | None:
    """Why the task can't have its metric, if it can't."""
    name = task.metric_name
    fitting = metrics_for(task)
    if name not in fitting:
        return f"{name!r} is not a metric for a {task.type}. {suggest(name, fitting)} {HOW_TO_ADD}"
    if name == "f1" and not (task.ordered and len(task.classes) == 2):
        return "f1 needs two classes, listed as `classes: [negative, positive]`. Or use macro_f1."
    return None


def score(task: Task, predicted: Combined, labels: np.ndarray) -> float:
    """NaN where the score is undefined: one value for every row has no correlation."""
    return METRICS[task.metric_name].score(task, predicted, labels)


def says_nothing(task: Task, predicted: Combined) -> bool:
    """Whether there is one answer for all rows, as for an untrained task, and so no correlation."""
    return METRICS[task.metric_name].is_correlation and not np.ptp(predicted.decisions)


def score_or_zero(task: Task, predicted: Combined, labels: np.ndarray) -> float:
    """As `score`, but answers that say nothing score 0, as the baseline does."""
    return 0.0 if says_nothing(task, predicted) else score(task, predicted, labels)


def score_sample(task: Task, predicted: Combined, labels: np.ndarray) -> float:
    """The score on a sample of rows. It may lack a class, so a user's metric that fails on it gives NaN."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return score(task, predicted, labels)
    except InputError:
        return math.nan


def score_outputs(task: Task, outputs: np.ndarray, labels: np.ndarray) -> float:
    """The score of one network's outputs on dev rows, with any thresholds tuned on them."""
    return score(task, task.tuned([outputs], labels).combine([outputs], "mean"), labels)


def baseline(task: Task, labels: np.ndarray) -> float:
    """The score of a model that ignores the text: always the commonest training class, or the training mean."""
    if task.episodes:
        return 1 / task.episodes.ways
    return float(np.nan_to_num(score_sample(task, task.constant_prediction(labels), labels)))


def normalised_score(task: Task, value: Value) -> Value:
    """The score on a scale where higher is better and 1 is perfect. An error counts against the labels' deviation."""
    return 1 - value / task.deviation if METRICS[task.metric_name].is_error else value


def overall(tasks: Sequence[Task], scores: Mapping[str, Value]) -> Value:
    """The mean of the tasks' normalised scores, weighted by importance."""
    total = sum(task.importance for task in tasks)
    return sum(normalised_score(task, scores[task.name]) * task.importance for task in tasks) / total  # type: ignore[return-value]


def with_means(tasks: Sequence[Task], scores: Mapping[str, float]) -> Scores:
    """Add the mean of the normalised scores, and the same with each correlation r first mapped to (r + 1) / 2."""
    normalised = np.array([normalised_score(task, scores[task.name]) for task in tasks])
    rescaled = np.where([METRICS[task.metric_name].is_correlation for task in tasks], (normalised + 1) / 2, normalised)
    mean_rescaled = np.average(rescaled, weights=[task.importance for task in tasks])
    return {**scores, "mean": overall(tasks, scores), "mean_rescaled": float(mean_rescaled)}


def failure_reason(tasks: Sequence[Task], predictions: Mapping[str, np.ndarray]) -> str | None:
    """Why a model with these predictions must not be chosen, if it must not."""
    for task in tasks:
        if not np.isfinite(flat(predictions[task.name])).all():
            return f"its predictions for {task.name} are NaN"
    constant = [task for task in tasks if task.is_constant(predictions[task.name])]
    # One class for every row still has an accuracy, so it counts unless the model does nothing else.
    if len(constant) == len(tasks) or not all(task.classes for task in constant):
        return f"it predicts one value for every row of {' and '.join(task.name for task in constant)}"
    return None


def undefined_score(scores: Mapping[str, float]) -> str | None:
    """The failure reason of a model whose score can't be compared, as when a user's metric divides 0 by 0."""
    for name, value in scores.items():
        if not math.isfinite(value):
            return f"its score for {name} is {value}"
    return None
