"""The command line: arguments, exit codes, signals and everything that is printed."""

import sys

from search.cli.arguments import (
    add_device_argument,
    add_import_argument,
    add_reading_arguments,
    add_record_arguments,
    add_runs_argument,
    add_tracking_argument,
    duration,
    new_parser,
    positive,
    reading_options,
    run_imports,
)
from search.cli.exit_codes import BAD_INPUT, DONE, FAILED, INTERRUPTED, exit_with
from search.utils.errors import SearchError
from search.utils.shipped import here_or_shipped

__all__ = [
    "BAD_INPUT",
    "DONE",
    "FAILED",
    "INTERRUPTED",
    "SearchError",
    "add_device_argument",
    "add_import_argument",
    "add_reading_arguments",
    "add_record_arguments",
    "add_runs_argument",
    "add_tracking_argument",
    "duration",
    "exit_with",
    "here_or_shipped",
    "new_parser",
    "note",
    "positive",
    "reading_options",
    "run_imports",
]


def note(text: str) -> None:
    """Print a line that is not a result."""
    print(text, file=sys.stderr)
