"""Reads character spans as annotation tools write them, and fits them to the words of their text."""

import ast
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from model.data.tags import Entity
from model.data.words import Words

_SPAN_LIST = re.compile(r"\s*(\[\s*[\[({]|\{).*", re.DOTALL)
_SPAN_KEYS = (("start", "start_offset"), ("end", "end_offset"), ("label", "labels", "type", "entity_group"))
_UNITS = {"characters": (), "UTF-16 units": (0x10000,), "UTF-8 bytes": (0x80, 0x800, 0x10000)}
"""For each unit, the code points from which a character counts for one more."""


class Span(NamedTuple):
    start: int
    end: int
    type: str
    quoted: str | None
    """What the file says that the text has there."""


class Counting(NamedTuple):
    """What a file's offsets count."""

    unit: str = "characters"
    line_end: int | None = None
    """What every line end counts for, if not for the characters that it has."""

    def __str__(self) -> str:
        return f"{self.unit}, with {self.line_end} for a line end" if self.line_end else self.unit

    def in_characters(self, spans: Sequence[Span], text: str) -> list[Span]:
        if self == Counting():
            return list(spans)
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
        widths = 1 + np.searchsorted(_UNITS[self.unit], codes, "right")
        if self.line_end:
            widths[codes == ord("\r")] = 0
            widths[codes == ord("\n")] = self.line_end
        offsets = [0, *widths.cumsum().tolist()]
        return [
            span._replace(start=bisect_left(offsets, span.start), end=bisect_left(offsets, span.end))
            if span.start >= 0 and span.end <= offsets[-1]
            else span._replace(end=max(span.end, len(text) + 1))  # it stays outside the text
            for span in spans
        ]


def holds_spans(cell: str) -> bool:
    return bool(_SPAN_LIST.fullmatch(cell))


def listed_spans(cell: str, strict: bool = False) -> list[Span]:
    """The spans in a cell, as doccano, Label Studio, Prodigy and spaCy write them. Anything else is a `ValueError`.

    With `strict`, offsets must be whole numbers, and a span must have exactly one label.

    >>> listed_spans('[[0, 3, "PER"]]') == listed_spans("[{'start': 0, 'end': 3, 'labels': ['PER']}]")
    True
    """
    try:
        spans = _literal(cell)
        return [_as_span(span, strict) for span in (spans["entities"] if isinstance(spans, dict) else spans)]
    except (ValueError, TypeError, LookupError, SyntaxError, RecursionError, MemoryError, StopIteration, OverflowError):
        raise ValueError(f'{cell[:80]} is not a list of spans with one label each, such as [[0, 5, "PER"]]') from None


def likeliest_counting(rows: Iterable[Sequence[str]]) -> Counting:
    """The counting that puts most spans on the edges of words, and on what they quote. A row is (text, spans)."""
    misses = dict.fromkeys((Counting(*parts) for parts in product(_UNITS, (None, 1, 2))), 0)
    for text, cell in rows:
        if text.isascii() and "\n" not in text:  # every counting agrees
            continue
        with suppress(ValueError):  # it is reported later, with its row
            spans = listed_spans(cell)
            words = Words.of(text)
            starts = {start for start, _ in words.offsets}
            ends = {end for _, end in words.offsets}
            for counting in misses:
                misses[counting] += sum(
                    span.start not in starts or span.end not in ends or not _has_its_quote(span, words.text)
                    for span in counting.in_characters(spans, words.text)
                )
    return min(misses, key=misses.__getitem__)


def at_its_quote(span: Span, text: str) -> Span:
    """The span, moved to what it quotes if it misses that and the text has it only once."""
    if not span.quoted or _has_its_quote(span, text) or text.count(span.quoted) != 1:
        return span
    start = text.index(span.quoted)
    return span._replace(start=start, end=start + len(span.quoted))


def on_words(spans: Sequence[Span], words: Words) -> tuple[list[Entity], int, int]:
    """Convert spans of characters to spans of words. One that does not fit the text is a `ValueError`.

    Returns:
        The entities, how many were widened to whole words, and how many were dropped for overlapping a longer one.
    """
    for span in spans:
        _check(span, words.text)
    starts = [start for start, _ in words.offsets]
    ends = [end for _, end in words.offsets]
    distinct = {Entity(span.start, span.end, span.type) for span in spans}
    kept: list[Entity] = []
    taken: set[int] = set()
    widened = 0
    for start, end, kind in sorted(distinct, key=lambda span: (span.start - span.end, span)):  # the longest first
        covered = range(bisect_right(ends, start), bisect_left(starts, end))
        if covered and taken.isdisjoint(covered):
            if starts[covered[0]] < start or ends[covered[-1]] > end:
                widened += 1
            kept.append(Entity(covered.start, covered.stop, kind))
            taken.update(covered)
    return kept, widened, len(distinct) - len(kept)


def _check(span: Span, text: str) -> None:
    place = f"the span from {span.start} to {span.end}"
    if not 0 <= span.start < span.end <= len(text):
        raise ValueError(f"{place} does not lie in its text, of {len(text):,} characters. Its offsets may be shifted")
    if not _has_its_quote(span, text):
        raise ValueError(
            f"{place} should be {str(span.quoted)[:40]!r}, but the text has {text[span.start : span.end][:40]!r} "
            "there. Its offsets are shifted: make them count the characters of this text"
        )


def _has_its_quote(span: Span, text: str) -> bool:
    return span.quoted is None or _letters(span.quoted.replace("\\n", "")) == _letters(text[span.start : span.end])


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))


def _literal(cell: str) -> Any:
    try:
        return json.loads(cell)
    except ValueError:  # pandas writes a list into a CSV file as Python would
        return ast.literal_eval(cell)


def _as_span(span: Any, strict: bool) -> Span:
    quoted = None
    if isinstance(span, dict):
        quoted = span.get("text")
        span = [next(span[key] for key in keys if key in span) for keys in _SPAN_KEYS]
    start, end, label, *_ = span
    first, *others = label if isinstance(label, list) else [label]
    kind = " ".join(str(first).split())
    if not kind:
        raise ValueError("no label")
    if strict:
        are_whole = all(float(str(offset)).is_integer() for offset in (start, end))
        if not are_whole or others or type(first) not in (str, int) or isinstance(span, str):
            raise ValueError("not two offsets and one label")
    return Span(int(start), int(end), kind, quoted if isinstance(quoted, str) else None)
