"""Proposes a table's text columns, labels and task types."""

import math
import re
from dataclasses import dataclass

from model.data.labels import as_number, decimal_mark
from model.data.tables import Table
from model.errors import InputError

_ID_NAME = re.compile(r"(.*[\W_])?(id|idx|index|uuid)|column\d+|unnamed.*", re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b.*")
_LABEL_NAMES = ("label", "labels", "target", "class", "y")
_MOST_WHOLE_NUMBER_CLASSES, _MOST_LABELS = 20, 2


@dataclass(frozen=True)
class Column:
    name: str
    cells: list[str]
    """Its filled cells, from the first rows."""

    @property
    def distinct(self) -> set[str]:
        return set(self.cells)

    @property
    def numbers(self) -> set[float]:
        """Empty unless nearly every cell is a number."""
        mark = decimal_mark(self.distinct) or "."
        values = [value for cell in self.cells if math.isfinite(value := as_number(cell, mark))]
        return set(values) if len(values) >= 0.95 * len(self.cells) else set()

    @property
    def is_text(self) -> bool:
        def words(cell: str) -> float:  # some scripts have no spaces
            return len(cell.split()) + sum(ord(character) >= 0xE00 for character in cell[:50]) / 2

        wordy = sum(map(words, self.cells)) >= 2.5 * len(self.cells)
        return wordy and len(self.distinct) > 0.2 * len(self.cells) and not _DATE.fullmatch(self.cells[0])

    @property
    def may_be_label(self) -> bool:
        if len(self.distinct) < 2 or _ID_NAME.fullmatch(self.name) or _DATE.fullmatch(self.cells[0]):
            return False
        if numbers := self.numbers:
            return not len(numbers) == len(self.cells) == max(numbers) - min(numbers) + 1  # not a running number
        return len(self.distinct) <= 0.5 * len(self.cells)

    @property
    def task_type(self) -> str:
        numbers = self.numbers
        graded = len(numbers) > 2 and not all(value.is_integer() for value in numbers)
        return "regression" if graded or len(numbers) > _MOST_WHOLE_NUMBER_CLASSES else "classification"


def choose_columns(table: Table, text: list[str] | None, labels: list[str] | None) -> tuple[list[str], list[Column]]:
    """`text` and `labels` are the user's own choices, if any."""
    table.require_even_rows()
    rows = next(table.rows(table.columns, 20_000), [])
    columns = {
        name: Column(name, [row[place] for row in rows if row[place]]) for place, name in enumerate(table.columns)
    }
    filled = [column for column in columns.values() if column.cells]
    listed = ", ".join(name[:40] for name in columns)
    if not filled:
        raise InputError(f"{table.path} has no rows.")
    labels = labels and [table.require(name) for name in labels]
    text = (
        [table.require(name) for name in text]
        if text
        else [each.name for each in filled if each.is_text and each.name not in (labels or [])]
    )
    if len(text) not in (1, 2):
        found = f"{', '.join(text)} could each be the text" if text else "no column looks like text"
        raise InputError(f"{table.path}: {found}. Give --text one column, or two for a pair, from: {listed}.")
    if labels:
        chosen = [columns[name] for name in labels]
    else:
        candidates = [column for column in filled if column.name not in text and column.may_be_label]
        chosen = [column for column in candidates if column.name.lower() in _LABEL_NAMES][:1] or candidates
        if not 1 <= len(chosen) <= _MOST_LABELS:
            found = f"{', '.join(each.name for each in chosen)} could each be" if chosen else "no column looks like"
            raise InputError(f"{table.path}: {found} the label. Give --label one or more of: {listed}.")
    for column in chosen:
        if (
            table.has_header
            and not labels
            and (column.name in column.distinct or math.isfinite(as_number(column.name)))
        ):
            raise InputError(f"{table.path}: its first row looks like data. If it has no header, give --header false.")
    return text, chosen
