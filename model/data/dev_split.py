"""Decides which rows are held out as dev rows, from what they hold and never from their place in a file.

A *unit* is a set of rows that must stay on one side: the repeats of a text, or the rows of one group.
"""

import hashlib
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet

from model.data.label_marks import MARKS
from model.data.labels import as_number
from model.errors import InputError

HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 0.25
_VALUE_BINS = 10
_DAYS = [sign.join([*order, year]) for sign in "/.-" for order in (("%m", "%d"), ("%d", "%m")) for year in ("%Y", "%y")]
_DAYS += [day.replace("%b", month) for day in ("%b %d, %Y", "%d %b %Y", "%d-%b-%y") for month in ("%b", "%B")]
_HOURS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_OTHER_FORMATS = [day + hour for day in _DAYS for hour in _HOURS]
_OTHER_FORMATS += ["%m.%Y", "%m/%Y"]
_OTHER_FORMATS += ["%a %b %d %H:%M:%S %z %Y", "%a, %d %b %Y %H:%M:%S %z"]  # as tweets and mail have them
_MONTH_AND_YEAR = re.compile(r"(0?[1-9]|1[0-2])\.(19|20)\d\d")
_ADVICE = "Write dates as 2024-03-31."


@dataclass(frozen=True)
class SplitTask:
    """What one task needs of a split."""

    units: np.ndarray
    """The unit of each of the task's rows."""
    strata: np.ndarray
    """The label that stands for each row."""
    are_classes: bool
    """Whether each stratum must occur in training."""
    can_score: Callable[[np.ndarray], bool]
    """Whether the rows that a mask selects can give a score."""


def linked_units(keys: Sequence[Sequence[str]]) -> tuple[np.ndarray, np.ndarray]:
    """Join rows that share any of their `keys`.

    Returns:
        Each row's unit, and each unit's hash: a number from 0 to 1 that depends only on the unit's least key.

    >>> linked_units([["b"], ["c"], ["a", "b"]])[0].tolist()
    [0, 1, 0]
    """
    linked = DisjointSet(chain.from_iterable(keys))
    for first, *others in keys:
        for key in others:
            linked.merge(first, key)
    unit_of_root: dict[str, int] = {}
    units = [unit_of_root.setdefault(linked[own[0]], len(unit_of_root)) for own in keys]
    # Hashes, unlike NumPy's generators, are the same in every release.
    digests = (hashlib.sha256(min(linked.subset(root)).encode()).digest() for root in unit_of_root)
    return np.array(units), np.array([int.from_bytes(digest[:6]) / 2**48 for digest in digests])


def stratified_split(hashes: np.ndarray, tasks: Sequence[SplitTask]) -> np.ndarray:
    """Whether each unit is held out: a tenth of the rows, and of each stratum, as nearly as the units allow.

    Units are taken in the order of their hashes, so few change sides when rows are added. scikit-learn's splitters
    would draw a new split, of rows that last month's model trained on.
    """
    tables = [_rows_by_stratum(task, len(hashes)) for task in tasks]
    rows = sparse.hstack(tables, format="csr")  # (units, every task's strata)
    sizes = rows.sum(axis=1)  # (units,)
    totals = rows.sum(axis=0)  # (strata,)
    is_class = np.repeat([task.are_classes for task in tasks], [table.shape[1] for table in tables])
    quotas = np.concatenate(
        [_quotas(table.sum(axis=0), task.are_classes) for table, task in zip(tables, tasks, strict=True)]
    )
    held = np.zeros(len(hashes), bool)
    taken = np.zeros_like(quotas)  # the rows held out of each stratum
    size = int(quotas.sum())

    def take(unit: int, most: float, excess: float = 1.0) -> bool:
        """Hold the unit out, unless dev would pass `most` rows or training would lose a class.

        `excess` is the share of its rows that may go over their strata's quotas.
        """
        if held[unit] or taken.sum() + sizes[unit] > most:
            return False
        own = slice(rows.indptr[unit], rows.indptr[unit + 1])
        strata, counts = rows.indices[own], rows.data[own]
        if np.clip(taken[strata] + counts - quotas[strata], 0, counts).sum() > excess * sizes[unit]:
            return False
        if (is_class[strata] & (taken[strata] + counts == totals[strata])).any():
            return False
        held[unit] = True
        taken[strata] += counts
        return True

    # First a unit of each class, from the rarest up, and a small one if there is a choice.
    columns = rows.tocsc()
    classes = np.flatnonzero(is_class & (quotas > 0))
    for stratum in classes[np.argsort(totals[classes], kind="stable")]:
        units = columns.indices[columns.indptr[stratum] : columns.indptr[stratum + 1]]
        for unit in units[np.lexsort((hashes[units], np.maximum(sizes[units], size / len(classes))))]:
            if taken[stratum] or take(unit, MOST_HELD_OUT * totals.sum()):
                break
    for excess in (0.0, 0.25, 0.5, 1.0):
        for unit in np.argsort(hashes):
            if taken.sum() >= size:
                break
            take(unit, size, excess)
    # No unit fits any more, but going over with the smallest may come closer.
    take(int(np.lexsort((hashes, sizes, held))[0]), 2 * size - taken.sum() - 1)
    return made_scorable(held, hashes, tasks)


