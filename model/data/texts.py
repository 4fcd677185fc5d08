"""From a row's text cells to the one or two texts that an encoder reads."""

from collections.abc import Sequence

BETWEEN_COLUMNS = " | "


def folded(cells: Sequence[str]) -> tuple[str, ...]:
    """The first cell, and then all the others as a second text. An empty cell keeps its place.

    >>> folded(["title", "", "body", "tags"]), folded(["title", "", ""])
    (('title', ' | body | tags'), ('title', ''))
    """
    first, *others = cells
    return (first, BETWEEN_COLUMNS.join(others) if any(others) else "") if others else (first,)
