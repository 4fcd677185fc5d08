"""What CSV files and spreadsheets share: rows of cells, the first of which may name the columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import dropwhile
from pathlib import Path

from model.data.io.options import ReadOptions, Source
from model.errors import InputError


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
