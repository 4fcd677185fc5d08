"""Progress for work that is usually over at once, and now and then takes minutes."""

import sys
import time

SECONDS_BETWEEN_LINES = 5.0


class Waiting:
    """A progress callback that prints a line to stderr every few seconds, and nothing if the work is quick."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, work: str, done: int, total: int) -> None:
        if time.monotonic() - self._last >= SECONDS_BETWEEN_LINES:
            print(f"{work}: {done:,} of {total:,}", file=sys.stderr, flush=True)
            self._last = time.monotonic()
