"""Guards the process's own state, so that a program which calls us stays as it was, and outlives a lost stream."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

LIBRARY_DEFAULTS = {
    # These report home unless told not to. Some read the switch only as they are imported.
    "RAY_USAGE_STATS_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # MLflow's own retries block for minutes, and can create a run twice. The publisher retries instead.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def set_library_defaults() -> None:
    """Set the environment variables of `LIBRARY_DEFAULTS` that the user has not."""
    for name, value in LIBRARY_DEFAULTS.items():
        os.environ.setdefault(name, value)


@contextmanager
def library_settings() -> Iterator[None]:
    """Inside, `LIBRARY_DEFAULTS` hold. Afterwards the environment and the exception hook are as before."""
    environment = dict(os.environ)
    exception_hook = sys.excepthook
    set_library_defaults()
    try:
        yield
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        sys.excepthook = exception_hook


@contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Afterwards, put back any handler that was replaced. Ray and Tune each set their own."""
    handlers = {number: signal.getsignal(number) for number in signal.Signals}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if handler is not None and signal.getsignal(number) != handler:  # None is a handler set outside Python
                signal.signal(number, handler)


@contextmanager
def quiet_loggers(*names: str) -> Iterator[None]:
    """Silence these loggers. Import their libraries first, since an import sets a logger's level."""
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


class Forgiving:
    """A text stream that, after its first failed write, calls `on_loss` and discards all output."""

    def __init__(self, stream: TextIO, on_loss: Callable[[], None] = lambda: None) -> None:
        self._stream = stream
        self._on_loss = on_loss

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
