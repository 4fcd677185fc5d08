"""The options for reading a file, and the `Source` that every format's reader returns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import Annotated

from pydantic import Field

from model.errors import InputError
from model.utils.settings import OneOf, Settings

ENCODINGS = ("utf-8", "cp1252", "utf-16", "latin-1", "cp1250", "cp1251", "shift_jis", "gb18030", "euc_kr")
MAX_CELL = 1_000_000  # characters


class ReadOptions(Settings):
    """How to read a file where the file itself leaves doubt."""

    header: bool = True
    """`false` if the first row is data. Columns are then given by position, from 1."""
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """The character between cells. Left out, it is detected."""
    quoting: bool | None = None
    """`false` reads `"` as plain text. `true` accepts quoted cells that look like several rows."""
    ragged: bool = False
    """Accepts rows with more or fewer cells than the first. Cells past the first row's count are ignored."""
    skip_rows: Annotated[int, Field(ge=0)] = 0
    """The number of lines above the header."""
    encoding: Annotated[str, OneOf(ENCODINGS)] = "utf-8"
    """The file's character encoding."""
    sheet: str | None = None
    """The sheet of an Excel file. Left out, it is the first."""


@dataclass(frozen=True)
class Source:
    """A table's column names and its rows, independent of the file format."""

    columns: list[str]
    rows: Callable[[], Iterable[Sequence[str]]]
    """Starts a pass over the rows. Each has a cell of text for every column."""


def is_blank(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


def grid_source(
    path: Path, grid: Callable[[], Iterable[list[str]]], options: ReadOptions, unnamed: str = "column"
) -> Source:
    """Make a `Source` from rows of equal length, taking the column names from the header if there is one.

    Each call of `grid` starts a new pass over the rows. A column with an empty header is named `unnamed` plus its
    index.
    """
    first = next(dropwhile(is_blank, grid()), None)
    if first is None:
        raise InputError(f"{path} is empty.")
    if not options.header:
        return Source([str(place) for place in range(1, len(first) + 1)], grid)

    def rows() -> Iterator[list[str]]:
        below = dropwhile(is_blank, grid())
        next(below)
        # Files that were joined end to end repeat their header.
        return (row for row in below if row != first) if len(first) > 1 else below

    return Source([name.strip() or f"{unnamed}{place}" for place, name in enumerate(first)], rows)
