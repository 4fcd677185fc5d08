"""From a table's rows to examples whose labels are still text."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from model.data.examples import Examples, list_rows
from model.data.io.annotations import NOT_ANNOTATED
from model.data.io.tables import Table
from model.data.label_lists import holds_lists, single_labels
from model.data.labels import loose_key, respellings
from model.data.reading import FIRST_READING, KEEPS_PARTLY_EMPTY
from model.data.texts import folded
from model.errors import InputError

_MANY_SKIPPED = 0.1
_SPELLINGS_SHOWN = 5


@dataclass(frozen=True)
class ExampleReader:
    """Reads tables of one label a row into examples, and collects notes and warnings for the user."""

    reading: int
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
        has_text = any if self.reading >= KEEPS_PARTLY_EMPTY else all
        complete = np.array([has_text(row) and each is not None for row, each in zip(texts, labels, strict=True)])
        if not complete.any():
            raise InputError(f"{table.path} has no row with both a text and a label.")
        if not complete.all():
            skipped = examples.rows[~complete].tolist()
            self.notes.append(f"{table.path}: skipped {list_rows(skipped)} for an empty text or label.")
            if len(skipped) > _MANY_SKIPPED * len(texts):
                self.warnings.append(
                    f"{len(skipped):,} of the {len(texts):,} rows of {table.path} are skipped, as they have nothing in "
                    f"{' or '.join(map(repr, [*text, *names]))}. Fill them in, or check `text` and `label`."
                )
            examples = examples.take(np.flatnonzero(complete))
        return self.without_marked(examples, table.path)

    def _texts_and_labels(
        self, table: Table, text: list[str], label: list[str]
    ) -> tuple[list[tuple[str, ...]], Sequence[str | None]]:
        """Every row's texts, and its label or None."""
        cells = [row for chunk in table.rows([*text, *label]) for row in chunk]
        unlisted = [each for each in dict.fromkeys(row[-1] for row in cells) if each and each not in self.classes]
        single: dict[str, str] = {}
        if self.reading != FIRST_READING and unlisted and holds_lists(unlisted):
            single = single_labels(unlisted, table.path, label[0])
            single |= {NOT_ANNOTATED: ""} if table.find("annotations") else {}
        return [folded(row[:-1]) for row in cells], [single.get(row[-1], row[-1]) or None for row in cells]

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
            self.notes.append(f"{file}: skipped {list_rows(examples.rows[marked].tolist())} for `skip_labels`.")
        return examples.take(np.flatnonzero(~marked))

    def usual_spellings(self, splits: Iterable[np.ndarray], place: object) -> dict[str, str]:
        """Map labels that differ only in letter case or spacing to one spelling.

        That is the one listed in `classes`, or else the commonest in the first split that has the label.
        """
        if self.reading == FIRST_READING:
            return {}
        by_count = [label for labels in splits for label, _ in Counter(labels).most_common()]
        if spellings := respellings(by_count, self.classes):
            changes = [f"{label[:40]!r} as {usual[:40]!r}" for label, usual in spellings.items()]
            shown = ", ".join(changes[:_SPELLINGS_SHOWN]) + ", ..." * (len(changes) > _SPELLINGS_SHOWN)
            self.notes.append(f"{place}: read the label {shown}. To keep them apart, list every label in `classes`.")
        return spellings
