"""Streams a table through a model into a CSV file."""

import re
import sys
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from model.data.examples import list_rows
from model.data.tables import Table
from model.data.tasks import Task
from model.errors import InputError
from model.files import atomic
from model.predictor import Predictor

_ROWS_AT_ONCE = 5_000
_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running the cell as a formula.

    >>> as_text("=1+1"), as_text("-1"), as_text("+")
    ("'=1+1", '-1', '+')
    """
    return f"'{cell}" if len(cell) > 1 and cell[0] in "=+-@" and not _NUMBER.fullmatch(cell) else cell


def check_target(out: Path, *inputs: Path) -> None:
    if out.exists() and (not out.is_file() or out.parent == Path("/dev") or any(map(out.samefile, inputs))):
        raise InputError(f"--out {out} is a folder, a device or the input file. Name a new file.")


def require_columns(table: Table, columns: list[str], flag: str) -> None:
    try:
        for column in columns:
            table.require(column)
    except InputError as error:
        raise InputError(f"{error} To read other columns, give {flag}.") from error


def predict_file(predictor: Predictor, task: Task, table: Table, columns: list[str], out: Path) -> None:
    count, empty = _write(predictor, task, table, columns, out)
    if empty:
        print(f"{table.path}: no prediction for {list_rows(empty)}, for an empty text.", file=sys.stderr)
    print(f"Wrote {count:,} rows to {out}")


def _write(predictor: Predictor, task: Task, table: Table, columns: list[str], out: Path) -> tuple[int, list[int]]:
    """Returns the number of rows, and those of them that had an empty text."""
    id_columns = [table.id_column] if table.id_column else []
    count, empty = 0, []
    console = Console(stderr=True)
    parts = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with (
        atomic(out) as draft,
        draft.open("w", encoding="utf-8", newline="") as file,
        Progress(*parts, console=console, transient=True, disable=not console.is_terminal) as progress,
    ):

        def write(rows: list[tuple[str, ...]], header: bool = False) -> None:
            frame = predictor.predict([row[: len(columns)] for row in rows], task.name)
            empty.extend(frame.index[frame["prediction"].isna()] + count + 1)
            if task.classifies:
                frame["prediction"] = frame["prediction"].map(as_text, na_action="ignore")
            if id_columns:
                frame.insert(0, id_columns[0], [as_text(row[-1]) for row in rows])
            frame.to_csv(file, header=header, index=False, lineterminator="\n")

        bar = progress.add_task("", total=table.count() if console.is_terminal else None)
        write([], header=True)
        for rows in table.rows(columns + id_columns, _ROWS_AT_ONCE):
            write(rows)
            count += len(rows)
            progress.update(bar, completed=count)
    return count, empty
