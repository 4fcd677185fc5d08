"""Recognises the columns of a tagging task: tokens with tags, or a text with character spans."""

from collections.abc import Callable, Mapping

from model.data.io.annotations import NOT_ANNOTATED
from model.data.tags import PREFIXED_TAG, holds_spans, listed_spans, listed_tags
from model.data.words import listed_tokens

_SAMPLED_ROWS, _MOST_ROWS = 500, 0.9
_ENTITY_NAMES = ("ner_tags", "ner", "tags", "labels", "label", "entities", "ents", "spans")


def tagging_columns(
    cells: Mapping[str, list[str]], text: list[str] | None, labels: list[str] | None, is_sure: bool
) -> tuple[list[str], list[str]] | None:
    """The text column and the label columns, or None if the table does not look like one for tagging.

    `cells` has a sample of each column. `text` and `labels` are the user's choices. `is_sure` says that the user asked
    for tagging.
    """
    if is_sure and text and labels:
        return text, labels
    sample = {name: column[:_SAMPLED_ROWS] for name, column in cells.items()}
    texts = text or sorted(
        sample, key=lambda name: (name.lower() not in ("tokens", "text"), -len("".join(sample[name])))
    )
    for fits in (_has_a_tag_per_token, _has_spans):
        for words in texts:
            found = [name for name in labels or sample if name != words and _mostly(fits, sample[words], sample[name])]
            if found:
                by_name = {name.lower(): name for name in found}
                usual = next((by_name[name] for name in _ENTITY_NAMES if name in by_name), found[-1])
                return [words], found if labels else [usual]
    return None


def _mostly(fits: Callable[[str, str], bool], texts: list[str], marks: list[str]) -> bool:
    rows = [(text, cell) for text, cell in zip(texts, marks, strict=True) if cell not in ("", "[]", NOT_ANNOTATED)]
    return sum(fits(*row) for row in rows) > _MOST_ROWS * len(rows)


def _has_a_tag_per_token(text: str, cell: str) -> bool:
    tokens, tags = listed_tokens(text), listed_tags(cell)
    if tokens is not None:
        return (
            len(tokens) == len(tags) and cell[0] == "[" and not holds_spans(cell) and tags[0] not in ("true", "false")
        )
    are_tags = all(tag == "O" or PREFIXED_TAG.fullmatch(tag) for tag in tags)
    return are_tags and len(text.split()) == len(tags) > 1


def _has_spans(text: str, cell: str) -> bool:
    """Whether the cell has spans at all. One that misses its text gets a better message when the file is read."""
    try:
        return holds_spans(cell) and listed_spans(cell) is not None and not holds_spans(text)
    except ValueError:
        return False
