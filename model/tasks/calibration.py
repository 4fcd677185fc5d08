"""Rescales probabilities so that they match how often the answer is right (Platt, 1999; Guo et al., 2017)."""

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
