"""What the commands share: argument types, exit codes and error messages."""

import argparse
import gc
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from model.errors import InputError
from search.streams import Forgiving

if TYPE_CHECKING:
    from model.data.dialect import ReadOptions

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


def add_tracking_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tracking-uri", metavar="URI", help="MLflow's address (default: $MLFLOW_TRACKING_URI, or ./mlflow.db)"
    )


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, or one GPU as in cuda:1 (default: a GPU where there is one)")


def add_record_arguments(parser: argparse.ArgumentParser) -> None:
    add_tracking_argument(parser)
    parser.add_argument(
        "--runs-dir", type=Path, default=Path("runs"), metavar="DIR", help="where searches are kept (default: ./runs)"
    )


def add_reading_arguments(parser: argparse.ArgumentParser, prefix: str = "", of: str = "a file") -> None:
    """The reading options of a tasks file, as flags."""
    group = parser.add_argument_group(f"reading options, where {of} leaves doubt")

    def add(flag: str, **settings: Any) -> None:
        group.add_argument(f"--{prefix}{flag}", **settings)

    truth: dict[str, Any] = {"type": str.lower, "choices": ["true", "false"]}
    add("header", help="false if the first row is data; columns are then 1, 2, ...", **truth)
    add("delimiter", type=lambda text: text.replace("\\t", "\t"), help="the character between cells")
    add("quoting", help='false reads " as plain text', **truth)
    add("ragged", help="true accepts rows with more or fewer cells than the first", **truth)
    add("skip-rows", type=int, metavar="N", help="the number of lines above the header")
    add("encoding", help="utf-8 (the default), cp1252, utf-16 or another")
    add("sheet", help="the sheet of an Excel file (default: the first)")


def reading_options(args: argparse.Namespace, prefix: str = "") -> "ReadOptions":
    from model.data.dialect import ReadOptions

    flags = {key: getattr(args, prefix.replace("-", "_") + key) for key in ReadOptions.model_fields}
    given = {key: value for key, value in flags.items() if value is not None}
    return ReadOptions.parse(given, "option")


def exit_with(main: Callable[[], int]) -> NoReturn:
    # Imports and rows make millions of lasting objects, which the default threshold walks over and over.
    gc.set_threshold(200_000)
    try:
        code = main()
        sys.stdout.flush()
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
    return shipped(path)


def shipped(path: Path) -> Path:
    return next((root / path for root in (_PACKAGE / "shipped", _PACKAGE.parent) if (root / path).exists()), path)
