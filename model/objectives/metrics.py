"""Each task's metric, and the overall scores.

The common metrics are defined on rows that may count any number of times. That scores many bootstrap resamples without
copying or sorting their rows, and the ordinary score is the case where each row counts once.
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from model.data.ragged import flat
from model.errors import InputError, suggest
from model.tasks.base import Task
from model.tasks.capabilities import UNSEEN_CLASS
from model.tasks.predictions import Combined
from model.utils.user_code import HOW_TO_ADD

Value = TypeVar("Value", float, np.ndarray)
Scores = dict[str, float]
"""Each task's score by name, with `mean` and `mean_rescaled`."""


@dataclass(frozen=True)
class Samples:
    """Samples of the same rows."""

    counts: np.ndarray
    """Shaped (samples, rows): how often each sample holds each row."""

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.counts.sum(axis=1, dtype=np.float64)

    @cached_property
    def by_row(self) -> np.ndarray:
        return np.ascontiguousarray(self.counts.T)

    def means(self, *terms: np.ndarray) -> np.ndarray:
        """Shaped (terms, samples), from terms that have a value per row."""
        with np.errstate(invalid="ignore"):
            return (self.counts @ np.stack(terms, axis=1).astype(self.counts.dtype)).T / self.sizes


SampleScorer = Callable[[Samples], np.ndarray]
"""Gives the score of fixed predictions on each sample."""


def _accuracy(predicted: Combined, labels: np.ndarray) -> SampleScorer:
    return lambda samples: samples.means(predicted.decisions == labels)[0]


def _pearson(predicted: Combined, labels: np.ndarray) -> SampleScorer:
    both = predicted.decisions.astype(float), labels.astype(float)
    x, y = ((values - values.mean()) / (values.std() or 1) for values in both)

    def correlations(samples: Samples) -> np.ndarray:
        mean_x, mean_y, xx, yy, xy = samples.means(x, y, x * x, y * y, x * y)
        variances = (xx - mean_x**2) * (yy - mean_y**2)
        return ((xy - mean_x * mean_y) / np.sqrt(np.where(variances > 1e-5, variances, np.nan))).clip(-1, 1)

    return correlations


def _spearman(predicted: Combined, labels: np.ndarray) -> SampleScorer:
    """Given each row's place among the distinct values, a running count ranks a sample. Ties share their mean rank."""
    x_places, y_places = (np.unique(values, return_inverse=True)[1] for values in (predicted.decisions, labels))

    def centred_ranks(places: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, float]:
        """Each row's, and their sum of squares."""
        equal = np.bincount(places, counts)
        up_to = equal.cumsum()
        ranks = up_to - (equal + up_to[-1]) / 2
        return ranks[places], np.einsum("i,i,i", equal, ranks, ranks)

    def correlation(counts: np.ndarray) -> float:
        x, xx = centred_ranks(x_places, counts)
        y, yy = centred_ranks(y_places, counts)
        return np.einsum("i,i,i", counts, x, y) / np.sqrt(xx * yy) if xx and yy else np.nan

    return lambda samples: np.array([correlation(counts.astype(float)) for counts in samples.counts])


def _auroc(predicted: Combined, labels: np.ndarray) -> SampleScorer:
    """A class's area is 1 less the share of its pairs in which another class's row outranks its own."""
    from scipy.sparse import csr_array  # here, so that loading a model doesn't wait for it

    unknown = labels == UNSEEN_CLASS
    if unknown.all():
        return lambda samples: np.zeros(len(samples.counts))

    @np.errstate(invalid="ignore")
    def mean_areas(samples: Samples) -> np.ndarray:
        assert predicted.probabilities is not None
        areas = np.zeros(len(samples.counts))
        classes_present = np.zeros(len(samples.counts))
        for index in np.unique(labels[~unknown]):
            column = np.where(unknown, np.inf, predicted.probabilities[:, index])  # an unknown class outranks all
            own = np.flatnonzero(labels == index)
            own = own[column[own].argsort()]
            rivals = np.flatnonzero((column >= column[own[0]]) & (labels != index))
            rivals = rivals[column[rivals].argsort()]
            up_to = samples.by_row[own].cumsum(axis=0, dtype=float)
            lost = np.zeros(len(samples.counts))
            for side in ("left", "right"):  # a tie is lost on one side alone, so it counts half
                # The rivals between two neighbours in `own` beat the lower one, and all below it.
                bounds = np.append(column[rivals].searchsorted(column[own], side), len(rivals))
                above = rivals[bounds[0] :]
                between = csr_array(
                    (np.ones(len(above), np.float32), above, bounds - bounds[0]), (len(own), len(labels))
                )
                lost += (between @ samples.by_row * up_to).sum(axis=0) / 2
            size = up_to[-1]
            areas += np.where(size > 0, 1 - lost / (size * (samples.sizes - size)), 0)
            classes_present += size > 0
        return areas / classes_present

    return mean_areas


