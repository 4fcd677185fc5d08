"""Decides when two examples are the same."""

import unicodedata
from collections.abc import Iterable


class _Kept(dict[int, int | None]):
    """A translation table that keeps letters, digits, marks and emoji, filled in as characters are met."""

    def __missing__(self, code: int) -> int | None:
        category = unicodedata.category(chr(code))
        self[code] = code if category[0] in "LNM" or category == "So" else None
        return self[code]


_KEPT = _Kept()


def text_keys(examples: Iterable[tuple[str, ...]]) -> list[str]:
    """A key per example that ignores letter case, spaces, punctuation and the order of a pair.

    >>> text_keys([("A cat.", "It's 2"), ("its 2", "a  CAT")])
    ['acat|its2', 'acat|its2']
    """
    return ["|".join(sorted([text.casefold().translate(_KEPT) or text for text in texts])) for texts in examples]
