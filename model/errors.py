"""The error for bad input that the user can correct."""

from collections.abc import Iterable
from difflib import get_close_matches

from model.wording import printable


class InputError(ValueError):
    """Bad input. The message names the place, the cause and the remedy."""

    def __str__(self) -> str:
        return printable(super().__str__())  # it may quote a file


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence for an error about an unknown name: the closest known name, or else all of them.

    >>> suggest("schedular", ["lr", "scheduler"])
    "Did you mean 'scheduler'?"
    >>> suggest("zzz", ["lr", "scheduler"])
    'Choose from: lr, scheduler.'
    """
    names = list(known)
    close = get_close_matches(str(name), names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(names)}."
