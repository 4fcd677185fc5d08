"""Reads rows that have tokens and tags, or a text and character spans."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from model.data.io.json_rows import NOT_ANNOTATED
from model.data.io.tables import Table
from model.data.reader import ExampleReader
from model.data.spans import Counting, Span, at_its_quote, holds_spans, likeliest_counting, listed_spans, on_words
from model.data.tags import BETWEEN_TAGS, bio_tags, entities_of, in_bioes, listed_tags
from model.data.words import Words, listed_tokens, spaced
from model.errors import InputError

_WIDENED = "end inside a word, and are widened to whole words"
_FEW_WIDENED = 2
_FEW_WIDENED_SHARE = 0.05
Rows = dict[int, tuple[str, str]]
"""By a row's number, its text and its label."""


class TagReader(ExampleReader):
    """A row's text is its words with spaces between, and its label their BIO tags with tabs between."""

    def _texts_and_labels(
        self, table: Table, text: list[str], label: list[str]
    ) -> tuple[list[tuple[str, ...]], Sequence[str | None]]:
        # Offsets count any spaces that a text starts with.
        cells = [(cell, marks.strip()) for chunk in table.rows([*text, *label], strip=False) for cell, marks in chunk]
        has_spans = any(holds_spans(marks) for _, marks in cells)
        with_spans: Rows = {}
        with_tags: Rows = {}
        for number, (cell, marks) in enumerate(cells, 1):
            if marks != NOT_ANNOTATED and cell.strip() and (marks or has_spans):
                rows = with_spans if marks in ("", "[]") or holds_spans(marks) else with_tags
                rows[number] = (cell, marks or "[]")
        read = self._from_spans(table, with_spans) | self._from_tags(table, with_tags)
        found = [read.get(number, ("", None)) for number in range(1, len(cells) + 1)]
        return [(words,) for words, _ in found], [tags for _, tags in found]

    def _from_spans(self, table: Table, rows: Rows) -> Rows:
        counting = self._counting(rows)
        changed: Counter[str] = Counter()
        read: Rows = {}
        total = 0
        first_widened = 0
        for number, (cell, marks) in rows.items():
            with _naming(f"{table.path}, row {number}"):
                words = Words.of(cell)
                given = counting.in_characters(self._spans(marks), words.text)
                spans = [at_its_quote(span, words.text) for span in given]
                entities, widened, dropped = on_words(spans, words)
            changed["miss the text that they quote, and are moved to it"] += len(set(given) - set(spans))
            changed[_WIDENED] += widened
            changed["overlap a longer one or hold no word, and are left out"] += dropped
            total += len(entities)
            if widened and not first_widened:
                first_widened = number
            read[number] = (words.spaced, BETWEEN_TAGS.join(bio_tags(entities, len(words.offsets))))
        if self._look_shifted(changed[_WIDENED], total):
            raise InputError(
                f"{table.path}: {changed[_WIDENED]:,} of its {total:,} spans start or end inside a word, first in row "
                f"{first_widened}, so the offsets look shifted. Make them count the text's characters from 0, with the "
                "end just past the span. To tag parts of words, give lists of tokens and tags."
            )
        if counting != Counting():
            self.notes.append(f"{table.path}: its offsets count {counting}, and are read so.")
        self.notes.extend(f"{table.path}: {count:,} of its spans {what}." for what, count in changed.items() if count)
        return read

    def _counting(self, rows: Rows) -> Counting:
        return likeliest_counting(rows.values())

    def _spans(self, cell: str) -> list[Span]:
        return listed_spans(cell, strict=True)

    def _look_shifted(self, widened: int, total: int) -> bool:
        return widened > max(_FEW_WIDENED, _FEW_WIDENED_SHARE * total)

    def _from_tags(self, table: Table, rows: Rows) -> Rows:
        texts: dict[int, str] = {}
        tags: dict[int, list[str]] = {}
        distinct: dict[str, str] = {}  # so that each tag is in memory once
        for number, (cell, marks) in rows.items():
            with _naming(f"{table.path}, row {number}"):
                tokens = listed_tokens(cell) or cell.split()
                given = listed_tags(marks)
                if len(tokens) != len(given):
                    raise ValueError(
                        f"the row has {len(tokens):,} tokens and {len(given):,} tags. Give each token one tag"
                    )
                texts[number] = spaced(tokens)
                tags[number] = [distinct.setdefault(tag, tag) for tag in self._named(given)]
        with _naming(table.path):
            bioes = self._in_bioes(distinct)
        read: Rows = {}
        for number, row in tags.items():
            entities = entities_of([bioes.get(tag, tag) for tag in row])
            read[number] = (texts[number], BETWEEN_TAGS.join(bio_tags(entities, len(row))))
        return read

    def _in_bioes(self, tags: Collection[str]) -> dict[str, str]:
        return in_bioes(tags)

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


@contextmanager
def _naming(place: object) -> Iterator[None]:
    """Turn a `ValueError` into an `InputError` that names the place."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{place}: {error}.") from error
