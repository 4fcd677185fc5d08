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
_ASCII_DROPPED = bytes(code for code in range(128) if _KEPT[code] is None)


def _key(text: str) -> str:
    if text.isascii():  # the same result, several times as fast
        return text.encode().translate(None, _ASCII_DROPPED).lower().decode() or text
    return text.casefold().translate(_KEPT) or text


def text_keys(examples: Iterable[tuple[str, ...]]) -> list[str]:
    """A key per example that ignores letter case, spaces, punctuation and the order of a pair.

    >>> text_keys([("A cat.", "It's 2"), ("it\N{RIGHT SINGLE QUOTATION MARK}s 2", "a  CAT")])
    ['acat|its2', 'acat|its2']
    """
    return ["|".join(sorted(map(_key, texts))) for texts in examples]
