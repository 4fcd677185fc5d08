"""Reads a treebank with a label on every node, such as SST's: one `(label child ...)` tree a line or a row."""

import re
from collections.abc import Iterable
from pathlib import Path

from model.data.io.tables import SELF_DESCRIBING_SUFFIXES, Table
from model.data.io.text import format_suffix
from model.errors import InputError

_PIECE = re.compile(r"\([^ ()]*|\)|[^ ()]+")  # only a plain space divides: some tokens hold a no-break space


def phrases_of(tree: str) -> list[tuple[str, str]]:
    """The (phrase, label) of every node in one tree, children first.

    >>> phrases_of("(3 (2 a) (4 gem))")
    [('a', '2'), ('gem', '4'), ('a gem', '3')]
    """
    words: list[str] = []
    open_nodes = []
    phrases = []
    for piece in _PIECE.findall(tree):
        if piece.startswith("("):
            open_nodes.append((piece[1:], len(words)))
        elif not open_nodes:
            raise ValueError(f"{piece[:20]!r} is outside any bracket")
        elif piece == ")":
            label, start = open_nodes.pop()
            phrases.append((" ".join(words[start:]), label))
        else:
            words.append(piece)
    if open_nodes:
        raise ValueError("a bracket is not closed")
    return phrases


def read_phrases(path: Path, min_words: int, column: str) -> list[tuple[str, str, int]]:
    """Each distinct phrase, with its label and the line that it first occurs on.

    A Parquet, Arrow or JSON file has its trees in `column`, and each of its rows counts as a line.
    """
    found: dict[str, tuple[str, str, int]] = {}
    for number, line in enumerate(_lines(path, column), 1):
        try:
            for text, label in phrases_of(line.decode("utf-8-sig").strip()):
                if text and text.count(" ") + 1 >= min_words:
                    found.setdefault(text, (text, label, number))
        except ValueError as error:
            raise InputError(f"{path}, line {number} is not a `(label child ...)` tree in UTF-8: {error}.") from error
    return list(found.values())


def _lines(path: Path, column: str) -> Iterable[bytes]:
    if format_suffix(path) in SELF_DESCRIBING_SUFFIXES:
        return map(str.encode, Table(path).column(column))
    return path.read_bytes().splitlines()
