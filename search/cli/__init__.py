"""The command line: arguments, exit codes, signals and everything that is printed.

This module is the frame that every command shares: its parser, the common flags and its exit.
"""

import argparse
import gc
import shlex
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from model.errors import InputError
from model.utils.user_code import import_code
from search.cli.interrupts import Interrupts
from search.cli.log import printing
from search.utils.errors import SearchError
from search.utils.formatting import parse_duration
from search.utils.process_state import Forgiving, library_settings
from search.utils.shipped import here_or_shipped as here_or_shipped

if TYPE_CHECKING:
    from model.data.io.options import ReadOptions

DONE = 0
FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130


class _Unexplained(Exception):
    """Carries its cause past `exit_with`, which would print that as one line."""


@contextmanager
def showing_tracebacks() -> Iterator[None]:
    """Any error inside ends the command with its own traceback, where a debugger can look at it."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (InputError, SearchError, OSError) as error:
        raise _Unexplained from error


def exit_with(main: Callable[[], int]) -> NoReturn:
    """Run a command, and end the process with its exit code."""
    # Imports and rows make millions of lasting objects, which the default threshold walks over and over.
    gc.set_threshold(200_000)
    try:
        # Left to their defaults, these signals would end the process before it deletes its drafts.
        with library_settings(), printing(), Interrupts([signal.SIGTERM, signal.SIGHUP]).listening():
            code = main()
        sys.stdout.flush()
    except _Unexplained as carrier:
        original = carrier.__cause__ or carrier
        raise original from original.__cause__
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        Forgiving(sys.stdout).flush()
        code = INTERRUPTED
    except (InputError, SearchError, OSError) as error:
        print(f"error: {error}", file=Forgiving(sys.stderr))
        bad_path = isinstance(error, PermissionError | NotADirectoryError | IsADirectoryError | FileExistsError)
        code = BAD_INPUT if isinstance(error, InputError) or bad_path else FAILED
    except KeyboardInterrupt:
        print("Interrupted.", file=Forgiving(sys.stderr))
        code = INTERRUPTED
    gc.freeze()  # spares the exit a last walk
    sys.exit(code)


def new_parser(command: str, description: str | None, example: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=f"python -m search.{command}",
        description=description,
        epilog=f"example:\n  python -m search.{command} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def add_tracking_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tracking-uri", metavar="URI", help="MLflow's address (default: $MLFLOW_TRACKING_URI, or ./mlflow.db)"
    )


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, or one GPU as in cuda:1 (default: a GPU where there is one)")


def add_import_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="FILE.py",
        help="a file or module that registers your own metric, loss, pooling or head; repeatable",
    )


def import_flags(imports: Iterable[str]) -> str:
    """The flags that import these again, to add to a command that is printed."""
    return "".join(f" --import {shlex.quote(name)}" for name in imports)


def run_imports(args: argparse.Namespace) -> None:
    for name in args.imports:
        import_code(name)


def add_record_arguments(parser: argparse.ArgumentParser) -> None:
    add_tracking_argument(parser)
    add_runs_argument(parser)


def add_runs_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runs-dir", type=Path, default=Path("runs"), metavar="DIR", help="where searches are kept (default: ./runs)"
    )


def add_reading_arguments(parser: argparse.ArgumentParser, prefix: str = "", of: str = "a file") -> None:
    """The reading options of a tasks file, as flags."""
    group = parser.add_argument_group(f"reading options, where {of} leaves doubt")

    def add(flag: str, **settings: Any) -> None:
        group.add_argument(f"--{prefix}{flag}", **settings)

    true_or_false: dict[str, Any] = {"type": str.lower, "choices": ["true", "false"]}
    add("header", help="false if the first row is data; columns are then 1, 2, ...", **true_or_false)
    add("delimiter", type=lambda text: text.replace("\\t", "\t"), help="the character between cells")
    add("quoting", help='false reads " as plain text', **true_or_false)
    add("ragged", help="true accepts rows with more or fewer cells than the first", **true_or_false)
    add("skip-rows", type=int, metavar="N", help="the number of lines above the header")
    add("encoding", help="utf-8 (the default), cp1252, utf-16 or another")
    add("sheet", help="the sheet of an Excel file (default: the first)")


def reading_options(args: argparse.Namespace, prefix: str = "") -> "ReadOptions":
    from model.data.io.options import ReadOptions

    flags = {key: getattr(args, prefix.replace("-", "_") + key) for key in ReadOptions.model_fields}
    given = {key: value for key, value in flags.items() if value is not None}
    return ReadOptions.parse(given, "option")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def duration(text: str) -> float:
    try:
        return parse_duration(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
