"""Decides which rows are held out as dev rows, from what they hold and never from their place in a file.

A *unit* is a set of rows that must stay on one side: the repeats of a text, or the rows of one group.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from model.data.splits import HELD_OUT_SHARE


@dataclass(frozen=True)
class Needs:
    """What one task needs of a split."""

    units: np.ndarray
    """The unit of each of the task's rows."""
    strata: np.ndarray
    """The label that stands for each row."""
    are_classes: bool
    """Whether each stratum must occur in training."""
    can_score: Callable[[np.ndarray], bool]
    """Whether the rows that a mask selects can give a score."""


def linked_units(keys: Sequence[Iterable[str]]) -> tuple[np.ndarray, np.ndarray]:
    """Join rows that share any of their `keys`.

    Returns:
        Each row's unit, and each unit's lot: a number from 0 to 1 that depends only on the unit's least key.

    >>> linked_units([["b"], ["c"], ["a", "b"]])[0].tolist()
    [0, 1, 0]
    """
    least: dict[str, str] = {}

    def root(key: str) -> str:
        while (above := least.setdefault(key, key)) != key:
            least[key] = least[above]  # halves the path
            key = least[key]
        return key

    rows = [list(own) for own in keys]
    for own in rows:
        if len(own) > 1:
            roots = set(map(root, own))
            least |= dict.fromkeys(roots, min(roots))
    numbers: dict[str, int] = {}
    units = np.array([numbers.setdefault(root(own[0]), len(numbers)) for own in rows])
    # Hashes, unlike NumPy's generators, are the same in every release.
    return units, np.array([int.from_bytes(hashlib.sha256(key.encode()).digest()[:6]) / 2**48 for key in numbers])


def held_by_lot(lots: np.ndarray, tasks: Sequence[Needs]) -> np.ndarray:
    """Whether each unit is held out. About a tenth are, and a few change sides if a task could not do without them."""
    held = lots < HELD_OUT_SHARE
    for task in tasks:
        # One author called "anonymous" may have written most of the file.
        held &= np.bincount(task.units, minlength=len(lots)) <= max(HELD_OUT_SHARE * len(task.units), 1)
        for stratum in np.setdiff1d(task.strata, task.strata[~held[task.units]]) if task.are_classes else ():
            own = task.units[task.strata == stratum]
            held[own[lots[own].argmax()]] = False
    for task in tasks:
        is_large = np.bincount(task.units)[task.units] > len(task.units) / 2
        for row in np.lexsort((lots[task.units], is_large)):
            if task.can_score(in_dev := held[task.units]):
                break
            alike = task.strata == task.strata[row]
            others = ~in_dev & (task.units != task.units[row]) & (alike if task.are_classes else True)
            held[task.units[row]] |= others.any() and not (alike & in_dev).any()
    return held


def held_by_time(units: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Whether each unit is held out: those that begin last, for about a tenth of the rows. NaN counts as earliest.

    Units that begin at the same time stay together.
    """
    begins = np.full(units.max() + 1, np.inf)
    np.minimum.at(begins, units, np.nan_to_num(times, nan=-np.inf))
    moments, counts = np.unique(begins[units], return_counts=True)
    shares = counts[::-1].cumsum()[::-1] / len(units)  # of the rows from each moment on
    return begins >= moments[np.abs(np.log(shares / HELD_OUT_SHARE)).argmin()]
