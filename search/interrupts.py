"""Ctrl-C, SIGTERM, a closed terminal and a closed pipe all ask a search to pause."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from search.streams import Forgiving

SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
_ECHO_SECONDS = 1.0  # `timeout` and `make` pass on a signal that the process group has had already


class Interrupts:
    """The first raises KeyboardInterrupt, unless it is deferred. A later Ctrl-C or SIGTERM always does."""

    def __init__(self) -> None:
        self._first: float | None = None
        self._is_deferred = False
        self._previous: dict[signal.Signals, Any] = {}
        self.is_impatient = False
        """Whether the user has asked a second time."""

    @property
    def is_requested(self) -> bool:
        return self._first is not None

    @contextmanager
    def listening(self) -> Iterator[None]:
        self._previous = {number: signal.getsignal(number) for number in SIGNALS}
        if self._previous[signal.SIGHUP] == signal.SIG_IGN:  # under nohup
            del self._previous[signal.SIGHUP]
        self.install()
        out, err = Forgiving(sys.stdout), Forgiving(sys.stderr, lambda: signal.raise_signal(signal.SIGHUP))
        try:
            with redirect_stdout(out), redirect_stderr(err):
                yield
        finally:
            out.flush()
            for number, handler in self._previous.items():
                signal.signal(number, signal.SIG_IGN if self.is_requested and number == signal.SIGHUP else handler)

    def install(self) -> None:
        """Call this again after a library has set handlers of its own."""
        for number in self._previous:
            signal.signal(number, self._handle)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Inside, the first interrupt only sets `is_requested`."""
        self._is_deferred = True
        try:
            yield
        finally:
            self._is_deferred = False

    def _handle(self, number: int, frame: object) -> None:
        if self._first is None:
            self._first = time.monotonic()
            if not self._is_deferred:
                raise KeyboardInterrupt
        elif number != signal.SIGHUP and time.monotonic() - self._first > _ECHO_SECONDS:
            self.is_impatient = True
            raise KeyboardInterrupt
