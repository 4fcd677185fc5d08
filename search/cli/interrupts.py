"""Ctrl-C, SIGTERM, a closed terminal and a closed pipe all ask a search to pause."""

import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from search.engine.pause import Pause
from search.utils.process_state import Forgiving

COMMAND_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
_ECHO_SECONDS = 1.0  # `timeout` and `make` pass on a signal that the process group has had already


def library_signals() -> list[signal.Signals]:
    """In another program, only Ctrl-C is borrowed, and only if that program leaves it to Python."""
    is_free = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    return [signal.SIGINT] if is_free and threading.current_thread() is threading.main_thread() else []


@contextmanager
def pausing_if_output_closes() -> Iterator[None]:
    """Inside, a closed stderr counts as a hang-up, and no write to stdout or stderr raises an error."""
    out = Forgiving(sys.stdout)
    err = Forgiving(sys.stderr, lambda: signal.raise_signal(signal.SIGHUP))
    try:
        with redirect_stdout(out), redirect_stderr(err):
            yield
    finally:
        out.flush()


class Interrupts(Pause):
    """The first signal raises KeyboardInterrupt, unless it is deferred. A later Ctrl-C or SIGTERM always does."""

    def __init__(self, signals: Iterable[signal.Signals]) -> None:
        self._signals = list(signals)
        self._requested_at = 0.0
        self._is_deferred = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        previous = {number: signal.getsignal(number) for number in self._signals}
        if previous.get(signal.SIGHUP) == signal.SIG_IGN:  # under nohup
            del previous[signal.SIGHUP]
        for number in previous:
            signal.signal(number, self._handle)
        try:
            yield
        finally:
            for number, handler in previous.items():
                is_ending = self.is_requested or signal.getsignal(number) == signal.SIG_IGN  # as an inner block left it
                signal.signal(number, signal.SIG_IGN if is_ending and number == signal.SIGHUP else handler)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Inside, the first interrupt only sets `is_requested`."""
        self._is_deferred = True
        try:
            yield
        finally:
            self._is_deferred = False

    def _handle(self, number: int, frame: object) -> None:
        if not self.is_requested:
            self._requested_at = time.monotonic()
            self.is_requested = True
            if not self._is_deferred:
                raise KeyboardInterrupt
        elif number != signal.SIGHUP and time.monotonic() - self._requested_at > _ECHO_SECONDS:
            self.is_impatient = True
            raise KeyboardInterrupt
