"""The type of combined predictions, and the methods that combine an ensemble's members' probabilities."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_BLOCK = 1_000_000
MANY_PROBABILITIES = 2_000_000


def vote(probabilities: np.ndarray) -> np.ndarray:
    """Probabilities whose highest is that of the class with the most votes. Mean probability breaks ties.

    They are the mean of all members, or, in a row where the vote overrules that mean, of the members that won it.
    """
    ballots = probabilities.argmax(axis=2)  # (members, rows)
    votes = (ballots[..., None] == np.arange(probabilities.shape[2])).sum(axis=0)
    means = probabilities.mean(axis=0)
    winners = np.where(votes == votes.max(axis=1, keepdims=True), means, -1).argmax(axis=1)
    is_counted = (ballots == winners) | (winners == means.argmax(axis=1))
    return probabilities.mean(axis=0, where=is_counted[..., None])


def mean(probabilities: np.ndarray) -> np.ndarray:
    """The mean of all members."""
    return probabilities.mean(axis=0)


METHODS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"vote": vote, "mean": mean}
"""From probabilities shaped (members, rows, classes) to those that decide each row, shaped (rows, classes)."""


@dataclass(frozen=True)
class Combined:
    """One prediction per row, from one network or from several combined."""

    decisions: np.ndarray
    """In the form of the task's labels."""
    probabilities: np.ndarray | None
    confidence: np.ndarray | None = None
    """The probability of each decided class, where `probabilities` are too many to hold."""

    @property
    def decided_probabilities(self) -> np.ndarray:
        """The probability of each row's one class."""
        if self.confidence is not None:
            return self.confidence
        assert self.probabilities is not None
        return self.probabilities[np.arange(len(self.decisions)), self.decisions]

    def lead_over(self, rival: int) -> np.ndarray:
        """How much more probable each row's class is than the class `rival`, and at least 0."""
        assert self.probabilities is not None
        return (self.decided_probabilities - self.probabilities[:, rival]).clip(0)


def row_blocks(rows: int, width: int) -> list[slice]:
    """Split rows into slices of about a million values each, to bound memory with thousands of classes."""
    step = max(_BLOCK // width, 1)
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
