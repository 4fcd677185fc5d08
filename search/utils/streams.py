"""Output that may lose its reader, or its disk, without ending the program."""

import os
from collections.abc import Callable
from typing import Any, TextIO


class Forgiving:
    """A text stream that, after its first failed write, calls `on_loss` and discards all output."""

    def __init__(self, stream: TextIO, on_loss: Callable[[], None] = lambda: None) -> None:
        self._stream, self._on_loss = stream, on_loss

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError:
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, self._stream.fileno())  # what is still buffered would fail again at the exit
            os.close(nowhere)
            self._on_loss()
