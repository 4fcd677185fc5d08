"""Fits a task's probabilities to its dev rows.

Calibration rescales them to match how often the answer is right (Platt, 1999; Guo et al., 2017). A multi-label task
also gets thresholds: the probability from which each label is given.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from model.tasks.base import Task
from model.tasks.predictions import Combined

_SMALLEST = 1e-30
_BINS = 15
_FOLDS = 5
_MOST_LOG_FACTOR = 2.5
_PRIOR_ROWS = 1.0
"""Holds a fit near "no change". Without it, a small dev set with no mistake would make every answer certain."""
GRID = np.round(1 / (1 + np.exp(-np.linspace(-5, 3, 41))), 4)
"""The thresholds that are tried: 0.007 to 0.95, evenly spaced in log-odds."""
_MACRO_F1_ROWS = 10
_NEAR_HALF = 1e-9 * np.abs(GRID - 0.5)  # settles ties


class Calibratable(Task):
    """The capability of a task whose answers have probabilities."""

    @abstractmethod
    def fit_calibration(self, member_outputs: Sequence[np.ndarray], labels: np.ndarray, method: str) -> Self:
        """A copy with the calibration under which these labels are likeliest, whether or not it holds on others."""

    @abstractmethod
    def confidence(self, combined: Combined, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each answer's probability, and whether it is right."""

    @property
    def tuning(self) -> dict[str, Any]:
        return self.model_dump(include={"temperature"})


def calibrated(task: Task, member_outputs: Sequence[np.ndarray], labels: np.ndarray, method: str = "mean") -> Task:
    """A copy of the task whose `combine` gives probabilities that fit these dev rows. It decides as before.

    The task stays as it is unless the fit helps, both on these rows and in cross-validation over them.
    """
    if not isinstance(task, Calibratable) or len(labels) < _FOLDS:
        return task

    def confidence_on(rows: np.ndarray, fitted: Calibratable) -> tuple[np.ndarray, np.ndarray]:
        return fitted.confidence(fitted.combine([outputs[rows] for outputs in member_outputs], method), labels[rows])

    every_row = np.arange(len(labels))
    by_fold = []
    for fold in range(_FOLDS):
        in_fold = every_row % _FOLDS == fold
        fitted = task.fit_calibration([outputs[~in_fold] for outputs in member_outputs], labels[~in_fold], method)
        by_fold.append(confidence_on(in_fold, fitted))
    confidence, is_right = np.hstack(by_fold)  # (2, answers)
    uncalibrated = task.confidence(task.combine(member_outputs, method), labels)
    if not _is_better_calibrated((confidence, is_right), uncalibrated):
        return task
    fitted = task.fit_calibration(member_outputs, labels, method)
    return fitted if _is_better_calibrated(confidence_on(every_row, fitted), uncalibrated) else task


def tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    """Divide the logits of rows that sum to 1. No row's order of classes changes.

    >>> tempered(np.array([[0.8, 0.2]]), 2.0).round(3).tolist()
    [[0.667, 0.333]]
    """
    if temperature == 1 or not probabilities.size:
        return probabilities
    powers = (probabilities / probabilities.max(axis=1, keepdims=True)) ** (1 / temperature)
    return powers / powers.sum(axis=1, keepdims=True)


def fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The temperature under which the labels are likeliest."""
    from scipy.optimize import minimize_scalar  # predicting needs no SciPy

    def loss(log_temperature: float) -> float:
        of_labels = tempered(probabilities, float(np.exp(log_temperature)))[np.arange(len(labels)), labels]
        return -np.log(of_labels.clip(_SMALLEST)).sum(dtype=float) + _PRIOR_ROWS * log_temperature**2

    found = minimize_scalar(loss, bounds=(-_MOST_LOG_FACTOR, _MOST_LOG_FACTOR), options={"xatol": 1e-3})
    return round(float(np.exp(found.x)), 3)


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    inside = probabilities.clip(1e-7, 1 - 1e-7)
    return np.log(inside) - np.log1p(-inside)


def platt_scaled(probabilities: np.ndarray, temperature: float, shift: float) -> np.ndarray:
    """Divide and shift the log-odds of independent labels."""
    if (temperature, shift) == (1, 0):
        return probabilities
    return (1 + np.tanh((log_odds(probabilities) / temperature + shift) / 2)) / 2


def fit_platt(probabilities: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The temperature and the shift under which the labels are likeliest. All labels share them."""
    from scipy.optimize import minimize

    odds = log_odds(probabilities.astype(float))
    signs = np.where(labels, -1, 1)

    def loss(point: np.ndarray) -> float:
        total = np.logaddexp(0, signs * (odds / np.exp(point[0]) + point[1])).sum()
        return float(total + _PRIOR_ROWS * point @ point) / len(labels)

    log_temperature, shift = minimize(loss, np.zeros(2), bounds=[(-_MOST_LOG_FACTOR, _MOST_LOG_FACTOR), (-9, 9)]).x
    return round(float(np.exp(log_temperature)), 3), round(float(shift), 3)


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, in 15 bins of equal width.

    >>> round(calibration_error(np.array([0.9, 0.9, 0.5, 0.5]), np.array([True, False, True, False])), 3)
    0.2
    """
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(confidence))


def _is_better_calibrated(new: tuple[np.ndarray, np.ndarray], old: tuple[np.ndarray, np.ndarray]) -> bool:
    """Whether `new` has both the lower calibration error and the lower Brier score.

    Each is the answers' probabilities, and whether they are right. On few rows the calibration error alone often falls
    by luck, as answers change bins.
    """
    new_brier, old_brier = (np.square(confidence - is_right).mean() for confidence, is_right in (new, old))
    return bool(new_brier < old_brier and calibration_error(*new) < calibration_error(*old))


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
        f1 = (true * own + _MACRO_F1_ROWS * own.mean(axis=-2, keepdims=True)) / (true + _MACRO_F1_ROWS)
    return np.broadcast_to((f1 - _NEAR_HALF).argmax(axis=-1), right.shape[:-1])


def tuned_thresholds(probabilities: np.ndarray, labels: np.ndarray, shared: bool) -> list[float]:
    table = np.bincount(grid_slots(probabilities, labels).ravel(), minlength=2 * labels.shape[1] * (len(GRID) + 1))
    return GRID[best_places(tallies_by_threshold(table), shared)].tolist()
