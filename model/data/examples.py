"""Labelled examples held in memory, with their row numbers for error messages, and when two count as the same."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

from model.data.ragged import flat
from model.errors import InputError
from model.wording import plural

BETWEEN_COLUMNS = " | "
RowHashes = dict[str, np.ndarray]
"""The `text_hashes` of the rows that a model has seen, under `train/TASK` and `dev/TASK`."""


@dataclass(frozen=True)
class Examples:
    """Rows of one or two texts, each with a label."""

    texts: list[tuple[str, ...]]
    labels: np.ndarray
    """An entry per row, in the form that its task describes. Before `Task.parse_labels`, each is a text."""
    rows: np.ndarray
    """Each example's row in its file. The first row under the header is 1."""
    weights: np.ndarray | None = None
    """Each row's sample weight, if the task has a column of them."""
    folds: np.ndarray | None = None
    """For the dev rows of a cross-validation, the fold that holds each out, from 0."""
    side: list[tuple[str, ...]] | None = None
    """Each row's cells of the task's side columns, if it has any."""
    side_folds: np.ndarray | None = None
    """With `side`, the fold whose trees never see the row. Copies of a text, and the rows of a `group`, share one."""

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def inputs(self) -> list[tuple[str, ...]]:
        """What a model reads of each row: its texts, and then any side cells."""
        return [texts + cells for texts, cells in zip(self.texts, self.side, strict=True)] if self.side else self.texts

    def take(self, indices: np.ndarray) -> "Examples":
        weights = None if self.weights is None else self.weights[indices]
        folds = None if self.folds is None else self.folds[indices]
        texts = [self.texts[index] for index in indices]
        side = None if self.side is None else [self.side[index] for index in indices]
        side_folds = None if self.side_folds is None else self.side_folds[indices]
        return Examples(texts, self.labels[indices], self.rows[indices], weights, folds, side, side_folds)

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
        """At most `count` rows, drawn at random with a fixed seed, in their original order.

        Rows with weights are drawn as often as those say, so some may occur twice.
        """
        return self.take(np.sort(epoch_order(len(self), self.weights, np.random.default_rng(0))[:count]))

    def at_most(self, count: int) -> "Examples":
        """At most `count` rows, taken at even intervals so that sorted files keep every class."""
        return self if len(self) <= count else self.take(evenly_spaced(count, len(self)))

    def digest(self) -> str:
        """The row count and a hash of the texts and labels, for detecting that the data has changed."""
        content = hashlib.sha256("\0".join(map("\0".join, self.inputs)).encode())
        content.update(flat(self.labels).tobytes())
        for column in (self.weights, self.folds):
            if column is not None:
                content.update(column.tobytes())
        return f"{len(self)} rows, sha256 {content.hexdigest()[:12]}"


def joined(parts: Sequence[Examples]) -> Examples:
    """The parts' rows in turn. If some parts have weights, the rows of the others get the mean of those."""
    texts = [texts for part in parts for texts in part.texts]
    labels = np.concatenate([part.labels for part in parts])
    rows = np.concatenate([part.rows for part in parts])
    side = [cells for part in parts for cells in part.side or ()] or None
    folds = [part.side_folds for part in parts if part.side_folds is not None]
    examples = Examples(texts, labels, rows, side=side, side_folds=np.concatenate(folds) if folds else None)
    if not (given := [part.weights for part in parts if part.weights is not None]):
        return examples
    usual = np.concatenate(given).mean()
    weights = [np.full(len(part), usual) if part.weights is None else part.weights for part in parts]
    return replace(examples, weights=np.concatenate(weights))


def evenly_spaced(count: int, rows: int) -> np.ndarray:
    """The indices of at most `count` of `rows` rows, at even intervals."""
    count = min(count, rows)
    return np.arange(count) * rows // max(count, 1)


def epoch_order(rows: int, weights: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
    """The rows of one epoch, shuffled. With `weights`, each occurs in proportion to its own, rounded up or down."""
    if weights is None:
        return random.permutation(rows)
    ends = weights.cumsum()  # systematic resampling (Kitagawa, 1996)
    return random.permutation(ends.searchsorted((np.arange(rows) + random.random()) * ends[-1] / rows, "right"))


def list_rows(rows: Sequence[int]) -> str:
    """Format row numbers for a message, showing at most five.

    >>> list_rows([4]), list_rows(range(1, 9))
    ('row 4', 'rows 1, 2, 3, 4, 5 and 3 more')
    """
    more = f" and {len(rows) - 5:,} more" if len(rows) > 5 else ""
    return f"{plural('row', len(rows))} {', '.join(map(str, rows[:5]))}{more}"


def folded(cells: Sequence[str]) -> tuple[str, ...]:
    """The first cell, and then all the others as a second text. An empty cell keeps its place.

    >>> folded(["title", "", "body", "tags"]), folded(["title", "", ""])
    (('title', ' | body | tags'), ('title', ''))
    """
    first, *others = cells
    if not others:
        return (first,)
    return first, BETWEEN_COLUMNS.join(others) if any(others) else ""


class _Kept(dict[int, int | None]):
    """A translation table that keeps letters, digits, marks and emoji, filled in as characters are met."""

    def __missing__(self, code: int) -> int | None:
        category = unicodedata.category(chr(code))
        self[code] = code if category[0] in "LNM" or category == "So" else None
        return self[code]


_KEPT = _Kept()
_ASCII_DROPPED = bytes(code for code in range(128) if _KEPT[code] is None)


def _key(text: str) -> str:
    if text.isascii():  # the same result, several times as fast
        return text.encode().translate(None, _ASCII_DROPPED).lower().decode() or text
    return text.casefold().translate(_KEPT) or text


def text_keys(examples: Iterable[tuple[str, ...]]) -> list[str]:
    """A key per example that ignores letter case, spaces, punctuation and the order of a pair.

    >>> text_keys([("A cat.", "It's 2"), ("it\N{RIGHT SINGLE QUOTATION MARK}s 2", "a  CAT")])
    ['acat|its2', 'acat|its2']
    """
    return ["|".join(sorted(map(_key, texts))) for texts in examples]


def text_hashes(examples: Iterable[tuple[str, ...]]) -> np.ndarray:
    """A 64-bit hash of each example's key. Searches store these, so neither the key nor the hash may change."""
    digests = (blake2b(key.encode(errors="replace"), digest_size=8).digest() for key in text_keys(examples))
    return np.frombuffer(b"".join(digests), "<i8")


def hashes_of(seen: RowHashes, split: str) -> np.ndarray:
    """The hashes of every task's rows of one split."""
    return np.concatenate([np.empty(0, np.int64), *(seen[key] for key in seen if key.startswith(f"{split}/"))])
