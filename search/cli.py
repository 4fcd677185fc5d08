"""What the commands share: argument types, exit codes and error messages."""

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from model.errors import InputError

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PACKAGE = Path(__file__).parent


class SearchError(RuntimeError):
    """A failure that is not the input's fault, and whose message says all there is to say."""


def new_parser(command: str, description: str | None, example: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=f"python -m search.{command}",
        description=description,
        epilog=f"example:\n  python -m search.{command} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def add_record_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tracking-uri", metavar="URI", help="MLflow's address (default: $MLFLOW_TRACKING_URI, or ./mlflow.db)"
    )
    parser.add_argument(
        "--runs-dir", type=Path, default=Path("runs"), metavar="DIR", help="where searches are kept (default: ./runs)"
    )


def exit_with(main: Callable[[], int]) -> NoReturn:
    try:
        code = main()
    except (InputError, SearchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        bad_path = isinstance(error, PermissionError | NotADirectoryError | IsADirectoryError | FileExistsError)
        code = BAD_INPUT if isinstance(error, InputError) or bad_path else FAILED
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        code = INTERRUPTED
    sys.exit(code)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def duration(text: str) -> float:
    """Seconds.

    >>> duration("1h30m"), duration("90s")
    (5400.0, 90.0)
    """
    part = r"(\d+(?:\.\d+)?)([smhd])"
    if not re.fullmatch(f"({part})+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90s, 45m or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, text))


def here_or_shipped(text: str) -> Path:
    """A path from the command line. One under `spaces/` that isn't here means the file shipped with the package."""
    path = Path(text).expanduser()
    if path.exists() or path.parts[:1] != ("spaces",):
        return path
    return next((root / path for root in (_PACKAGE / "shipped", _PACKAGE.parent) if (root / path).exists()), path)
