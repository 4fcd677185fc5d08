"""Writes users' text into Markdown, where it stays text."""

import re
from collections.abc import Sequence

from model.printable import printable


def as_markdown(text: str) -> str:
    """The text on one line, with Markdown and HTML syntax escaped."""
    return re.sub(r"[\\`*_<>|&!~]|\](?=\()", r"\\\g<0>", printable(" ".join(text.split())))


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(as_markdown, line))} |" for line in lines)
