"""Cross-validation's folds (Stone, 1974): which rows each one scores, and which it trains on."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from model.data.dev_split import SplitTask, stratum_numbers


class Fold(NamedTuple):
    train: np.ndarray
    """Indices into a task's training rows."""
    dev: np.ndarray
    """Indices into its dev rows. Each dev row is in one fold."""


def in_row_order(parts: Sequence[np.ndarray], folds: Sequence[Fold]) -> np.ndarray:
    """Join what each fold gives for its dev rows.

    >>> folds = [Fold(np.array([1]), np.array([0, 2])), Fold(np.array([0, 2]), np.array([1]))]
    >>> in_row_order([np.array(["a", "c"]), np.array(["b"])], folds).tolist()
    ['a', 'b', 'c']
    """
    return np.concatenate(parts)[np.argsort(np.concatenate([fold.dev for fold in folds]))]


def deal_units(hashes: np.ndarray, tasks: Sequence[SplitTask], count: int) -> np.ndarray:
    """Each unit's fold, such that every stratum of every task is spread as evenly as the units allow."""
    from sklearn.model_selection import StratifiedGroupKFold  # it takes a second to import

    ranks = np.argsort(np.argsort(hashes))  # so that the order of a file's rows doesn't matter
    units = np.concatenate([task.units for task in tasks])
    strata = np.concatenate([stratum_numbers(task) * len(tasks) + index for index, task in enumerate(tasks)])
    if np.bincount(strata).max() < count:  # which the splitter refuses
        strata = np.zeros_like(strata)
    folds = np.zeros(len(hashes), np.int64)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of classes with fewer rows than folds
        for number, (_, held_out) in enumerate(StratifiedGroupKFold(count).split(units, strata, ranks[units])):
            folds[units[held_out]] = number
    return folds
