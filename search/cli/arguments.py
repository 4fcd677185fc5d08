"""The flags and argument types that several commands share."""

import argparse
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from model.errors import InputError
from model.utils.user_code import import_code
from search.utils.formatting import parse_duration

if TYPE_CHECKING:
    from model.data.io.options import ReadOptions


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

    truth: dict[str, Any] = {"type": str.lower, "choices": ["true", "false"]}
    add("header", help="false if the first row is data; columns are then 1, 2, ...", **truth)
    add("delimiter", type=lambda text: text.replace("\\t", "\t"), help="the character between cells")
    add("quoting", help='false reads " as plain text', **truth)
    add("ragged", help="true accepts rows with more or fewer cells than the first", **truth)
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
