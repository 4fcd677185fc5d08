"""Labelled texts."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from model.data.files import TaskFiles
from model.data.labels import parse_labels
from model.data.tasks import Task


@dataclass(frozen=True)
class Examples:
    texts: list[tuple[str, ...]]
    labels: np.ndarray
    """Class indices, or values in the user's units. Before `parsed`, they are as the file spells them."""
    rows: np.ndarray
    """Each example's row in its file. The first row under the header is 1."""

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, indices: np.ndarray) -> "Examples":
        return Examples([self.texts[index] for index in indices], self.labels[indices], self.rows[indices])

    def parsed(self, task: Task, file: Path, decimal: str | None = None) -> "Examples":
        return replace(self, labels=parse_labels(task, self.labels, self.rows, file, decimal))

    def respelled(self, spellings: Mapping[str, str]) -> "Examples":
        if not spellings:
            return self
        return replace(self, labels=np.array([spellings.get(label, label) for label in self.labels], dtype=object))

    def at_most(self, count: int) -> "Examples":
        """Evenly spaced."""
        return self if len(self) <= count else self.take(np.arange(count) * len(self) // count)

    def digest(self) -> str:
        content = hashlib.sha256("\0".join(map("\0".join, self.texts)).encode())
        content.update(self.labels.tobytes())
        return f"{len(self)} rows, sha256 {content.hexdigest()[:12]}"


def joined(parts: Sequence[Examples]) -> Examples:
    texts = [texts for part in parts for texts in part.texts]
    return Examples(
        texts, np.concatenate([part.labels for part in parts]), np.concatenate([part.rows for part in parts])
    )


@dataclass(frozen=True)
class TaskData:
    task: Task
    train: Examples
    dev: Examples
    files: TaskFiles
    notes: list[str] = field(default_factory=list)
    """What was skipped or held out, for the user to read."""
    extra: Examples | None = None
    """The rows of the task's extra sources, if they were read."""
    test: Examples | None = None
    """The test rows, if they have labels. A label that training lacks is `UNSEEN_CLASS`."""
    warnings: list[str] = field(default_factory=list)
    """What was probably not meant, each with what to do about it."""


def list_rows(rows: Sequence[int]) -> str:
    """
    >>> list_rows([4]), list_rows(range(1, 9))
    ('row 4', 'rows 1, 2, 3, 4, 5 and 3 more')
    """
    more = f" and {len(rows) - 5:,} more" if len(rows) > 5 else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:5]))}{more}"
