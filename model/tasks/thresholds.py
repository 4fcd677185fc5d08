"""Chooses the probability from which each label of a multi-label task is given."""

import numpy as np

GRID = np.round(1 / (1 + np.exp(-np.linspace(-5, 3, 41))), 4)
"""The thresholds that are tried: 0.007 to 0.95, evenly spaced in log-odds."""
_PRIOR_ROWS = 10
_NEAR_HALF = 1e-9 * np.abs(GRID - 0.5)  # settles ties


def grid_slots(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each row and label, its place in a table shaped (labels, 2, thresholds + 1), flattened.

    The table counts rows by whether they have the label, and by how many thresholds their probability reaches.
    """
    return (2 * np.arange(labels.shape[1]) + labels) * (len(GRID) + 1) + GRID.searchsorted(probabilities, "right")


def tallies_by_threshold(table: np.ndarray) -> np.ndarray:
    """From flattened tables shaped (..., slots) to the right, given and true answers: (3, ..., labels, thresholds)."""
    counts = table.reshape(*table.shape[:-1], -1, 2, len(GRID) + 1)
    reaching = counts[..., ::-1].cumsum(axis=-1)[..., ::-1]  # the rows that reach at least this many thresholds
    right = reaching[..., 1, 1:]
    return np.stack([right, right + reaching[..., 0, 1:], np.broadcast_to(reaching[..., 1, :1], right.shape)])


def best_places(tallies: np.ndarray, shared: bool) -> np.ndarray:
    """Each label's best threshold, as a place in `GRID`, shaped (..., labels).

    With `shared`, all get the one with the best micro F1. Otherwise each maximises a blend of its own F1 and the macro
    F1, in which its own counts for less the fewer rows it has. A label with three rows would only fit their luck.
    """
    right, given, true = tallies
    if shared:
        f1 = 2 * right.sum(axis=-2, keepdims=True) / (given + true).sum(axis=-2, keepdims=True).clip(1)
    else:
        own = 2 * right / (given + true).clip(1)
        f1 = (true * own + _PRIOR_ROWS * own.mean(axis=-2, keepdims=True)) / (true + _PRIOR_ROWS)
    return np.broadcast_to((f1 - _NEAR_HALF).argmax(axis=-1), right.shape[:-1])


def tuned_thresholds(probabilities: np.ndarray, labels: np.ndarray, shared: bool) -> list[float]:
    table = np.bincount(grid_slots(probabilities, labels).ravel(), minlength=2 * labels.shape[1] * (len(GRID) + 1))
    return GRID[best_places(tallies_by_threshold(table), shared)].tolist()
