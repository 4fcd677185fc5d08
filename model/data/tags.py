"""Reads the entities of a text from its tags, and spells them as BIO tags."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from model.data.label_lists import list_items

OUTSIDE = "O"
BETWEEN_TAGS = "\t"
_PREFIXED_TAG = re.compile(r"([BIESLU])[-_](\S.*)")
TAG = re.compile(f"{OUTSIDE}|{_PREFIXED_TAG.pattern}")
_NO_TAG = {OUTSIDE, "o", "_", "-", ""}
_PLACES = dict(zip("BIMELSUW", "BIIEESSS", strict=True))
"""The letters by which schemes say where in an entity a word is, each with its letter in BIOES."""
_PLACE = f"(?P<place>[{''.join(_PLACES)}])"
_TYPE = r"(?P<type>\w(?:(?![|,;+/] ?[BI]-).)*)"  # no second tag in a type
_SCHEMES = [re.compile(form, re.IGNORECASE) for form in (_PLACE, f"{_PLACE}[-_:./]{_TYPE}", f"{_TYPE}[-_]{_PLACE}")]
_ANY_SCHEME = re.compile(rf"{OUTSIDE}|{_PLACE}|[A-Za-z][-_:./]\w.*|\w.*[-_][A-Z]")
_ONLY_TYPE = "entity"
_FEW_ENDINGS = 0.8  # different endings for each tag
_PLAIN_LIST = re.compile(r'\["[\w-]+"(?:, ?"[\w-]+")*+\]')


class Entity(NamedTuple):
    """A run of words or of characters, up to but not including `end`."""

    start: int
    end: int
    type: str


def look_like_tags(tags: Collection[str]) -> bool:
    """Whether these look like the tags of some scheme, known or not.

    >>> look_like_tags(["O", "B", "I"]), look_like_tags(["O", "X-PER"]), look_like_tags(["S", "M", "L"])
    (True, True, False)
    """
    return all(map((_ANY_SCHEME if OUTSIDE in tags else TAG).fullmatch, tags))


def in_bioes(tags: Collection[str]) -> dict[str, str]:
    """Map all the tags of a file to BIOES. They must be of one scheme, or else all bare types, or it's a `ValueError`.

    >>> in_bioes(["O", "B-LOC", "M-LOC"]), in_bioes(["B"]), in_bioes(["E-MAIL", "NAME"])
    ({'B-LOC': 'B-LOC', 'M-LOC': 'I-LOC'}, {'B': 'B-entity'}, {'E-MAIL': 'I-E-MAIL', 'NAME': 'I-NAME'})
    """
    named = [tag for tag in tags if tag not in _NO_TAG]
    fits = max(
        ({tag: found.groupdict() for tag in named if (found := scheme.fullmatch(tag))} for scheme in _SCHEMES), key=len
    )
    if len(fits) == len(named):
        return {
            tag: f"{_PLACES[parts['place'].upper()]}-{parts.get('type', _ONLY_TYPE)}" for tag, parts in fits.items()
        }
    begins = any(parts["place"] in "BI" and ("type" in parts or OUTSIDE in tags) for parts in fits.values())
    if begins or _mark_places(named, tags):
        odd = next(tag for tag in named if tag not in fits)
        raise ValueError(
            f"the tag {odd[:40]!r} fits no known scheme, or not that of the other tags. Write them as BIO, BIOES, "
            "BILOU or BMES, such as B-PER, I-PER and O"
        )
    return {tag: f"I-{tag}" for tag in named}


def _mark_places(named: list[str], tags: Collection[str]) -> bool:
    """Whether the tags say where in an entity a word is, in a scheme that we don't know, and are not bare types."""
    if "*" in tags or any(tag.startswith(("B-", "I-")) for tag in named):
        return True
    if OUTSIDE not in tags:
        return False
    # Bare types may have a dash too, but few of them share an ending.
    endings = [re.split("[-_]", tag, maxsplit=1)[1:] for tag in named]
    share_endings = all(endings) and len({ending[0] for ending in endings}) <= _FEW_ENDINGS * len(named)
    return share_endings or any(tag[0] == "B" and f"I{tag[1:]}" in tags for tag in named)


def entities_of(tags: Sequence[str]) -> list[Entity]:
    """The entities that BIO, IOB1, BIOES or BILOU tags mark, by the rules of conlleval. A bare type counts as `I-`.

    >>> [tuple(entity) for entity in entities_of(["I-PER", "I-PER", "B-PER", "O", "S-LOC", "LOC"])]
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


def listed_tags(cell: str) -> list[str]:
    """The tags of a cell that holds a list of them, or has them with spaces between."""
    if _PLAIN_LIST.fullmatch(cell):  # the same result, many times as fast
        return list(json.loads(cell))
    return list_items(cell) if cell.startswith("[") else cell.split()
