"""Samples and folds of labelled rows, in which all copies of a text stay together."""

import numpy as np

from model.data.examples import Examples, text_hashes
from model.data.folds import Fold
from model.tasks.base import Task

FOLDS = 5


def sampled_rows(examples: Examples, most: int) -> np.ndarray:
    """The indices of at most `most` rows. No row that is left out is a copy of one of them, unless copies fill it."""
    hashes = text_hashes(examples.texts)
    if len(hashes) <= most:
        return np.arange(len(hashes))
    order = np.argsort(hashes, kind="stable")
    whole = np.flatnonzero(hashes < hashes[order[most]])
    return whole if 2 * len(whole) > most else np.sort(order[:most])


def dealt_folds(task: Task, examples: Examples) -> list[Fold]:
    """Each gets its share of every label. There are fewer than `FOLDS` if there are fewer texts."""
    _, firsts, units = np.unique(text_hashes(examples.texts), return_index=True, return_inverse=True)
    places = np.argsort(np.argsort(task.strata(examples.labels)[firsts], kind="stable"))
    folds = places[units] % FOLDS
    return [Fold(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
