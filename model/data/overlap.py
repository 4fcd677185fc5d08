"""Decides when two examples are the same."""

import re
from collections.abc import Iterable

_NOT_WORD = re.compile(r"[\W_]+")


def text_keys(examples: Iterable[tuple[str, ...]]) -> list[str]:
    """A key per example that ignores letter case, spaces, punctuation and the order of a pair.

    >>> text_keys([("A cat.", "It's 2"), ("its 2", "a  CAT")])
    ['acat|its2', 'acat|its2']
    """
    return ["|".join(sorted(_NOT_WORD.sub("", text.casefold()) for text in texts)) for texts in examples]
