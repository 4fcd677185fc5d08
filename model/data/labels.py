"""From labels as they are spelled to class indices or values."""

import math
import re
from pathlib import Path

import numpy as np

from model.data.tasks import Task, TaskSpec
from model.errors import InputError, suggest

MAX_CLASSES = 10_000
_WHOLE_NUMBER = re.compile(r"([+-]?\d+)\.0*")


def _class_key(label: str) -> str:
    """`1` and `1.0` are one class."""
    whole = _WHOLE_NUMBER.fullmatch(label)
    return whole[1] if whole else label


def _as_number(label: str) -> float:
    try:
        return float(label)
    except ValueError:
        return math.nan


def describe_task(name: str, spec: TaskSpec, labels: np.ndarray, rows: np.ndarray, file: Path) -> Task:
    """The task that has these training labels."""
    task = Task(name=name, type=spec.type, text=spec.text, extra=list(spec.extra))
    if not task.classifies:
        values = parse_labels(task, labels, rows, file)
        if not np.ptp(values):
            raise InputError(f"{file}: every {spec.label!r} is {values[0]:g}, so there is nothing to learn.")
        scale = {"mean": values.mean(), "deviation": values.std(), "low": values.min(), "high": values.max()}
        return task.model_copy(update={key: float(value) for key, value in scale.items()})
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        spellings.setdefault(_class_key(label), label)
    if not 2 <= len(spellings) <= MAX_CLASSES:
        raise InputError(
            f"{file}: the column {spec.label!r} has {len(spellings):,} different labels, and a classification task "
            f"takes 2 to {MAX_CLASSES:,}. Check `label` and `type`."
        )
    if spec.classes:
        if sorted(map(_class_key, spec.classes)) != sorted(spellings):
            found = ", ".join(sorted(spellings.values())[:20])
            raise InputError(f"{file}: `classes` of {name} must list each of the file's labels once: {found}.")
        return task.model_copy(
            update={"classes": [spellings[_class_key(each)] for each in spec.classes], "ordered": True}
        )
    numeric = all(math.isfinite(_as_number(label)) for label in spellings.values())
    return task.model_copy(
        update={"classes": sorted(spellings.values(), key=float if numeric else str), "ordered": numeric}
    )


def parse_labels(task: Task, labels: np.ndarray, rows: np.ndarray, file: Path) -> np.ndarray:
    if task.classifies:
        indices = {_class_key(label): index for index, label in enumerate(task.classes)}
        parsed = {label: indices.get(_class_key(label), math.nan) for label in set(labels)}
    else:
        parsed = {label: _as_number(label) for label in set(labels)}
    values = np.array([parsed[label] for label in labels], dtype=np.float64)
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        label = labels[bad[0]]
        cause = (
            f"does not occur in the training file. {suggest(label, task.classes[:50])}"
            if task.classifies
            else "is not a number such as 3.5. Correct it, or make the task a classification."
        )
        raise InputError(f"{file}, row {rows[bad[0]]}: the label {label[:80]!r} {cause}")
    return values.astype(np.int64) if task.classifies else values
