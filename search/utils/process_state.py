"""Changes to the whole process that last only as long as a call, so that a program which calls us stays as it was."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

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
    environment, exception_hook = dict(os.environ), sys.excepthook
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
