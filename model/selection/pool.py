"""Candidates' predictions for one task, scored on its rows or on many resamples of them at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from model import metrics
from model.combine import Combined, combine
from model.data.episodes import scored_rows
from model.data.examples import Examples
from model.data.tasks import Task
from model.selection.choice import Team


@dataclass(frozen=True)
class Resamples:
    counts: np.ndarray
    """Shaped (resamples, rows): how often each holds each row."""

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.counts.sum(axis=1, dtype=np.float64)

    def means(self, *terms: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return (self.counts @ np.stack(terms, axis=1).astype(np.float32)).T / self.sizes


def bootstrap(units: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Counts for `Resamples`. Rows with the same unit are drawn together."""
    distinct, owners = np.unique(units, return_inverse=True)
    size = len(distinct)
    draws = (np.bincount(random.integers(size, size=size), minlength=size) for _ in range(count))
    return np.stack([draw.astype(np.float32)[owners] for draw in draws])


@dataclass(frozen=True)
class Pool:
    task: Task
    labels: np.ndarray
    outputs: Sequence[np.ndarray]
    """Each candidate's probabilities or values."""
    rows: np.ndarray
    """The example that each prediction is for, by its index."""

    @classmethod
    def of(cls, task: Task, examples: Examples, outputs: Sequence[np.ndarray]) -> "Pool":
        rows = scored_rows(task, examples.labels)
        return cls(task, examples.labels[rows], outputs, rows)

    @property
    def units(self) -> np.ndarray:
        """What an interval resamples: rows, or whole episodes, since their queries share a support."""
        count = self.task.episodes.count if self.task.episodes else len(self.labels)
        return np.arange(count).repeat(len(self.labels) // count)

    @property
    def scores_at_once(self) -> bool:
        """Whether many resamples cost little more than one."""
        return metrics.metric_name(self.task) in ("accuracy", "pearson")

    def combined(self, team: Team, method: str) -> Combined:
        return combine(self.task, [self.outputs[index] for index in team], method if len(team) > 1 else "mean")

    def score(self, team: Team, method: str) -> float:
        return metrics.score(self.task, self.combined(team, method), self.labels)

    def resampled_scores(self, team: Team, method: str, resamples: Resamples) -> np.ndarray:
        """The two default metrics follow from means over rows, so one product scores every resample."""
        predicted, name = self.combined(team, method), metrics.metric_name(self.task)
        if name == "accuracy":
            return resamples.means(predicted.decisions == self.labels)[0]
        if name == "pearson":
            p, y = ((values - values.mean()) / (values.std() or 1) for values in (predicted.decisions, self.labels))
            mean_p, mean_y, pp, yy, py = resamples.means(p, y, p * p, y * y, p * y)
            variances = (pp - mean_p**2) * (yy - mean_y**2)
            return (py - mean_p * mean_y) / np.sqrt(np.where(variances > 1e-5, variances, np.nan))
        samples = (np.repeat(np.arange(len(self.labels)), counts.astype(int)) for counts in resamples.counts)
        return np.array(
            [
                metrics.score(self.task, predicted.take(rows), self.labels[rows]) if len(rows) else np.nan
                for rows in samples
            ]
        )
