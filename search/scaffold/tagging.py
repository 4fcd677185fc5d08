"""Recognises the columns of a tagging task: tokens with tags, or a text with character spans."""

from collections.abc import Mapping

from model.data.io.annotations import NOT_ANNOTATED
from model.data.spans import holds_spans, listed_spans
from model.data.tags import listed_tags, look_like_tags
from model.data.words import listed_tokens

_SAMPLED_ROWS, _MOST_ROWS = 500, 0.9
_TOKEN_NAMES = ("tokens", "words", "sentence", "text")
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
    texts = text or sorted(sample, key=lambda name: (name.lower() not in _TOKEN_NAMES, -len("".join(sample[name]))))
    for words in texts:
        is_named = is_sure or bool(text) or words.lower() in _TOKEN_NAMES
        if found := [
            name for name in labels or sample if name != words and _are_tags(sample[words], sample[name], is_named)
        ]:
            return [words], found if labels else [_likeliest(found)]
    found = [name for name in labels or sample if _are_spans(sample[name])]
    # Posts often come with the spans of their mentions and links, beside the label that matters.
    has_other_label = not (labels or is_sure) and any(name.lower() == "label" for name in sample.keys() - found)
    if found and not has_other_label and (words := next((name for name in texts if name not in found), "")):
        return [words], found if labels else [_likeliest(found)]
    return None


def _likeliest(names: list[str]) -> str:
    by_name = {name.lower(): name for name in names}
    return next((by_name[name] for name in _ENTITY_NAMES if name in by_name), names[-1])


def _is_filled(cell: str) -> bool:
    return cell not in ("", "[]", NOT_ANNOTATED)


def _are_tags(texts: list[str], cells: list[str], is_named: bool) -> bool:
    """Whether most rows have a tag for each token. Unless the texts' column `is_named`, the tags must look like BIO."""

    def fits(text: str, cell: str) -> bool:
        tokens, tags = listed_tokens(text), listed_tags(cell)
        if holds_spans(cell) or not tags or len(tags) != len(tokens or text.split()):
            return False
        if tokens is None:
            return look_like_tags(tags) and len(tags) > 1
        return cell[0] == "[" and (look_like_tags(tags) or (is_named and tags[0] not in ("true", "false")))

    rows = [(text, cell) for text, cell in zip(texts, cells, strict=True) if _is_filled(cell)]
    return sum(fits(*row) for row in rows) > _MOST_ROWS * len(rows)


def _are_spans(cells: list[str]) -> bool:
    """A span that misses its text counts too. It gets a better message when the file is read."""

    def fits(cell: str) -> bool:
        try:
            return holds_spans(cell) and listed_spans(cell) is not None
        except ValueError:
            return False

    filled = list(filter(_is_filled, cells))
    return sum(map(fits, filled)) > _MOST_ROWS * len(filled)
