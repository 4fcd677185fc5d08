"""Reads cells that hold several labels: as a list, or with a separator between them."""

import ast
import re
from collections.abc import Collection
from pathlib import Path

from model.errors import InputError

_LIST = re.compile(r"\[.*\]", re.DOTALL)
_SURE_LIST = re.compile(r"""\[(['"].*['"])?\]""", re.DOTALL)
_OTHER_LIST = re.compile(r"""\{"choices": ?\[(.*)\]\}|\{([^:]*)\}|\((['"].*|[\d, ]*,[\d ]*)?\)|set\(\)""")
_NUMBERS = re.compile(r"\[[-\d.\s]+\]")  # NumPy puts no commas between them
_ITEM = re.compile(r"""(?P<quoted>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|[^,\s][^,]*""")
_LABELS_SHOWN = 10
SEPARATORS = (";", "|", ",")


def holds_lists(cells: Collection[str]) -> bool:
    """Whether a label column holds lists. One bracketed label among plain ones, such as `[deleted]`, doesn't count."""
    return all(map(_LIST.fullmatch, cells)) or any(map(_SURE_LIST.fullmatch, cells))


def list_items(cell: str, keep_blank: bool = False) -> list[str]:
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
    return list(items) if keep_blank else list(filter(None, map(str.strip, items)))


def in_square_brackets(cell: str) -> str:
    """A set, a tuple, a PostgreSQL array or Label Studio's `choices`, as a list. Any other cell is unchanged.

    >>> [in_square_brackets(cell) for cell in ('{"choices": ["a"]}', "('a',)", "{a,b}", "set()", "(other)")]
    ['["a"]', "['a',]", '[a,b]', '[]', '(other)']
    """
    found = _OTHER_LIST.fullmatch(cell)
    return f"[{''.join(filter(None, found.groups()))}]" if found else cell


def separators_in(cells: Collection[str]) -> list[str]:
    """The separators that occur outside lists. Beside another, a comma is taken to be part of a label."""
    plain = [cell for cell in cells if not _LIST.fullmatch(in_square_brackets(cell))]
    found = [sign for sign in SEPARATORS if any(sign in cell for cell in plain)]
    return [sign for sign in found if sign != ","] or found


def label_set(cell: str, separator: str) -> list[str]:
    """The labels in a cell, each once.

    >>> label_set("joy; pride;joy", ";"), label_set('["a;b"]', ";"), label_set("", ";")
    (['joy', 'pride'], ['a;b'], [])
    """
    cell = in_square_brackets(cell)
    items = list_items(cell) if _LIST.fullmatch(cell) else filter(None, map(str.strip, cell.split(separator)))
    return list(dict.fromkeys(items))


def single_labels(cells: Collection[str], file: Path, column: str) -> dict[str, str]:
    """Map each cell to the one label in its list, or to "" if it is empty. Several labels raise an `InputError`."""
    lists = {cell: list_items(cell) for cell in cells}
    if several := next((cell for cell, items in lists.items() if len(set(items)) > 1), None):
        labels = sorted({item for items in lists.values() for item in items})
        shown = ", ".join(label[:40] for label in labels[:_LABELS_SHOWN]) + ", ..." * (len(labels) > _LABELS_SHOWN)
        raise InputError(
            f"{file}: the column {column!r} is multi-label, with {len(labels):,} labels ({shown}): a row may have "
            f"several, as in {several[:80]}. Give the task `type: multilabel`."
        )
    return {cell: items[0] if items else "" for cell, items in lists.items()}


def _unquoted(item: str) -> str:
    try:
        return str(ast.literal_eval(item.replace("\\/", "/")))  # JSON may escape a slash, and Python never does
    except (SyntaxError, ValueError):
        return item[1:-1]
