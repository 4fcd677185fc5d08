"""Reads label cells that hold lists, as annotation tools export them."""

import ast
import re
from collections.abc import Collection
from pathlib import Path

from model.errors import InputError

_LIST = re.compile(r"\[.*\]", re.DOTALL)
_SURE_LIST = re.compile(r"""\[(['"].*['"])?\]""", re.DOTALL)
_NUMBERS = re.compile(r"\[[-\d.\s]+\]")  # NumPy puts no commas between them
_ITEM = re.compile(r"""(?P<quoted>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|[^,\s][^,]*""")
_LABELS_SHOWN = 10


def holds_lists(cells: Collection[str]) -> bool:
    """Whether a label column holds lists. One bracketed label among plain ones, such as `[deleted]`, doesn't count."""
    return all(map(_LIST.fullmatch, cells)) or any(map(_SURE_LIST.fullmatch, cells))


def list_items(cell: str) -> list[str]:
    """The labels in a list as JSON, Python, NumPy or DuckDB writes it. Any other cell is one label.

    >>> [list_items(cell) for cell in ('["a, b", "c"]', "['a' 'b']", "[very good]", "[1 2]", "[]", "a")]
    [['a, b', 'c'], ['a', 'b'], ['very good'], ['1', '2'], [], ['a']]
    """
    if not _LIST.fullmatch(cell):
        return [cell]
    if _NUMBERS.fullmatch(cell):
        return cell[1:-1].split()
    found = (item for item in _ITEM.finditer(cell[1:-1]) if item[0] not in ("NULL", "null", "None"))
    items = (_unquoted(item[0]) if item["quoted"] else item[0] for item in found)
    return list(filter(None, map(str.strip, items)))


def single_labels(cells: Collection[str], file: Path, column: str) -> dict[str, str]:
    """Map each cell to the one label in its list, or to "" if it is empty. Several labels raise an `InputError`."""
    lists = {cell: list_items(cell) for cell in cells}
    if several := next((cell for cell, items in lists.items() if len(set(items)) > 1), None):
        labels = sorted({item for items in lists.values() for item in items})
        shown = ", ".join(label[:40] for label in labels[:_LABELS_SHOWN]) + ", ..." * (len(labels) > _LABELS_SHOWN)
        raise InputError(
            f"{file}: the column {column!r} is multi-label, with {len(labels):,} labels ({shown}): a row may have "
            f"several, as in {several[:80]}. A task takes one label a row. Give each label a column of 0 and 1, and "
            "make a task of each, as `init` does with `--label COLUMN COLUMN ...`. The tasks share one model."
        )
    return {cell: items[0] if items else "" for cell, items in lists.items()}


def _unquoted(item: str) -> str:
    try:
        return str(ast.literal_eval(item.replace("\\/", "/")))  # JSON may escape a slash, and Python never does
    except (SyntaxError, ValueError):
        return item[1:-1]
