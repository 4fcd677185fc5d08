"""Reads rows that have any number of labels: in one cell, or as a column of 0 and 1 for each."""

import json
from collections.abc import Sequence

from model.data.io.annotations import NOT_ANNOTATED
from model.data.io.tables import Table
from model.data.labels import loose_key
from model.data.reader import ExampleReader
from model.data.texts import folded
from model.errors import InputError

INDICATORS = dict.fromkeys(("1", "true", "yes", "y", "x"), True) | dict.fromkeys(("0", "false", "no", "n", ""), False)
"""What a cell of a label's own column may say, by its `loose_key`."""


class LabelSetReader(ExampleReader):
    """A row's label is its cell as it stands, or a JSON list of the columns that say 1. An empty cell is a label."""

    def _texts_and_labels(
        self, table: Table, text: list[str], label: list[str]
    ) -> tuple[list[tuple[str, ...]], Sequence[str | None]]:
        cells = [row for chunk in table.rows([*text, *label]) for row in chunk]
        texts, marks = [folded(row[: len(text)]) for row in cells], [row[len(text) :] for row in cells]
        if len(label) == 1:
            return texts, [None if cell == NOT_ANNOTATED else cell for (cell,) in marks]
        skipped = set(map(loose_key, self.skip_labels))
        lists: dict[tuple[str, ...], str] = {}
        for number, row in enumerate(marks, 1):
            if row not in lists:
                keys = dict(zip(label, map(loose_key, row), strict=True))
                if odd := next((name for name, key in keys.items() if key not in INDICATORS.keys() | skipped), None):
                    raise InputError(
                        f"{table.path}, row {number}: the column {odd!r} has {row[label.index(odd)][:40]!r}, where 0 "
                        "or 1 belongs. Correct it, or list it in `skip_labels` to skip such rows."
                    )
                names = [name for name, key in keys.items() if INDICATORS.get(key)]
                lists[row] = next(
                    (key for key in keys.values() if key in skipped), json.dumps(names, ensure_ascii=False)
                )
        return texts, [lists[row] for row in marks]
