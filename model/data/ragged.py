"""Arrays whose rows differ in length, such as a tag for each word. NumPy holds them as object arrays of arrays."""

from collections.abc import Iterable

import numpy as np


def ragged(rows: Iterable[object]) -> np.ndarray:
    """An array with one entry per row, even if the rows happen to have the same length."""
    return np.fromiter(rows, dtype=object)


def sizes(rows: np.ndarray) -> np.ndarray:
    return np.fromiter(map(len, rows), dtype=np.int64)


def flat(rows: np.ndarray) -> np.ndarray:
    """The rows of a ragged array, end to end. Any other array is returned as it is."""
    return np.concatenate(rows) if rows.dtype == object and len(rows) else rows


def cut(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The inverse of `flat`.

    >>> [row.tolist() for row in cut(np.arange(3), np.array([1, 2]))]
    [[0], [1, 2]]
    """
    ends = lengths.cumsum().tolist()
    return ragged(values[start:end] for start, end in zip([0, *ends], ends, strict=False))
