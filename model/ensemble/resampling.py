"""Bootstrap resamples, and a task's score on each of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from model.objectives import metrics
from model.tasks.base import Task
from model.tasks.calibration import GRID, best_places, grid_slots, tallies_by_threshold
from model.tasks.capabilities import LabelSet
from model.tasks.predictions import Combined

AT_ONCE = ("accuracy", "pearson", "auroc", "macro_f1", "micro_f1", "entity_f1")
"""The metrics for which many resamples cost little more than one."""


@dataclass(frozen=True)
class Resamples(metrics.Samples):
    tuning: np.ndarray | None = None
    """Like `counts`: for each resample, the rows to tune thresholds on again. Left out, the decisions stay as made."""

    def only(self, index: int) -> "Resamples":
        part = slice(index, index + 1)
        return Resamples(self.counts[part], None if self.tuning is None else self.tuning[part])


Scorer = Callable[[Resamples], np.ndarray]


def bootstrap(units: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Counts for `Resamples`. Rows with the same unit are drawn together."""
    distinct, owners = np.unique(units, return_inverse=True)
    size = len(distinct)
    counts = np.empty((count, len(units)), np.float32)
    for resample in counts:
        resample[:] = np.bincount(random.integers(size, size=size), minlength=size)[owners]
    return counts


def scorer(task: Task, predicted: Combined, labels: np.ndarray) -> Scorer:
    """A function from resamples to the score of these predictions on each."""
    metric = metrics.METRICS[task.metric_name]
    if metric.scorer:
        return metric.scorer(predicted, labels)
    if isinstance(metric, metrics.TalliedF1):
        return partial(_tallied_f1, metric, task, predicted, labels)
    return partial(_row_by_row, task, predicted, labels)


def _tallied_f1(
    metric: metrics.TalliedF1, task: Task, predicted: Combined, labels: np.ndarray, resamples: Resamples
) -> np.ndarray:
    if resamples.tuning is not None and isinstance(task, LabelSet):
        assert predicted.probabilities is not None
        slots = grid_slots(predicted.probabilities, labels)
        table = _one_hot(slots, 2 * labels.shape[1] * (len(GRID) + 1))
        tuned_on, scored_on = (tallies_by_threshold(counts @ table) for counts in (resamples.tuning, resamples.counts))
        places = best_places(tuned_on, shared=not metric.is_macro)
        return metric.of_totals(np.take_along_axis(scored_on, places[None, ..., None], axis=-1)[..., 0])
    if (tallies := task.tallies(predicted.decisions, labels)) is not None:
        return metric.of_totals(resamples.counts @ tallies.astype(np.float32))
    size = len(task.classes) + 1  # the last is for a test label that training lacks
    given, true = (_one_hot(classes[:, None] % size, size) for classes in (predicted.decisions, labels))
    return metric.of_totals(np.stack([resamples.counts @ table for table in (given * true, given, true)]))


def _one_hot(places: np.ndarray, width: int) -> csr_array:
    """A matrix shaped (rows, width), with 1 at each of a row's `places`."""
    ends = np.arange(0, places.size + 1, places.shape[1])
    return csr_array((np.ones(places.size, np.float32), places.ravel(), ends), (len(places), width))


def _row_by_row(task: Task, predicted: Combined, labels: np.ndarray, resamples: Resamples) -> np.ndarray:
    probabilities = predicted.probabilities if metrics.METRICS[task.metric_name].uses_probabilities else None

    def rows_of(counts: np.ndarray) -> np.ndarray:
        return np.repeat(np.arange(len(labels)), counts.astype(int))

    def score(index: int) -> float:
        rows = rows_of(resamples.counts[index])
        sample = Combined(predicted.decisions[rows], None if probabilities is None else probabilities[rows])
        if resamples.tuning is not None and isinstance(task, LabelSet) and predicted.probabilities is not None:
            tuning = rows_of(resamples.tuning[index])
            tuned = task.tuned([predicted.probabilities[tuning]], labels[tuning])
            sample = tuned.combine([predicted.probabilities[rows]])
        return metrics.score_sample(task, sample, labels[rows]) if len(rows) else np.nan

    return np.array([score(index) for index in range(len(resamples.counts))])