def _counts(predicted: Combined, labels: np.ndarray) -> list[np.ndarray]:
    """Per class, the unknown one first: the rows that were right, that were given it, and that have it."""
    groups = labels[predicted.decisions == labels], predicted.decisions, labels
    size = max(labels.max(), predicted.decisions.max()) - UNSEEN_CLASS + 1
    return [np.bincount(group - UNSEEN_CLASS, minlength=size).astype(float) for group in groups]


def _f1(predicted: Combined, labels: np.ndarray) -> float:
    right = predicted.decisions == labels
    found = (right & (labels == 1)).sum()
    return 2 * found / max(2 * found + (~right).sum(), 1)


def _matthews(predicted: Combined, labels: np.ndarray) -> float:
    right, given, true = _counts(predicted, labels)
    scale = math.sqrt((len(labels) ** 2 - given @ given) * (len(labels) ** 2 - true @ true))
    return (right.sum() * len(labels) - given @ true) / scale if scale else 0.0


@dataclass(frozen=True)
class Metric:
    """Scores predictions against labels, by either `compute` or `scorer`."""

    about: str
    compute: Callable[[Combined, np.ndarray], float] | None = None
    scorer: Callable[[Combined, np.ndarray], SampleScorer] | None = None
    is_correlation: bool = False
    is_error: bool = False
    """Lower is better."""
    uses_probabilities: bool = False
    task_type: str | None = None
    """The type that a user registered it for. A built-in metric is named in its types' `metric_names`."""

    def score(self, task: Task, predicted: Combined, labels: np.ndarray) -> float:
        if self.compute:
            return float(self.compute(predicted, labels))
        assert self.scorer
        return float(self.scorer(predicted, labels)(Samples(np.ones((1, len(labels)))))[0])


@dataclass(frozen=True)
class TalliedF1(Metric):
    """F1 from a task's `tallies` or, if it has none, from the counts of its classes."""

    is_macro: bool = False

    def score(self, task: Task, predicted: Combined, labels: np.ndarray) -> float:
        tallies = task.tallies(predicted.decisions, labels)
        return float(self.of_totals(np.array(_counts(predicted, labels)) if tallies is None else tallies.sum(axis=1)))

    def of_totals(self, totals: np.ndarray) -> np.ndarray:
        """From right, given and true answers shaped (3, ..., classes). Macro F1 skips classes with none of them."""
        right, given, true = totals if self.is_macro else totals.sum(axis=-1, keepdims=True)
        seen = (given + true > 0).sum(axis=-1)
        return (2 * right / (given + true).clip(1)).sum(axis=-1) / seen.clip(1)


METRICS = {
    "accuracy": Metric("The share of right answers.", scorer=_accuracy),
    "f1": Metric("F1 of the higher of two ordered classes.", _f1),
    "macro_f1": TalliedF1("The mean of the F1 of each class, label or entity type.", is_macro=True),
    "micro_f1": TalliedF1("F1 over all the labels of all rows."),
    "entity_f1": TalliedF1("F1 over entities, which must match in type and both ends."),
    "matthews": Metric("Matthews' correlation.", _matthews, is_correlation=True),
    "auroc": Metric(
        "The area under the ROC curve: the mean of each class against the rest.", scorer=_auroc, uses_probabilities=True
    ),
    "pearson": Metric("Pearson's r.", scorer=_pearson, is_correlation=True),
    "spearman": Metric("Spearman's rank correlation.", scorer=_spearman, is_correlation=True),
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
    weights = importances(tasks)
    weighted = (normalised_score(task, scores[task.name]) * weight for task, weight in zip(tasks, weights, strict=True))
    return sum(weighted) / sum(weights)  # type: ignore[return-value]


def importances(tasks: Sequence[Task]) -> list[float]:
    """A task that is no objective of its search has no importance, but it still counts where no other does."""
    weights = [task.importance for task in tasks]
    return weights if any(weights) else [1.0] * len(tasks)


def with_means(tasks: Sequence[Task], scores: Mapping[str, float]) -> Scores:
    """Add the mean of the normalised scores, and the same with each correlation r first mapped to (r + 1) / 2."""
    normalised = np.array([normalised_score(task, scores[task.name]) for task in tasks])
    rescaled = np.where([METRICS[task.metric_name].is_correlation for task in tasks], (normalised + 1) / 2, normalised)
    mean_rescaled = np.average(rescaled, weights=importances(tasks))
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
