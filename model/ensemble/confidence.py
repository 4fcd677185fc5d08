"""Calibrates a model on dev, and chooses the probability below which it abstains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from model.data.labels import loose_key
from model.errors import InputError, suggest
from model.tasks.base import Task
from model.tasks.calibration import Calibratable, calibration_error
from model.tasks.predictions import Combined


@dataclass(frozen=True)
class Confidence:
    """How far a model's probabilities can be trusted on some labelled rows, and what its threshold does there."""

    calibration_error: float
    answered: float | None = None
    """For a model that can abstain, the share of rows with an answer."""
    precision: float | None = None
    """The share of those answers that are right."""
    out_of_scope_f1: float | None = None

    @classmethod
    def of(cls, task: Task, combined: Combined, labels: np.ndarray) -> "Confidence | None":
        """None for a task that has no probabilities."""
        if not isinstance(task, Calibratable):
            return None
        confidence, is_right = task.confidence(combined, labels)
        error = calibration_error(confidence, is_right)
        if (abstains := task.abstentions(combined)) is not None:
            return cls(error, float((~abstains).mean()), None if abstains.all() else float(is_right[~abstains].mean()))
        if (label := task.tuning.get("out_of_scope")) is None:
            return cls(error)
        given = combined.decisions == task.classes.index(label)
        true = labels == task.classes.index(label)
        return cls(error, out_of_scope_f1=float(2 * (given & true).sum() / max(given.sum() + true.sum(), 1)))

    def describe_threshold(self, place: str) -> str | None:
        """A sentence that opens with `place`, on what the model's threshold does. None if it has none."""
        if self.answered is not None:
            right = f", and {self.precision:.1%} of its answers are right" if self.precision is not None else ""
            return f"{place}, it answers {self.answered:.1%} of the rows{right}."
        if self.out_of_scope_f1 is not None:
            return f"{place}, the F1 of the out-of-scope class is {self.out_of_scope_f1:.3f}."
        return None


def for_precision(task: Task, dev: Combined, labels: np.ndarray, precision: float) -> Task:
    """A copy of the task that answers as many rows as it can while this share of its answers is right.

    One more answer is counted as wrong, so that a few lucky rows promise nothing.
    """
    order, cuts, thresholds = _cuts(dev.decided_probabilities)
    is_right = (dev.decisions == labels)[order]
    right = is_right.sum() - np.append(0, is_right.cumsum())[cuts]  # among the rows above each cut
    reached = right / (len(labels) - cuts + 1)
    if reached.max() < precision:
        raise InputError(
            f"No threshold gives {task.name} a precision of {precision:g} on its {len(labels):,} dev rows. The most "
            f"that they support is {np.floor(1000 * reached.max()) / 1000:g}."
        )
    return task.with_tuning({"least_confidence": thresholds[(reached >= precision).argmax()]})


def for_class(task: Task, dev: Combined, labels: np.ndarray, label: str, share: float | None = None) -> Task:
    """A copy of the task that also gives the class `label` to rows that it is unsure of, for that class's best F1.

    `share` is how much of the texts in use will be of that class. Left out, it is as in dev.
    """
    index = task.classes.index(label)
    if index not in labels:
        raise InputError(f"No dev row of {task.name} has the label {label!r}, so no threshold can be chosen for it.")
    if dev.probabilities is None:
        raise InputError(f"{task.name} has too many classes and dev rows for an out-of-scope class. Give its texts.")
    threshold = _best_for_f1(np.where(dev.decisions == index, -1e-9, dev.lead_over(index)), labels == index, share)
    return task.with_tuning({"least_confidence": threshold, "out_of_scope": label})


def for_texts(task: Task, dev: Combined, unrelated: Combined, share: float | None = None) -> Task:
    """A copy of the task that abstains where that best tells texts of no class from dev rows, by F1."""
    confidence = np.append(dev.decided_probabilities, unrelated.decided_probabilities)
    is_unrelated = np.arange(len(confidence)) >= len(dev.decisions)
    return task.with_tuning({"least_confidence": _best_for_f1(confidence, is_unrelated, share)})


def classes_called(label: str, tasks: Sequence[Task]) -> dict[str, str]:
    """By task, its spelling of a class that the user named. Tasks that lack it are left out, but one must have it."""
    found = {task.name: name for task in tasks for name in task.classes if loose_key(name) == loose_key(label)}
    found |= {task.name: label for task in tasks if label in task.classes}
    if not found:
        known = [name for task in tasks for name in task.classes[:50]]
        raise InputError(f"No task has the class {label!r}. {suggest(label, known)}")
    return found


def _cuts(confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """The rows from the least confident, each number of them that a threshold can set apart, and those thresholds."""
    order = np.argsort(confidence, kind="stable")
    values, cuts = np.unique(confidence[order].astype(float), return_index=True)
    between = np.append(0, (values[:-1] + values[1:]) / 2).clip(0, 1)
    return order, cuts, between.tolist()


def _best_for_f1(confidence: np.ndarray, is_out: np.ndarray, share: float | None) -> float:
    order, cuts, thresholds = _cuts(confidence)
    own_share = is_out.mean()
    caught = np.append(0, is_out[order].cumsum())[cuts]
    weight = 1 if share is None else (own_share / (1 - own_share)) / (share / (1 - share))  # of a row that is in scope
    f1 = 2 * caught / (caught + weight * (cuts - caught) + is_out.sum())
    return thresholds[int(f1.argmax())]
