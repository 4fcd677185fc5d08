"""The words of a text, which are what a tagging task labels. An example's text is its words with a space between."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from tokenizers import Regex, pre_tokenizers

from model.data.label_lists import list_items

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_LETTERS = rf"[[\p{{L}}\p{{N}}\p{{M}}]&&[^{_UNSPACED}]]+"
WORD = rf"https?://\S*[\w/]|{_LETTERS}|\S\p{{M}}*"
"""A link, a run of letters and digits, or any other character. Chinese, Japanese and Thai go by the character."""
_WHOLE_WORD = rf"{_LETTERS}(?:['\x{{2019}}]{_LETTERS})+|{WORD}"
_TOKEN_LIST = re.compile(r"""\s*\[\s*['"].*['"]\s*\]\s*|\[\]""", re.DOTALL)
_NO_BREAK_SPACE = "\u00a0"


@dataclass(frozen=True)
class Words:
    """A text with each word's start and end, in characters."""

    text: str
    offsets: list[tuple[int, int]]

    @classmethod
    def of(cls, cell: str) -> "Words":
        """The words of a cell that holds raw text or a list of tokens.

        >>> Words.of("Hi, New York!").offsets, Words.of('["Hi", "@you"]').offsets
        ([(0, 2), (2, 3), (4, 7), (8, 12), (12, 13)], [(0, 2), (3, 7)])
        """
        if (tokens := listed_tokens(cell)) is not None:
            return cls.from_tokens(tokens)
        return cls(cell, [offsets for _, offsets in _splitter(WORD).pre_tokenize_str(cell)])

    @classmethod
    def from_tokens(cls, tokens: Sequence[str]) -> "Words":
        """The text is the tokens with a space between."""
        offsets = []
        start = 0
        for token in tokens:
            offsets.append((start, start + len(token)))
            start += len(token) + 1
        return cls(" ".join(tokens), offsets)

    @property
    def tokens(self) -> list[str]:
        return [self.text[start:end] for start, end in self.offsets]

    @property
    def spaced(self) -> str:
        """The words with one space between, and none inside them."""
        return spaced(self.tokens)


def spaced(tokens: Iterable[str]) -> str:
    return " ".join([token.replace(" ", _NO_BREAK_SPACE) or _NO_BREAK_SPACE for token in tokens])


def listed_tokens(cell: str) -> list[str] | None:
    """The tokens of a cell that holds a list of them, as JSON, Python or NumPy writes it. None for any other cell."""
    if not _TOKEN_LIST.fullmatch(cell):
        return None
    try:
        return list(map(str, json.loads(cell)))
    except (ValueError, RecursionError):
        return list_items(cell.strip(), keep_blank=True)


def word_bounds(text: str) -> list[tuple[int, int]]:
    """The start and end of each word as a reader sees it, which an apostrophe does not end.

    >>> word_bounds("It isn't!")
    [(0, 2), (3, 8), (8, 9)]
    """
    return [offsets for _, offsets in _splitter(_WHOLE_WORD).pre_tokenize_str(text)]


@cache
def _splitter(word: str) -> pre_tokenizers.PreTokenizer:
    return pre_tokenizers.Split(Regex(word), "removed", invert=True)
