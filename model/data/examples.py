"""Labelled examples held in memory, with their row numbers for error messages."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from model.errors import InputError


@dataclass(frozen=True)
class Examples:
    """Rows of one or two texts, each with a label."""

    texts: list[tuple[str, ...]]
    labels: np.ndarray
    """Class indices, or values in the user's units. Before `Task.parse_labels`, they are as the file spells them."""
    rows: np.ndarray
    """Each example's row in its file. The first row under the header is 1."""

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, indices: np.ndarray) -> "Examples":
        return Examples([self.texts[index] for index in indices], self.labels[indices], self.rows[indices])

    def relabelled(self, parsed: Mapping[Any, float], file: Path, problem: Callable[[str], str]) -> "Examples":
        """A copy with each label replaced by its number in `parsed`.

        The first label with no finite number raises an `InputError`, whose message ends with `problem(label)`.
        """
        values = np.array([parsed.get(label, np.nan) for label in self.labels], dtype=np.float64)
        if len(bad := np.flatnonzero(~np.isfinite(values))):
            label = self.labels[bad[0]]
            raise InputError(f"{file}, row {self.rows[bad[0]]}: the label {label[:80]!r} {problem(label)}")
        return replace(self, labels=values)

    def respelled(self, spellings: Mapping[str, str]) -> "Examples":
        """The examples with each label that is a key of `spellings` replaced by its value."""
        if not spellings:
            return self
        return replace(self, labels=np.array([spellings.get(label, label) for label in self.labels], dtype=object))

    def sample(self, count: int) -> "Examples":
        """At most `count` rows, drawn at random with a fixed seed, in their original order."""
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self))[:count]))

    def at_most(self, count: int) -> "Examples":
        """At most `count` rows, taken at even intervals so that sorted files keep every class."""
        return self if len(self) <= count else self.take(np.arange(count) * len(self) // count)

    def digest(self) -> str:
        """The row count and a hash of the texts and labels, for detecting that the data has changed."""
        content = hashlib.sha256("\0".join(map("\0".join, self.texts)).encode())
        content.update(self.labels.tobytes())
        return f"{len(self)} rows, sha256 {content.hexdigest()[:12]}"


def joined(parts: Sequence[Examples]) -> Examples:
    texts = [texts for part in parts for texts in part.texts]
    return Examples(
        texts, np.concatenate([part.labels for part in parts]), np.concatenate([part.rows for part in parts])
    )


def list_rows(rows: Sequence[int]) -> str:
    """Format row numbers for a message, showing at most five.

    >>> list_rows([4]), list_rows(range(1, 9))
    ('row 4', 'rows 1, 2, 3, 4, 5 and 3 more')
    """
    more = f" and {len(rows) - 5:,} more" if len(rows) > 5 else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:5]))}{more}"
