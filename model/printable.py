"""Escapes control characters, so that text from a user's files is safe to print on a terminal."""

import re

# Control characters other than tab and line feed, the marks that reverse the direction of text, and non-characters.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    r"""The text with its control characters replaced by escape sequences.

    >>> print(printable("\x1b[31mred"))
    \x1b[31mred
    """
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
