"""From labels as they are spelled to class indices or values."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from model.data.tasks import Task
from model.errors import InputError, suggest

MAX_CLASSES = 10_000
UNSEEN_CLASS = -1
"""The index of a test label that training lacks."""
_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{0,2}|([+-]?\d+)\.0*")
_MARKED = re.compile(r"[+-]?\d+([.,]\d+)+")
_CURRENCIES = "$€£¥₹ \u00a0"
_TRUTHS = ({"false", "true"}, {"no", "yes"})  # each in alphabetical order


def _class_key(label: str) -> str:
    """`1` and `1.0` are one class, and so are `True` and `true`."""
    whole = _WHOLE_NUMBER.fullmatch(label)
    return (whole[1] or whole[2]) if whole else label.lower() if label.lower() in _TRUTHS[0] else label


def loose_key(label: str) -> str:
    """What is left of a label without its letter case, its spacing and its way of encoding accents."""
    return _class_key(" ".join(unicodedata.normalize("NFC", label).casefold().split()))


def respellings(labels: Iterable[str], listed: Collection[str]) -> dict[str, str]:
    """For each label that is another way to write a listed or an earlier one, that one.

    >>> respellings(["good", "Good", "A", "a"], listed=["A", "a"])
    {'Good': 'good'}
    """
    first: dict[str, str] = {}
    usual = {label: first.setdefault(loose_key(label), label) for label in [*listed, *labels]}
    return {
        label: other for label, other in usual.items() if label not in listed and _class_key(label) != _class_key(other)
    }


def as_number(label: str, decimal: str = ".") -> float:
    """NaN if it is none. The mark that is not `decimal` may only set thousands apart.

    >>> as_number("1,234.5"), as_number("1.234,5", ","), as_number("1,5")
    (1234.5, 1234.5, nan)
    """
    thousands = re.escape(",."[decimal == ","])
    try:
        plain = re.sub(rf"(?<=\d)(?<!^0){thousands}(?=\d{{3}}(?!\d))", "", label.strip(_CURRENCIES))
        return math.nan if re.search(thousands, plain) else float(plain.replace(",", "."))
    except ValueError:
        return math.nan


def decimal_mark(labels: Collection[str]) -> str | None:
    """None where `1,250` or `1.250` could be either.

    >>> [decimal_mark(labels) for labels in (["2,5"], ["1.250,00"], ["1,250.00"], ["1,250"], ["1.250", "990"])]
    [',', ',', '.', None, None]
    """
    numbers = [label.strip(_CURRENCIES) for label in labels]
    marks = [
        mark
        for mark in ".,"
        if all(math.isfinite(as_number(each, mark)) for each in numbers if _MARKED.fullmatch(each))
    ]
    if marks == [","]:
        return ","
    if len(marks) == 2 and any("," in each for each in numbers if _MARKED.fullmatch(each)):
        return None
    # No program writes 990 beside 1.250 if the dot is a decimal point.
    grouped = (
        len(marks) == 2
        and any(map(str.isdecimal, numbers))
        and any(re.fullmatch(r"[1-9]\d*\.\d\d0", each) for each in numbers)
    )
    return None if grouped else "."


def with_classes(task: Task, labels: np.ndarray, file: Path, column: str, listed: list[str] | None = None) -> Task:
    """The task with the classes of these labels, in the order of `listed` if that is given."""
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        spellings.setdefault(_class_key(label), label)
    if not 2 <= len(spellings) <= MAX_CLASSES:
        raise InputError(
            f"{file}: the column {column!r} has {len(spellings):,} different labels, and a classification task "
            f"takes 2 to {MAX_CLASSES:,}. Check `label` and `type`."
        )
    if listed:
        if sorted(map(_class_key, listed)) != sorted(spellings):
            found = ", ".join(sorted(spellings.values())[:20])
            raise InputError(f"{file}: `classes` of {task.name} must list each of the file's labels once: {found}.")
        classes = [spellings[_class_key(each)] for each in listed]
        return task.model_copy(update={"classes": classes, "ordered": True})
    numbers = {label: as_number(label.replace(",", ".")) for label in spellings.values()}
    numeric = all(map(math.isfinite, numbers.values()))
    classes = sorted(numbers, key=lambda label: (numbers[label] if numeric else 0, label.lower(), label))
    ordered = numeric or (len(classes) == 2 and {label.lower() for label in classes} in _TRUTHS)
    return task.model_copy(update={"classes": classes, "ordered": ordered})


def with_statistics(task: Task, labels: np.ndarray, place: str) -> Task:
    """The task with what a model must know of its parsed training labels."""
    if task.classifies:
        return task.model_copy(update={"class_counts": np.bincount(labels, minlength=len(task.classes)).tolist()})
    if not np.ptp(labels):
        raise InputError(f"{place}: every training label is {labels[0]:g}, so there is nothing to learn.")
    scale = {"mean": labels.mean(), "deviation": labels.std(), "low": labels.min(), "high": labels.max()}
    return task.model_copy(update={key: float(value) for key, value in scale.items()})


def class_indices(task: Task, labels: Iterable[str]) -> dict[str, int]:
    """The class of each of these labels that has one."""
    exact = {_class_key(label): index for index, label in enumerate(task.classes)}
    loose = {loose_key(label): index for index, label in enumerate(task.classes)}
    found = {label: exact.get(_class_key(label), loose.get(loose_key(label))) for label in labels}
    return {label: index for label, index in found.items() if index is not None}


def parse_labels(
    task: Task, labels: np.ndarray, rows: np.ndarray, file: Path, decimal: str | None = None
) -> np.ndarray:
    distinct = set(labels)
    if task.classifies:
        indices = class_indices(task, distinct)
        parsed = {label: indices.get(label, math.nan) for label in distinct}
        cause = "does not occur in the training file."
    elif decimal := decimal or decimal_mark(set(map(str, distinct))):
        parsed = {label: as_number(str(label), decimal) for label in distinct}
        cause = (
            f"is not a number such as 3{decimal}5. Correct it, list it in `skip_labels`, "
            "or make the task a classification."
        )
    else:
        parsed = {label: math.nan if _MARKED.fullmatch(label.strip(_CURRENCIES)) else 0 for label in distinct}
        cause = 'may have decimals or thousands. Set `decimal` to "," or ".".'
    values = np.array([parsed[label] for label in labels], dtype=np.float64)
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        label = labels[bad[0]]
        remedy = f" {suggest(label, task.classes[:50])}" if task.classifies else ""
        raise InputError(f"{file}, row {rows[bad[0]]}: the label {label[:80]!r} {cause}{remedy}")
    return values.astype(np.int64) if task.classifies else values
