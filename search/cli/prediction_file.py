"""Streams a table through a model into a file of predictions."""

import heapq
import logging
import random
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from model.data.examples import list_rows
from model.data.io.tables import ID_NAME, Table
from model.data.io.writers import writer_for, written_columns
from model.data.shift import MOST_ROWS
from model.errors import InputError
from model.predictor import Predictor
from model.tasks.base import Task
from model.utils.files import atomic
from model.wording import counted
from search.cli.log import SlowProgress

_ROWS_AT_ONCE = 5_000
_EXPLAINED_AT_ONCE = 50
_ANSWER_COLUMN = re.compile(r"prediction|abstained|tokens|tags|explanation|probability_.*", re.DOTALL)

logger = logging.getLogger(__name__)


def check_target(out: Path, *inputs: Path) -> None:
    """Raise `InputError` unless `out` is a new file, an empty one or earlier predictions, in a format we write."""
    if _is_filled(out, inputs) and not _holds_only_predictions(out):
        raise InputError(f"--out {out} may hold more than earlier predictions. Name a new file, or delete that one.")


def check_new_target(out: Path) -> None:
    """As `check_target`, for a list that people work in by hand."""
    if _is_filled(out, ()):
        raise InputError(f"--out {out} exists, and may hold your own labels. Name a new file, or delete that one.")


def _is_filled(out: Path, inputs: Sequence[Path]) -> bool:
    """Raises `InputError` if it can't be written at all."""
    if out.exists() and (not out.is_file() or out.parent == Path("/dev") or any(map(out.samefile, inputs))):
        raise InputError(f"--out {out} is a folder, a device or the input file. Name a new file.")
    writer_for(out)  # refuses a format before any time is spent
    return out.exists() and out.stat().st_size > 0


def _holds_only_predictions(file: Path) -> bool:
    """Going by its columns. A CoNLL file has none, and its tags can't be told from labels."""
    columns = written_columns(file)
    answers = columns[1:] if columns and ID_NAME.fullmatch(columns[0]) else columns
    return answers[:1] == ["prediction"] and all(map(_ANSWER_COLUMN.fullmatch, answers))


def write_frame(out: Path, frame: pd.DataFrame) -> None:
    parts = (frame.iloc[start : start + _ROWS_AT_ONCE] for start in range(0, len(frame), _ROWS_AT_ONCE))
    with atomic(out) as draft:
        writer_for(out)(draft, frame.iloc[:0], parts)


def text_columns(task: Task, table: Table, named: list[str] | None) -> list[str]:
    """The columns to read the task's texts from, which `--text` may have `named`. Its side columns must be there."""
    columns = named or task.text_columns(table.find)
    if len(columns) != len(task.text):
        raise InputError(f"--text: the task {task.name} reads {counted(len(task.text), 'column')}.")
    require_columns(table, columns, "--text")
    for name in task.side_names:
        table.require(name)
    return list(columns)


def require_columns(table: Table, columns: list[str], flag: str) -> None:
    """Raise `InputError` if the table lacks one of `columns`. The message names `flag` as the way to choose others."""
    try:
        for column in columns:
            table.require(column)
    except InputError as error:
        raise InputError(f"{error} To read other columns, give {flag}.") from error


def predict_file(
    predictor: Predictor, task: Task, table: Table, columns: list[str], out: Path, explains: bool = False
) -> list[tuple[str, ...]]:
    """Predict `task` from the text `columns` of each row, write the results to `out`, and print how many there were.

    Returns a random sample of the texts that were read.
    """
    count, empty, sample = _write(predictor, task, table, columns + task.side_names, out, explains)
    if empty:
        logger.warning(f"{table.path}: no prediction for {list_rows(empty)}, for an empty text.")
    print(f"Wrote {count:,} rows to {out}")
    return list(task.texts_in(list(filter(task.can_read, map(task.input_of, sample)))))


def _write(
    predictor: Predictor, task: Task, table: Table, columns: list[str], out: Path, explains: bool
) -> tuple[int, list[int], list[tuple[str, ...]]]:
    """Write in chunks. Returns the row count, the rows with an empty text, counted from 1, and some rows' cells."""
    id_columns = [table.id_column] if table.id_column else []
    count = 0
    empty: list[int] = []
    chance = random.Random(0)
    drawn: list[tuple[float, tuple[str, ...]]] = []
    console = Console(stderr=True)
    parts = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()

    def predicted(rows: list[tuple[str, ...]]) -> pd.DataFrame:
        cells = pd.DataFrame([row[: len(columns)] for row in rows], columns=task.text + task.side_names)
        frame = predictor.explain(cells, task.name, progress=False) if explains else predictor.predict(cells, task.name)
        if task.column_types["prediction"] == "string":
            frame["prediction"] = frame["prediction"].astype("str")
        if id_columns:
            frame.insert(0, id_columns[0], pd.array([row[-1].strip() for row in rows], "str"))
        return frame

    def frames(progress: Progress) -> Iterator[pd.DataFrame]:
        nonlocal count
        total = table.count() if console.is_terminal or explains else None
        bar = progress.add_task("", total=total)
        size = _EXPLAINED_AT_ONCE if explains else _ROWS_AT_ONCE
        log_progress = SlowProgress()
        for rows in table.rows(columns + id_columns, size, strip=False):  # spans count a text's first spaces
            frame = predicted(rows)
            is_empty = frame["prediction"].isna() & ~frame.get("abstained", np.False_)
            empty.extend(frame.index[is_empty] + count + 1)
            yield frame
            count += len(rows)
            drawn[:] = heapq.nsmallest(MOST_ROWS, drawn + [(chance.random(), row[: len(columns)]) for row in rows])
            progress.update(bar, completed=count)
            if total and not console.is_terminal:
                log_progress("Explaining rows", count, total)

    with (
        atomic(out) as draft,
        Progress(*parts, console=console, transient=True, disable=not console.is_terminal) as progress,
    ):
        writer_for(out)(draft, predicted([]), frames(progress))
    return count, empty, [cells for _, cells in drawn]
