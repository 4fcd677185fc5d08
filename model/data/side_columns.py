"""The numbers and categories that a model reads beside the text.

Boosted trees turn a row's cells into *offsets*, which are added to the scores of every member. So a network learns only
what the columns leave unexplained, and a column of noise, for which no tree is kept, changes nothing.
"""

import base64
import math
import numbers
import re
import zlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from model.data.label_marks import MARKS
from model.data.labels import as_number, loose_key, plain_number
from model.errors import InputError
from model.utils.settings import Settings

FOLDS = 4
MOST_DEPTH = 6
NODE = np.dtype(
    [
        ("fold", "i1"),  # for a root, the fold that its tree has not seen; -1 for any other node
        ("output", "<i2"),
        ("feature", "<i2"),
        ("threshold", "<f8"),
        ("missing_goes_left", "?"),
        ("left", "<i4"),  # a leaf is its own child
        ("right", "<i4"),
        ("value", "<f4"),
    ]
)
_VISITS_AT_ONCE = 1_000_000


def category_code(cell: str) -> int:
    """A model keeps this hash, and not the category's name. Every mark for "missing" is one category."""
    key = loose_key(cell)
    return zlib.crc32(("" if key in MARKS else key).encode(errors="replace"))


class SideColumn(Settings):
    name: str
    categories: list[int] | None = None
    """The `category_code` of each category that it knows. None for a column of numbers."""
    decimal: str = "."
    has_thousands: bool = False
    """Whether its training cells had the other mark, between thousands."""
    usual: str = "(a new category)"
    """What an explanation compares a cell with. For numbers, it is the median."""

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)

    def features(self, cells: Sequence[str]) -> np.ndarray:
        """Shaped (rows, width): the number or NaN, or a 1 for the category if it is a known one."""
        read = self._number if self.categories is None else category_code
        known = {cell: read(cell) for cell in dict.fromkeys(cells)}
        values = np.array([known[cell] for cell in cells], dtype=float)[:, None]
        return values if self.categories is None else (values == self.categories).astype(float)

    def as_written(self, value: object) -> object:
        """A program's number with the decimal mark of the training file. Any other value is left as it is."""
        is_fraction = isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral)
        return str(value).replace(".", self.decimal) if is_fraction else value

    def _number(self, cell: str) -> float:
        if loose_key(cell) in MARKS or not any(map(str.isdecimal, cell)):
            return math.nan
        plain = plain_number(cell)
        other = "." if self.decimal == "," else ","
        values = [value for mark in (self.decimal, other) if math.isfinite(value := as_number(plain, mark))]
        if values and (self.has_thousands or not re.fullmatch(rf"-?[1-9]\d{{0,2}}[{other}]\d{{3}}", plain)):
            return values[0]
        problem = "may have decimals or thousands" if values else "is not a number"
        raise InputError(
            f"The column {self.name!r} has {cell[:40]!r}, which {problem}. Write it as in 1250{self.decimal}5."
        )


def features_of(columns: Sequence[SideColumn], rows: Sequence[Sequence[str]]) -> np.ndarray:
    return np.hstack([column.features([row[place] for row in rows]) for place, column in enumerate(columns)])


class SideColumns(Settings):
    """A task's columns, with a set of trees for each fold of its training rows."""

    columns: list[SideColumn]
    outputs: int
    trees: str = ""
    """An array of `NODE`, in Base64."""

    @property
    def _nodes(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.trees), NODE)

    @model_validator(mode="after")
    def _check_trees(self) -> Self:
        nodes = self._nodes
        width = sum(column.width for column in self.columns)
        limits = {"left": len(nodes), "right": len(nodes), "feature": width, "output": self.outputs}
        if any((nodes[field] < 0).any() or (nodes[field] >= limit).any() for field, limit in limits.items()):
            raise ValueError("the trees of the side columns don't fit them")
        return self

    def check_cells(self, rows: Sequence[Sequence[str]], place: str) -> None:
        """Raise `InputError` if a column of numbers has a cell that can't be read."""
        try:
            for index, column in enumerate(self.columns):
                if column.categories is None:
                    column.features(list({row[index] for row in rows}))
        except InputError as error:
            raise InputError(f"{place}: {error}") from error

    def export_entry(self) -> dict[str, Any]:
        """What an ONNX export's runner needs to give `offsets`."""
        return self.model_dump() | {"node": NODE.descr, "depth": MOST_DEPTH, "folds": FOLDS, "marks": sorted(MARKS)}

    def as_values(self, cells: Sequence[str]) -> list[str | float]:
        """A row's cells, with those of a column of numbers read."""
        pairs = zip(self.columns, cells, strict=True)
        return [cell if column.categories else column.features([cell]).item() for column, cell in pairs]

    def offsets(self, rows: Sequence[Sequence[str]], folds: np.ndarray | None = None) -> np.ndarray:
        """Shaped (rows, outputs): the mean over all folds' trees, or with `folds`, each row's own fold's."""
        nodes = self._nodes
        if folds is None:
            return self._sums(nodes, np.flatnonzero(nodes["fold"] >= 0), rows) / FOLDS
        found = np.zeros((len(rows), self.outputs), np.float32)
        for fold in range(FOLDS):
            own = np.flatnonzero(folds == fold)
            found[own] = self._sums(nodes, np.flatnonzero(nodes["fold"] == fold), [rows[row] for row in own.tolist()])
        return found

    def _sums(self, nodes: np.ndarray, roots: np.ndarray, rows: Sequence[Sequence[str]]) -> np.ndarray:
        to_outputs = (nodes["output"][roots, None] == np.arange(self.outputs)).astype(np.float32)  # (trees, outputs)
        found = np.zeros((len(rows), self.outputs), np.float32)
        step = max(_VISITS_AT_ONCE // (len(roots) + sum(column.width for column in self.columns)), 1)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            found[part] = _leaf_values(nodes, roots, features_of(self.columns, rows[part])) @ to_outputs
        return found


def _leaf_values(nodes: np.ndarray, roots: np.ndarray, features: np.ndarray) -> np.ndarray:
    places = np.broadcast_to(roots, (len(features), len(roots)))
    for _ in range(MOST_DEPTH):
        values = np.take_along_axis(features, nodes["feature"][places], axis=1)
        goes_left = np.where(np.isnan(values), nodes["missing_goes_left"][places], values <= nodes["threshold"][places])
        places = np.where(goes_left, nodes["left"][places], nodes["right"][places])
    return nodes["value"][places]
