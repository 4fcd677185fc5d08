"""From a table's rows to examples whose labels are still text."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from model.data.examples import Examples, folded, list_rows
from model.data.io.json_rows import NOT_ANNOTATED, VERDICT, VERDICTS
from model.data.io.tables import Table
from model.data.label_lists import holds_lists, holds_vectors, single_labels
from model.data.label_marks import total_rows
from model.data.labels import as_number, decimal_mark, loose_key, respellings
from model.errors import InputError

_MANY_SKIPPED = 0.1
_SPELLINGS_SHOWN = 5
_RECORD = re.compile(r"""\[?\s*\{\s*(?!"choices")(['"]).*\1\s*:.*\}\s*\]?""", re.DOTALL)
INDICATORS = dict.fromkeys(("1", "true", "yes", "y", "x"), True) | dict.fromkeys(("0", "false", "no", "n", ""), False)
"""What a cell of a label's own column may say, by its `loose_key`."""


@dataclass(frozen=True)
class ExampleReader:
    """Reads tables of one label a row into examples, and collects notes and warnings for the user."""

    skip_labels: Collection[str] = ()
    classes: Collection[str] = ()
    """Labels that the user listed. They are taken as they are spelled."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def read(self, table: Table, text: list[str], label: str | list[str]) -> Examples:
        """The rows that have a text and a label not in `skip_labels`. Labels stay as text."""
        names = [label] if isinstance(label, str) else label
        texts, labels = self._texts_and_labels(table, text, names)
        examples = Examples(texts, np.array(labels, dtype=object), np.arange(1, len(texts) + 1))
        complete = np.array([self._has_text(row) and cell is not None for row, cell in zip(texts, labels, strict=True)])
        if not complete.any():
            raise InputError(f"{table.path} has no row with both a text and a label.")
        kept = self._accepted(table, names, len(texts))
        if skipped := examples.rows[kept & ~complete].tolist():
            self.notes.append(f"{table.path}: skipped {list_rows(skipped)} for an empty text or label.")
            if len(skipped) > _MANY_SKIPPED * len(texts):
                self.warnings.append(
                    f"{len(skipped):,} of the {len(texts):,} rows of {table.path} are skipped, as they have nothing in "
                    f"{' or '.join(map(repr, [*text, *names]))}. Fill them in, or check `text` and `label`."
                )
        examples = examples.take(np.flatnonzero(kept & complete))
        return self.without_marked(self._checked(examples, table.path), table.path)

    def _has_text(self, texts: tuple[str, ...]) -> bool:
        return any(texts)

    def _accepted(self, table: Table, label: list[str], rows: int) -> np.ndarray:
        """Which rows the annotator did not reject or ignore. Where that verdict is the label, a rejection is one."""
        verdicts = table.column(VERDICT) if VERDICT in table.columns else []
        if not verdicts or not VERDICTS.issuperset(verdicts):
            return np.ones(rows, bool)
        left_out = np.isin(verdicts, ["ignore"] if table.find(label[0]) == VERDICT else ["ignore", "reject"])
        if numbers := (np.flatnonzero(left_out) + 1).tolist():
            self.notes.append(f"{table.path}: skipped {list_rows(numbers)}, which {VERDICT!r} does not accept.")
        return ~left_out

    def _checked(self, examples: Examples, file: Path) -> Examples:
        """The examples without a spreadsheet's totals. A label that is a whole record or a vector is refused."""
        if not len(examples):
            raise InputError(f"{file} has no accepted row with both a text and a label.")
        for row, label in zip(examples.rows, examples.labels, strict=True):
            if _RECORD.fullmatch(label) and label not in self.classes:
                raise InputError(
                    f"{file}, row {row}: the label {label[:80]} is a record, and not a name or a number. Put the label "
                    "in a column of its own. For spans, set `type: tagging`."
                )
        if not self.classes and holds_vectors(set(examples.labels)):
            raise InputError(
                f"{file}: labels such as {examples.labels[0][:80]} have a number for each class. Write the names of a "
                "row's classes, or give each class a column of 0 and 1."
            )
        if totals := total_rows(examples.texts, examples.labels.tolist()):
            self.notes.append(
                f"{file}: left out {list_rows(examples.rows[totals].tolist())}, as a total of other rows."
            )
        return examples.take(np.delete(np.arange(len(examples)), totals))

    def _texts_and_labels(
        self, table: Table, text: list[str], label: list[str]
    ) -> tuple[list[tuple[str, ...]], Sequence[str | None]]:
        """Every row's texts, and its label or None."""
        cells = [row for chunk in table.rows([*text, *label]) for row in chunk]
        single = self._taken_out_of_lists([row[-1] for row in cells], table, label[0])
        return [folded(row[:-1]) for row in cells], [single.get(row[-1], row[-1]) or None for row in cells]

    def _taken_out_of_lists(self, cells: list[str], table: Table, column: str) -> dict[str, str]:
        """If the label column holds lists of one label, map each cell to its label, or to "" if it has none."""
        unlisted = [cell for cell in dict.fromkeys(cells) if cell and cell not in self.classes]
        if not unlisted or not holds_lists(unlisted):
            return {}
        single = single_labels(unlisted, table.path, column)
        if table.find("annotations"):  # Label Studio's export
            single[NOT_ANNOTATED] = ""
        return single

    def without_marked(self, examples: Examples, file: Path) -> Examples:
        """Drop the rows whose label is in `skip_labels`, and add a note that lists them."""
        if not self.skip_labels:
            return examples
        keys = set(map(loose_key, self.skip_labels))
        marks = {label for label in set(examples.labels) if loose_key(label) in keys}
        marked = np.array([label in marks for label in examples.labels], dtype=bool)
        if marked.all():
            raise InputError(f"{file}: every label is one of `skip_labels`, so no row is left.")
        if marked.any():
            rows = list_rows(examples.rows[marked].tolist())
            self.notes.append(f"{file}: {rows} skipped, as asked by `skip_labels`.")
        return examples.take(np.flatnonzero(~marked))

    def usual_spellings(self, splits: Iterable[np.ndarray], place: object) -> dict[str, str]:
        """Map labels that differ only in letter case or spacing to one spelling.

        That is the one listed in `classes`, or else the commonest in the first split that has the label.
        """
        by_count = [label for labels in splits for label, _ in Counter(labels).most_common()]
        if spellings := respellings(by_count, self.classes):
            changes = [f"{label[:40]!r} as {usual[:40]!r}" for label, usual in spellings.items()]
            shown = ", ".join(changes[:_SPELLINGS_SHOWN])
            if len(changes) > _SPELLINGS_SHOWN:
                shown += ", ..."
            self.notes.append(f"{place}: read the label {shown}. To keep them apart, list every label in `classes`.")
        return spellings


class LabelSetReader(ExampleReader):
    """A row's label is its cell as it stands, or a JSON list of the columns that say 1. An empty cell is a label."""

    def _texts_and_labels(
        self, table: Table, text: list[str], label: list[str]
    ) -> tuple[list[tuple[str, ...]], Sequence[str | None]]:
        cells = [row for chunk in table.rows([*text, *label]) for row in chunk]
        texts = [folded(row[: len(text)]) for row in cells]
        marks = [row[len(text) :] for row in cells]
        if len(label) == 1:
            return texts, [None if cell == NOT_ANNOTATED else cell for (cell,) in marks]
        labels: dict[tuple[str, ...], str] = {}
        for number, row in enumerate(marks, 1):
            if row not in labels:
                labels[row] = self._from_indicators(dict(zip(label, row, strict=True)), f"{table.path}, row {number}")
        return texts, [labels[row] for row in marks]

    def _from_indicators(self, cells: dict[str, str], place: str) -> str:
        """A JSON list of the columns that say 1, or else the first cell that is in `skip_labels`."""
        skipped = set(map(loose_key, self.skip_labels))
        keys = {column: loose_key(cell) for column, cell in cells.items()}
        for column, key in keys.items():
            if key not in INDICATORS and key not in skipped:
                raise InputError(
                    f"{place}: the column {column!r} has {cells[column][:40]!r}, where 0 or 1 belongs. Correct it, or "
                    "list it in `skip_labels` to skip such rows."
                )
        chosen = [column for column, key in keys.items() if INDICATORS.get(key)]
        return next((key for key in keys.values() if key in skipped), json.dumps(chosen, ensure_ascii=False))


def as_weights(cells: Sequence[str], rows: np.ndarray, file: Path, decimal: str | None) -> np.ndarray:
    """Sample weights. An empty cell is 1. `rows` has each cell's row number, for an error."""
    mark = decimal or decimal_mark(set(cells))
    if mark is None:
        raise InputError(f'{file}: the sample weights may have decimals or thousands. Set `decimal` to "," or ".".')
    weights = np.array([as_number(cell, mark) if cell else 1.0 for cell in cells])
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise InputError(f"{file}, row {rows[bad[0]]}: the weight {cells[bad[0]][:40]!r} is not a number from 0 up.")
    return weights
