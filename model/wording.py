"""Words text for users: plurals, and escaping, so that their own text stays text on a terminal or in Markdown."""

import re
from collections.abc import Sequence

# Control characters other than tab and line feed, the marks that reverse the direction of text, and non-characters.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def plural(noun: str, count: int) -> str:
    """
    >>> plural("trial", 1), plural("trial", 0)
    ('trial', 'trials')
    """
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "trial"), counted(3, "CPU core")
    ('1 trial', '3 CPU cores')
    """
    return f"{count} {plural(noun, count)}"


def printable(text: str) -> str:
    r"""The text with its control characters replaced by escape sequences.

    >>> print(printable("\x1b[31mred"))
    \x1b[31mred
    """
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def as_markdown(text: str) -> str:
    """The text on one line, with Markdown and HTML syntax escaped."""
    return re.sub(r"[\\`*_<>|&!~]|\](?=\()", r"\\\g<0>", printable(" ".join(text.split())))


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(as_markdown, line))} |" for line in lines)
