"""Prints the log of the `search` package, and logs the lines that several commands share.

Modules log progress at INFO, and at WARNING what the user may need to act on. A program that has set up `logging` gets
both through its own handlers, and then nothing here prints.
"""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from search.utils.formatting import listed_scores

if TYPE_CHECKING:
    from model.tasks.base import Task
    from model.training.trainer import Evaluation

SECONDS_BETWEEN_LINES = 5.0

logger = logging.getLogger(__name__)
_package_logger = logging.getLogger("search")


class _Printer(logging.Handler):
    """Hands each bare message to a function. Errors pass through, so that a closed pipe ends a command."""

    def __init__(self, print_line: Callable[[str], None]) -> None:
        super().__init__()
        self._print_line = print_line

    def emit(self, record: logging.LogRecord) -> None:
        self._print_line(record.getMessage())


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


@contextmanager
def printing(print_line: Callable[[str], None] = _to_stderr) -> Iterator[None]:
    """Inside, the log goes to `print_line` alone. It includes progress, unless the program has raised the level."""
    handlers = _package_logger.handlers
    level = _package_logger.level
    propagates = _package_logger.propagate
    _package_logger.handlers = [_Printer(print_line)]
    _package_logger.propagate = False
    if level == logging.NOTSET and _package_logger.getEffectiveLevel() == logging.WARNING:  # Python's defaults
        _package_logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        _package_logger.handlers = handlers
        _package_logger.propagate = propagates
        _package_logger.setLevel(level)


def printing_by_default(print_line: Callable[[str], None] = _to_stderr) -> AbstractContextManager[None]:
    """`printing`, unless the program has handlers of its own for the log.

    Code that only warns can do without this: where there is no handler, Python prints warnings itself.
    """
    if _package_logger.hasHandlers() and not _is_printing():
        return nullcontext()
    return printing(print_line)


@contextmanager
def warnings_only() -> Iterator[None]:
    """Inside, progress is neither printed nor passed to the program's handlers."""
    level = _package_logger.level
    _package_logger.setLevel(max(_package_logger.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        _package_logger.setLevel(level)


def prints_progress() -> bool:
    """Whether progress is printed here, and so may also be drawn as a live display."""
    return _is_printing() and _package_logger.isEnabledFor(logging.INFO)


def _is_printing() -> bool:
    return any(isinstance(handler, _Printer) for handler in _package_logger.handlers)


class SlowProgress:
    """A progress callback that logs a line every few seconds, and nothing if the work is quick."""

    def __init__(self) -> None:
        self._logged_at = time.monotonic()

    def __call__(self, work: str, done: int, total: int) -> None:
        if time.monotonic() - self._logged_at >= SECONDS_BETWEEN_LINES:
            with printing_by_default():
                logger.info(f"{work}: {done:,} of {total:,}")
            self._logged_at = time.monotonic()


def log_step(evaluation: "Evaluation", steps: int, tasks: "Sequence[Task]") -> None:
    """Log one evaluation of a student, which trains for `steps` in all."""
    logger.info(f"step {evaluation.step}/{steps}: {listed_scores(tasks, evaluation.dev.scores)}")
