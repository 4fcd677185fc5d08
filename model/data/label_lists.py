"""Reads cells that hold several labels: as a list, or with a separator between them."""

import ast
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from model.data.labels import as_number, as_numbers
from model.errors import InputError

_LIST = re.compile(r"\[.*\]", re.DOTALL)
_SURE_LIST = re.compile(r"""\[(['"].*['"])?\]""", re.DOTALL)
_OTHER_LIST = re.compile(r"""\{"choices": ?\[(.*)\]\}|\{([^:]*)\}|\((['"].*|[\d, ]*,[\d ]*)?\)|set\(\)""")
_NUMBERS = re.compile(r"\[[-\d.\s]+\]")  # NumPy puts no commas between them
_VECTOR = re.compile(r"\[\s*[-\d.e]+([,\s]+[-\d.e]+)+\s*\]|[01]( [01])+|[01](, ?[01]){2,}")
_ITEM = re.compile(r"""(?P<quoted>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|[^,\s][^,]*""")
_LABELS_SHOWN = 10
_BETWEEN_WORDS = re.compile(r"(?<=[^\W_])[\W_]+(?=[^\W_])")
_SIGNS_TRIED = 5
_MANY_COMBINATIONS = 1.5  # different cells for each part
_LONGEST_PART = 40
_IN_ONE_NAME = {" ", "-", "_", ">", "->", "=>", "\N{RIGHTWARDS ARROW}"}
SEPARATORS = (";", "|", ",")


def holds_lists(cells: Collection[str]) -> bool:
    """Whether a label column holds lists. One bracketed label among plain ones, such as `[deleted]`, doesn't count."""
    return all(map(_LIST.fullmatch, cells)) or any(map(_SURE_LIST.fullmatch, cells))


def holds_vectors(cells: Collection[str]) -> bool:
    """Whether the cells have a number for each class, as one-hot labels and probabilities do.

    >>> holds_vectors(["[0, 1]", "[1, 0]"]), holds_vectors(["[0.2 0.8]"]), holds_vectors(["[0, 1]", "[1, 2]"])
    (True, True, False)
    """
    if not all(map(_VECTOR.fullmatch, cells)):
        return False
    rows = [cell.strip("[]").replace(",", " ").split() for cell in cells]
    return len(set(map(len, rows))) == 1 and all(0 <= as_number(item) <= 1 for row in rows for item in row)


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


def separators_in(cells: Collection[str], any_sign: bool = True) -> list[str]:
    """The separators that occur outside lists. Beside another, a comma is taken to be part of a label.

    With `any_sign`, one that is not in `SEPARATORS` counts too, if the cells are free combinations of what it divides.
    """
    plain = [cell for cell in cells if not _LIST.fullmatch(in_square_brackets(cell))]
    found = [sign for sign in SEPARATORS if any(sign in cell for cell in plain)]
    if usual := [sign for sign in found if sign != ","]:
        return usual
    parts = parts_of(plain) if any_sign else None
    return [parts.sign] if parts and parts.are_free else found


class Parts(NamedTuple):
    """The few parts that many different cells are built from."""

    sign: str
    names: set[str]
    are_free: bool
    """Whether they combine freely, as labels do, and not each in its place, as in `food/good`."""


def parts_of(cells: Collection[str]) -> Parts | None:
    """The fewest parts that these distinct cells are built from, whatever sign joins them. None for plain labels.

    >>> parts_of(["a#b", "b", "a"]).sign, parts_of(["very good", "good", "very bad", "bad"])
    ('#', None)
    """
    if len(as_numbers(cells)) > len(cells) / 2 and not any(cell.count(",") > 1 for cell in cells):
        return None
    signs = Counter(run.strip() or run[0] for cell in cells for run in set(_BETWEEN_WORDS.findall(cell)))
    found = (_parts_between(sign, cells) for sign, _ in signs.most_common(_SIGNS_TRIED))
    return min(filter(None, found), key=lambda parts: len(parts.names), default=None)


def _parts_between(sign: str, cells: Collection[str]) -> Parts | None:
    """The parts that `sign` divides the cells into, if they are few."""
    lists = [[part.strip() for part in cell.split(sign) if part.strip()] for cell in cells]
    names = {part for parts in lists for part in parts}
    several = [parts for parts in lists if len(parts) > 1]
    # A date or a time may repeat a part, and a set never does.
    if any(len(set(parts)) < len(parts) for parts in several) or max(map(len, names)) > _LONGEST_PART:
        return None
    alone = {parts[0] for parts in lists if len(parts) == 1}
    if several and alone == names:
        return Parts(sign, names, are_free=True)
    if len(cells) < _MANY_COMBINATIONS * len(names):
        return None
    first_and_later = {parts[0] for parts in several} & {part for parts in several for part in parts[1:]}
    # As sets, `en-de` and `de-en` would be one label.
    has_order = sign in _IN_ONE_NAME and len(set(map(frozenset, several))) < len(several)
    is_directed = has_order and first_and_later.isdisjoint(cells)
    return Parts(sign, names, are_free=len(first_and_later) > len(names) / 3 and not is_directed)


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
        shown = ", ".join(label[:40] for label in labels[:_LABELS_SHOWN])
        if len(labels) > _LABELS_SHOWN:
            shown += ", ..."
        raise InputError(
            f"{file}: the column {column!r} is multi-label, with {len(labels):,} labels ({shown}): a row may have "
            f"several, as in {several[:80]}. Give the task `type: multilabel`."
        )
    return {cell: items[0] if items else "" for cell, items in lists.items()}


def _unquoted(item: str) -> str:
    if "\\" not in item:
        return item[1:-1]
    try:
        text = str(ast.literal_eval(item.replace("\\/", "/")))  # JSON may escape a slash, and Python never does
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # and it writes an emoji as two
    except (SyntaxError, ValueError):
        return item[1:-1]
