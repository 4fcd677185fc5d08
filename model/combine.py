"""Combines the predictions of an ensemble's members, row by row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from model.data.tasks import Task

_BLOCK = 1_000_000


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
    confidence: np.ndarray | None = None
    """The probability of each decided class, where `probabilities` are too many to hold."""

    def columns(self, task: Task) -> dict[str, np.ndarray]:
        """`prediction` in the user's own labels or units, and `probability_<label>` per class."""
        if self.probabilities is None:
            return {"prediction": self.decisions}
        by_class = dict(zip(probability_columns(task), self.probabilities.T, strict=True))
        return {"prediction": np.array(task.classes, dtype=object)[self.decisions], **by_class}


def probability_columns(task: Task) -> list[str]:
    return [f"probability_{label}" for label in task.classes]


def row_blocks(rows: int, width: int) -> list[slice]:
    """Runs of rows with about a million values each, so that work on thousands of classes needs little memory."""
    step = max(_BLOCK // width, 1)
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def combine(task: Task, members: Sequence[np.ndarray], method: str = "vote") -> Combined:
    """Classes follow `method`. Values are blended with equal weights."""
    if not task.classifies:
        return Combined(np.stack(members).mean(axis=0), None)
    rows, classes = members[0].shape
    decisions, means = np.empty(rows, np.intp), np.empty((rows, classes), np.result_type(np.float32, *members))
    for block in row_blocks(rows, max(classes, 1)):
        stacked = np.stack([member[block] for member in members])
        decisions[block], means[block] = METHODS[method](stacked), stacked.mean(axis=0)
    return Combined(decisions, means)
