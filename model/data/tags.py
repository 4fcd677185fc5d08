"""Reads the entities of a text from its tags or its character spans, and spells them as BIO tags."""

import ast
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from model.data.label_lists import list_items
from model.data.words import Words

OUTSIDE, BETWEEN_TAGS = "O", "\t"
_PREFIXED_TAG = re.compile(r"([BIESLU])[-_](\S.*)")
TAG = re.compile(f"{OUTSIDE}|{_PREFIXED_TAG.pattern}")
_NO_TAG = {OUTSIDE, "o", "_", "-", ""}
_SPAN_LIST = re.compile(r"\s*(\[\s*[\[({]|\{).*", re.DOTALL)
_SPAN_KEYS = (("start", "start_offset"), ("end", "end_offset"), ("label", "labels", "type", "entity_group"))


class Entity(NamedTuple):
    """A run of words or of characters, up to but not including `end`."""

    start: int
    end: int
    type: str


def entities_of(tags: Sequence[str]) -> list[Entity]:
    """The entities that BIO, IOB1, BIOES or BILOU tags mark, by the rules of conlleval. A bare type counts as `I-`.

    >>> [tuple(each) for each in entities_of(["I-PER", "I-PER", "B-PER", "O", "S-LOC", "LOC"])]
    [(0, 2, 'PER'), (2, 3, 'PER'), (4, 5, 'LOC'), (5, 6, 'LOC')]
    """
    entities: list[Entity] = []
    open_type = None
    for place, tag in enumerate(tags):
        if tag in _NO_TAG:
            open_type = None
            continue
        prefix, kind = found.groups() if (found := _PREFIXED_TAG.fullmatch(tag)) else ("I", tag)
        if kind == open_type and prefix in "IEL":
            entities[-1] = entities[-1]._replace(end=place + 1)
        else:
            entities.append(Entity(place, place + 1, kind))
        open_type = kind if prefix in "BI" else None
    return entities


def bio_tags(entities: Iterable[Entity], words: int) -> list[str]:
    tags = [OUTSIDE] * words
    for start, end, kind in entities:
        tags[start:end] = [f"B-{kind}"] + [f"I-{kind}"] * (end - start - 1)
    return tags


def holds_spans(cell: str) -> bool:
    return bool(_SPAN_LIST.fullmatch(cell))


def listed_tags(cell: str) -> list[str]:
    """The tags of a cell that holds a list of them, or has them with spaces between."""
    return list_items(cell) if cell.startswith("[") else cell.split()


def listed_spans(cell: str, text: str | None = None) -> list[Entity]:
    """The character spans in a cell, as doccano, Label Studio, Prodigy and spaCy write them.

    Raises `ValueError`, with the cause, if the cell holds anything else or a span does not fit any `text` given.

    >>> listed_spans('[[0, 3, "PER"]]', "Ann") == listed_spans("[{'start': 0, 'end': 3, 'labels': ['PER']}]", "Ann")
    True
    """
    try:
        spans = _literal(cell)
        spans = spans["entities"] if isinstance(spans, dict) else spans
        found = [(_as_entity(span), span.get("text") if isinstance(span, dict) else None) for span in spans]
    except (ValueError, TypeError, LookupError, SyntaxError, RecursionError, MemoryError, StopIteration):
        raise ValueError(f'{cell[:80]} is not a list of spans, such as [[0, 5, "PER"]]') from None
    entities = [entity for entity, _ in found]
    if text is None:
        return entities
    for (start, end, _), quoted in found:
        if not 0 <= start < end <= len(text):
            raise ValueError(f"the span from {start} to {end} does not lie in its text, of {len(text):,} characters")
        if isinstance(quoted, str) and _letters(quoted.replace("\\n", "")) != _letters(text[start:end]):
            raise ValueError(
                f"the span from {start} to {end} should be {quoted[:40]!r}, but the text has {text[start:end][:40]!r} "
                "there. Offsets must count characters, with an emoji as one"
            )
    return entities


def on_words(spans: Sequence[Entity], words: Words) -> tuple[list[Entity], int, int]:
    """Convert spans of characters to spans of words.

    Returns:
        The entities, how many were widened to whole words, and how many were dropped for overlapping a longer one.
    """
    starts, ends = ([offsets[side] for offsets in words.offsets] for side in (0, 1))
    kept: list[Entity] = []
    taken: set[int] = set()
    widened = 0
    for start, end, kind in sorted(set(spans), key=lambda span: (span.start - span.end, span)):
        covered = range(bisect_right(ends, start), bisect_left(starts, end))
        if covered and taken.isdisjoint(covered):
            widened += starts[covered[0]] < start or ends[covered[-1]] > end
            kept.append(Entity(covered.start, covered.stop, kind))
            taken.update(covered)
    return kept, widened, len(set(spans)) - len(kept)


def _literal(cell: str) -> Any:
    try:
        return json.loads(cell)
    except ValueError:  # pandas writes a list into a CSV file as Python would
        return ast.literal_eval(cell)


def _as_entity(span: Any) -> Entity:
    if isinstance(span, dict):
        span = [next(span[key] for key in keys if key in span) for keys in _SPAN_KEYS]
    start, end, kind, *_ = span
    kind = " ".join(str(kind[0] if isinstance(kind, list) else kind).split())
    if not kind:
        raise ValueError("a span has no label")
    return Entity(int(start), int(end), kind)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))
