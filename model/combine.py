"""Combines the predictions of an ensemble's members, row by row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from model.data.tasks import Task


def vote(probabilities: np.ndarray) -> np.ndarray:
    """The class with the most votes. Mean probability breaks ties."""
    votes = (probabilities.argmax(axis=2)[..., None] == np.arange(probabilities.shape[2])).sum(axis=0)
    return np.where(votes == votes.max(axis=1, keepdims=True), probabilities.mean(axis=0), -1).argmax(axis=1)


def mean(probabilities: np.ndarray) -> np.ndarray:
    """The class with the highest mean probability."""
    return probabilities.mean(axis=0).argmax(axis=1)


METHODS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"vote": vote, "mean": mean}
"""From probabilities shaped (members, rows, classes) to a class per row."""


@dataclass(frozen=True)
class Combined:
    decisions: np.ndarray
    """Class indices, or values."""
    probabilities: np.ndarray | None

    def take(self, rows: np.ndarray) -> "Combined":
        return Combined(self.decisions[rows], None if self.probabilities is None else self.probabilities[rows])

    def columns(self, task: Task) -> dict[str, np.ndarray]:
        """`prediction` in the user's own labels or units, and `probability_<label>` per class."""
        if self.probabilities is None:
            return {"prediction": self.decisions}
        by_class = dict(zip(probability_columns(task), self.probabilities.T, strict=True))
        return {"prediction": np.array(task.classes, dtype=object)[self.decisions], **by_class}


def probability_columns(task: Task) -> list[str]:
    return [f"probability_{label}" for label in task.classes]


def combine(task: Task, members: Sequence[np.ndarray], method: str = "vote") -> Combined:
    """Classes follow `method`. Values are blended with equal weights."""
    stacked = np.stack(members)
    if task.classifies:
        return Combined(METHODS[method](stacked), stacked.mean(axis=0))
    return Combined(stacked.mean(axis=0), None)
