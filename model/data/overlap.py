"""Decides when two examples are the same."""

import unicodedata
from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

RowHashes = dict[str, np.ndarray]
"""The `text_hashes` of the rows that a model has seen, under `train/TASK` and `dev/TASK`."""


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


def text_hashes(examples: Iterable[tuple[str, ...]]) -> np.ndarray:
    """A 64-bit hash of each example's key. Searches store these, so neither the key nor the hash may change."""
    digests = (blake2b(key.encode(errors="replace"), digest_size=8).digest() for key in text_keys(examples))
    return np.frombuffer(b"".join(digests), "<i8")


def hashes_of(seen: RowHashes, split: str) -> np.ndarray:
    """The hashes of every task's rows of one split."""
    return np.concatenate([np.empty(0, np.int64), *(seen[key] for key in seen if key.startswith(f"{split}/"))])
