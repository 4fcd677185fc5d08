"""Scores: accuracy for classes and Pearson's r for values."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from model.data.tasks import Task

Scores = dict[str, float]
"""Each task's score by name, with `mean` and `mean_rescaled`."""


def decisions(task: Task, predictions: np.ndarray) -> np.ndarray:
    return predictions.argmax(axis=1) if task.classifies else predictions


def score(task: Task, decided: np.ndarray, labels: np.ndarray) -> float:
    """NaN where the score is undefined: one value for every row has no correlation."""
    if task.classifies:
        return float((decided == labels).mean())
    return float(np.corrcoef(decided, labels)[0, 1]) if np.ptp(decided) > 0 else math.nan


def baseline(task: Task, train_labels: np.ndarray, dev_labels: np.ndarray) -> float:
    """The dev score of a model that ignores the text: always the commonest training class, or no correlation."""
    return float((dev_labels == np.bincount(train_labels).argmax()).mean()) if task.classifies else 0.0


def with_means(tasks: Sequence[Task], scores: Mapping[str, float]) -> Scores:
    """Add the plain mean, and the mean with each correlation r first mapped to (r + 1) / 2."""
    rescaled = [scores[task.name] if task.classifies else (scores[task.name] + 1) / 2 for task in tasks]
    return {**scores, "mean": sum(scores.values()) / len(tasks), "mean_rescaled": sum(rescaled) / len(tasks)}


def defect(tasks: Sequence[Task], predictions: Mapping[str, np.ndarray]) -> str | None:
    """Why a model with these predictions must not be chosen, if it must not."""
    for task in tasks:
        if not np.isfinite(predictions[task.name]).all():
            return f"its predictions for {task.name} are NaN"
    constant = [task for task in tasks if np.ptp(decisions(task, predictions[task.name])) == 0]
    # One class for every row still has an accuracy, so it counts unless the model does nothing else.
    if len(constant) == len(tasks) or any(not task.classifies for task in constant):
        return f"it predicts one value for every row of {' and '.join(task.name for task in constant)}"
    return None