def stratum_numbers(task: SplitTask) -> np.ndarray:
    """Each row's stratum, numbered from 0. A regression's values are put into bins."""
    strata = task.strata
    if not task.are_classes:
        bins = int(np.clip(HELD_OUT_SHARE * len(strata), 1, _VALUE_BINS))
        strata = np.searchsorted(np.sort(strata), strata) * bins // len(strata)
    return np.unique(strata, return_inverse=True)[1]


def _rows_by_stratum(task: SplitTask, units: int) -> sparse.csr_array:
    """How many of the task's rows each unit has in each stratum."""
    numbers = stratum_numbers(task)
    return sparse.csr_array((np.ones(len(numbers), int), (task.units, numbers)), shape=(units, numbers.max() + 1))


def _quotas(counts: np.ndarray, are_classes: bool) -> np.ndarray:
    """How many dev rows each stratum is due, by the Sainte-Laguë method.

    Classes that are too rare to be due a row get one, unless they would make up over half of dev.

    >>> _quotas(np.array([90, 27, 2, 1]), True).tolist()
    [8, 3, 1, 0]
    """
    size = max(round(HELD_OUT_SHARE * counts.sum()), 2)
    strata = np.repeat(np.arange(len(counts)), counts - 1)  # each keeps a row for training
    ranks = np.arange(len(strata)) - np.searchsorted(strata, strata)
    turns = (ranks + 0.5) / counts[strata]

    def due(order: np.ndarray) -> np.ndarray:
        return np.bincount(strata[order[:size]], minlength=len(counts))

    quotas = due(np.argsort(turns, kind="stable"))
    if are_classes and np.count_nonzero((quotas == 0) & (counts > 1)) <= size / 2:
        return due(np.lexsort((turns, ranks > 0)))
    return quotas


def made_scorable(held: np.ndarray, hashes: np.ndarray, tasks: Sequence[SplitTask]) -> np.ndarray:
    """Hold out more units for any task whose dev rows would give no score."""
    for task in tasks:
        is_large = np.bincount(task.units)[task.units] > len(task.units) / 2
        for row in np.lexsort((hashes[task.units], is_large)):
            if task.can_score(in_dev := held[task.units]):
                break
            alike = task.strata == task.strata[row]
            left_to_train = ~in_dev & (task.units != task.units[row])
            if task.are_classes:
                left_to_train &= alike
            if left_to_train.any() and not (alike & in_dev).any():
                held[task.units[row]] = True
    return held


def split_by_time(units: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Whether each unit is held out: those that begin last, for about a tenth of the rows. NaN counts as earliest.

    Units that begin at the same time stay together.
    """
    begins = np.full(units.max() + 1, np.inf)
    np.minimum.at(begins, units, np.nan_to_num(times, nan=-np.inf))
    moments, counts = np.unique(begins[units], return_counts=True)
    shares = counts[::-1].cumsum()[::-1] / len(units)  # of the rows from each moment on
    return begins >= moments[np.abs(np.log(shares / HELD_OUT_SHARE)).argmin()]


def as_times(cells: Sequence[str], place: str) -> np.ndarray:
    """Numbers or dates, as numbers in the same order. An empty cell is NaN. `place` names the column in an error."""
    distinct = [cell for cell in dict.fromkeys(cells) if cell.lower() not in {"", "nat", *MARKS}]
    numbers = np.array(list(map(as_number, distinct)))
    are_numbers = np.isfinite(numbers).all() and not all(map(_MONTH_AND_YEAR.fullmatch, distinct))
    values = dict(zip(distinct, numbers if are_numbers or not distinct else _dates(distinct, place), strict=True))
    return np.array([values.get(cell, math.nan) for cell in cells])


def _dates(cells: list[str], place: str) -> np.ndarray:
    """Every cell is read by one format. Guessing cell by cell would mix days with months."""
    odd = cells[0]
    for forms in (["ISO8601"], _OTHER_FORMATS):
        parsed = []
        for form in forms:
            if not pd.isna(pd.to_datetime(cells[0], format=form, utc=True, errors="coerce")):
                dates = pd.to_datetime(cells, format=form, utc=True, errors="coerce")
                odd = cells[int(dates.isna().argmax())]
                if not dates.hasnans:
                    parsed.append(dates.as_unit("us").astype("int64").to_numpy(float))
        if len({np.argsort(times, kind="stable").tobytes() for times in parsed}) > 1:
            raise InputError(f"{place}: in dates such as {odd[:40]!r}, day or month may come first. {_ADVICE}")
        if parsed:
            return parsed[0]
    raise InputError(f"{place}: {odd[:40]!r} is not a date in a known form, or not like the others. {_ADVICE}")
