"""The options for reading a file, and the `Source` that every format's reader returns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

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
