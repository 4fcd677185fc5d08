"""Reads fastText's training format: `__label__NAME` words and a text on each line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from model.data.io.options import ReadOptions, Source
from model.data.io.text import open_text

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s?")


def is_fasttext(path: Path, options: ReadOptions) -> bool:
    """Whether the file starts with a `__label__` word. False if `header: false` or a delimiter marks it as a table."""
    with open_text(path, options.encoding) as file:
        return options.header and not options.delimiter and bool(re.match(r"\s*__label__[^\s,;|]+\s", file.read(999)))


def read_fasttext(path: Path, options: ReadOptions) -> Source:
    """Read the columns `text` and `label`. If any line has several labels, every label cell is a JSON list."""

    def lines() -> Iterator[str]:
        with open_text(path, options.encoding) as file:
            yield from filter(str.strip, file)

    several = any(len(_LABEL.findall(line)) > 1 for line in lines())

    def row(line: str) -> list[str]:
        labels = _LABEL.findall(line)
        cell = json.dumps(labels, ensure_ascii=False, separators=(",", ":")) if several else "".join(labels)
        return [_LABEL.sub("", line), cell]

    return Source(["text", "label"], lambda: map(row, lines()))
