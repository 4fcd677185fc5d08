"""Reads rows that have tokens and tags, or a text and character spans."""

from collections import Counter
from collections.abc import Sequence

from model.data.io.annotations import NOT_ANNOTATED
from model.data.io.tables import Table
from model.data.reader import ExampleReader
from model.data.tags import (
    BETWEEN_TAGS,
    Entity,
    bio_tags,
    entities_of,
    holds_spans,
    listed_spans,
    listed_tags,
    on_words,
)
from model.data.words import Words, listed_tokens
from model.errors import InputError


class TagReader(ExampleReader):
    """A row's text is its words with spaces between, and its label their BIO tags with tabs between."""

    def _texts_and_labels(
        self, table: Table, text: list[str], label: list[str]
    ) -> tuple[list[tuple[str, ...]], Sequence[str | None]]:
        texts: list[tuple[str, ...]] = []
        labels: list[str | None] = []
        changed: Counter[str] = Counter()
        # Offsets count any spaces that a text starts with.
        cells = [row for chunk in table.rows([*text, *label], strip=False) for row in chunk]
        has_spans = any(holds_spans(marks) for _, marks in cells)
        for number, (cell, marks) in enumerate(cells, 1):
            marks = marks.strip()
            if marks == NOT_ANNOTATED or not cell.strip() or not (marks or has_spans):
                texts.append(("",))
                labels.append(None)
                continue
            try:
                words, entities = self._entities(cell, marks, changed)
            except ValueError as error:
                raise InputError(f"{table.path}, row {number}: {error}.") from error
            texts.append((words.spaced,))
            labels.append(BETWEEN_TAGS.join(bio_tags(entities, len(words.offsets))))
        notes = [f"{table.path}: {count:,} of its spans {what}." for what, count in changed.items() if count]
        self.notes.extend(notes)
        return texts, labels

    def _entities(self, cell: str, marks: str, changed: Counter[str]) -> tuple[Words, list[Entity]]:
        if marks in ("", "[]") or holds_spans(marks):
            words = Words.of(cell)
            entities, widened, dropped = on_words(listed_spans(marks or "[]", words.text), words)
            changed["end inside a word, and are widened to whole words"] += widened
            changed["overlap a longer one or hold no word, and are left out"] += dropped
            return words, entities
        tokens, tags = listed_tokens(cell) or cell.split(), listed_tags(marks)
        if len(tokens) != len(tags):
            raise ValueError(f"the row has {len(tokens):,} tokens and {len(tags):,} tags. Give each token one tag")
        return Words.from_tokens(tokens), entities_of(self._named(tags))

    def _named(self, tags: list[str]) -> list[str]:
        """Tags that are numbers, as `datasets` stores them, are places in `classes`."""
        if not all(map(str.isdecimal, tags)):
            return tags
        names = list(self.classes)
        if max(map(int, tags)) >= len(names):
            raise ValueError(
                "the tags are numbers. List all their names in order, as in `classes: [O, B-PER, I-PER]`, or with "
                "--classes for `init`"
            )
        return [names[int(tag)] for tag in tags]
