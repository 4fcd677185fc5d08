"""Bootstrap resamples, and each metric's score on many of them without copying or sorting their rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array

from model.objectives import metrics
from model.tasks import Task, thresholds
from model.tasks.capabilities import LabelSet
from model.tasks.predictions import Combined

AT_ONCE = ("accuracy", "pearson", "auroc", "macro_f1", "micro_f1", "entity_f1")
"""The metrics for which many resamples cost little more than one."""


@dataclass(frozen=True)
class Resamples:
    counts: np.ndarray
    """Shaped (resamples, rows): how often each holds each row."""
    tuning: np.ndarray | None = None
    """Like `counts`: for each resample, the rows to tune thresholds on again. Left out, the decisions stay as made."""

    def only(self, index: int) -> "Resamples":
        return Resamples(
            self.counts[index : index + 1], None if self.tuning is None else self.tuning[index : index + 1]
        )

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.counts.sum(axis=1, dtype=np.float64)

    @cached_property
    def by_row(self) -> np.ndarray:
        return np.ascontiguousarray(self.counts.T)

    def means(self, *terms: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return (self.counts @ np.stack(terms, axis=1).astype(np.float32)).T / self.sizes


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
    name = task.metric_name
    decisions = predicted.decisions
    if name == "accuracy":
        return lambda resamples: resamples.means(decisions == labels)[0]
    if name == "pearson":
        return partial(_pearson, decisions, labels)
    if name == "spearman":
        first, second = (np.unique(values, return_inverse=True)[1] for values in (decisions, labels))
        return partial(_spearman, first, second)
    if name == "auroc":
        assert predicted.probabilities is not None
        return partial(_auroc, predicted.probabilities, labels)
    if isinstance(metric := metrics.METRICS[name], metrics.TalliedF1):
        return partial(_tallied_f1, metric, task, predicted, labels)
    return partial(_row_by_row, task, predicted, labels)


def _tallied_f1(
    metric: metrics.TalliedF1, task: Task, predicted: Combined, labels: np.ndarray, resamples: Resamples
) -> np.ndarray:
    if resamples.tuning is not None and isinstance(task, LabelSet):
        assert predicted.probabilities is not None
        slots = thresholds.grid_slots(predicted.probabilities, labels)
        table = _one_hot(slots, 2 * labels.shape[1] * (len(thresholds.GRID) + 1))
        tuned_on, scored_on = (
            thresholds.tallies_by_threshold(counts @ table) for counts in (resamples.tuning, resamples.counts)
        )
        places = thresholds.best_places(tuned_on, shared=not metric.is_macro)
        return metric.of_totals(np.take_along_axis(scored_on, places[None, ..., None], axis=-1)[..., 0])
    if (tallies := task.tallies(predicted.decisions, labels)) is not None:
        return metric.of_totals(resamples.counts @ tallies.astype(np.float32))
    size = len(task.classes) + 1  # the last is for a test label that training lacks
    given, true = (_one_hot(each[:, None] % size, size) for each in (predicted.decisions, labels))
    return metric.of_totals(np.stack([resamples.counts @ each for each in (given * true, given, true)]))


def _one_hot(places: np.ndarray, width: int) -> csr_array:
    """A matrix shaped (rows, width), with 1 at each of a row's `places`."""
    ends = np.arange(0, places.size + 1, places.shape[1])
    return csr_array((np.ones(places.size, np.float32), places.ravel(), ends), (len(places), width))


def _pearson(values: np.ndarray, labels: np.ndarray, resamples: Resamples) -> np.ndarray:
    p, y = ((each - each.mean()) / (each.std() or 1) for each in (values, labels))
    mean_p, mean_y, pp, yy, py = resamples.means(p, y, p * p, y * y, p * y)
    variances = (pp - mean_p**2) * (yy - mean_y**2)
    return (py - mean_p * mean_y) / np.sqrt(np.where(variances > 1e-5, variances, np.nan))


def _spearman(first: np.ndarray, second: np.ndarray, resamples: Resamples) -> np.ndarray:
    """`first` and `second` give each row's place among the distinct values, so a running count ranks a resample."""

    def centred_ranks(places: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, float]:
        equal = np.bincount(places, counts)
        up_to = equal.cumsum()
        ranks = up_to - (equal + up_to[-1]) / 2
        return ranks[places], np.einsum("i,i,i", equal, ranks, ranks)

    def correlation(counts: np.ndarray) -> float:
        (p, pp), (y, yy) = centred_ranks(first, counts), centred_ranks(second, counts)
        return np.einsum("i,i,i", counts, p, y) / np.sqrt(pp * yy) if pp and yy else np.nan

    return np.array([correlation(counts.astype(float)) for counts in resamples.counts])


def _auroc(probabilities: np.ndarray, labels: np.ndarray, resamples: Resamples) -> np.ndarray:
    """A class's area is 1 less the share of its pairs in which another class's row outranks its own."""
    counts = resamples.by_row
    areas = np.zeros(len(resamples.sizes))
    present = np.zeros(len(resamples.sizes))
    for index, column in metrics.class_columns(probabilities, labels):
        own = np.flatnonzero(labels == index)
        own = own[column[own].argsort()]
        rivals = np.flatnonzero((column >= column[own[0]]) & (labels != index))
        # A rival beats the rows up to its place among the class's own. Half goes to each end of a tie.
        places = np.concatenate([column[own].searchsorted(column[rivals], side) for side in ("left", "right")])
        halves = np.full(len(places), 0.5, np.float32)
        at_place = csr_array((halves, (places, np.tile(rivals, 2))), (len(own) + 1, len(labels))) @ counts
        up_to = counts[own].cumsum(axis=0, dtype=float)
        lost = (at_place[1:] * up_to).sum(axis=0)
        size = up_to[-1]
        with np.errstate(invalid="ignore"):
            areas += np.where(size > 0, 1 - lost / (size * (resamples.sizes - size)), 0)
        present += size > 0
    with np.errstate(invalid="ignore"):
        return areas / present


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
