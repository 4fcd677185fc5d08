"""The rules of earlier `reading` versions, by which a search that began with them still sees the same rows.

Each class overrides what has changed since, and nothing here may change. It serves only files that such a search has
already accepted, so it checks nothing.
"""

import gzip
import shutil
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from model.data.dev_split import HELD_OUT_SHARE, SplitTask, made_scorable
from model.data.examples import Examples
from model.data.io.binary import SHEET_SUFFIXES, connect, explaining_errors, literal, query_source, sheet_frame
from model.data.io.conll import CONLL_SUFFIXES, ConllFile, Sentence, is_free_comment
from model.data.io.json_rows import JSON_SUFFIXES
from model.data.io.options import MAX_CELL, ReadOptions, Source
from model.data.io.tables import Table
from model.data.reader import ExampleReader, LabelSetReader
from model.data.reading import CHECKS_LABELS, FIRST_READING, KEEPS_PARTLY_EMPTY
from model.data.spans import Counting, Span, listed_spans
from model.data.tag_reader import Rows, TagReader
from model.data.tags import TAG

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def table_for_reading(path: Path, options: ReadOptions, reading: int) -> Table:
    """The table, as that version of the rules reads it."""
    if reading == FIRST_READING:
        return _DuckDBTable(path, options)
    return _EarlierTable(path, options) if reading < CHECKS_LABELS else Table(path, options)


def reader_for_reading(reader: ExampleReader, reading: int) -> ExampleReader:
    """The reader, with that version of the rules."""
    if reading >= CHECKS_LABELS:
        return reader
    earlier = {ExampleReader: _EarlierReader, LabelSetReader: _EarlierLabelSetReader, TagReader: _EarlierTagReader}
    return earlier[type(reader)](**vars(reader), reading=reading)


def random_split(hashes: np.ndarray, tasks: Sequence[SplitTask]) -> np.ndarray:
    """Whether each unit is held out, in a search from before `WITHOUT_OVERLAP`. Each has a chance of a tenth."""
    held = hashes < HELD_OUT_SHARE
    for task in tasks:
        # One author called "anonymous" may have written most of the file.
        held &= np.bincount(task.units, minlength=len(hashes)) <= max(HELD_OUT_SHARE * len(task.units), 1)
        if task.are_classes:
            for stratum in np.setdiff1d(task.strata, task.strata[~held[task.units]]):
                own = task.units[task.strata == stratum]
                held[own[hashes[own].argmax()]] = False
    return made_scorable(held, hashes, tasks)


@dataclass(frozen=True)
class _EarlierReader(ExampleReader):
    """Before `CHECKS_LABELS`, an annotator's verdicts were ignored and a spreadsheet's totals were rows."""

    reading: int = field(kw_only=True)

    def _has_text(self, texts: tuple[str, ...]) -> bool:
        return any(texts) if self.reading >= KEEPS_PARTLY_EMPTY else all(texts)

    def _accepted(self, table: Table, label: list[str], rows: int) -> np.ndarray:
        return np.ones(rows, bool)

    def _checked(self, examples: Examples, file: Path) -> Examples:
        return examples

    def _taken_out_of_lists(self, cells: list[str], table: Table, column: str) -> dict[str, str]:
        return {} if self.reading == FIRST_READING else super()._taken_out_of_lists(cells, table, column)

    def usual_spellings(self, splits: Iterable[np.ndarray], place: object) -> dict[str, str]:
        return {} if self.reading == FIRST_READING else super().usual_spellings(splits, place)


class _EarlierLabelSetReader(_EarlierReader, LabelSetReader):
    pass


class _EarlierTagReader(_EarlierReader, TagReader):
    """Offsets counted characters, and a tag of an unknown scheme was a type."""

    def _counting(self, rows: Rows) -> Counting:
        return Counting()

    def _spans(self, cell: str) -> list[Span]:
        return listed_spans(cell)

    def _look_shifted(self, widened: int, total: int) -> bool:
        return False

    def _in_bioes(self, tags: Collection[str]) -> dict[str, str]:
        return {}


class _EarlierConllFile(ConllFile):
    """It knew neither CoNLL-U nor other tags than those that `TAG` matches."""

    suffixes = CONLL_SUFFIXES

    def _is_comment(self, line: str) -> bool:
        return is_free_comment(line)

    def _is_token(self, fields: list[str]) -> bool:
        return True

    def _are_tags(self, column: set[str]) -> bool:
        return all(map(TAG.fullmatch, column))

    def _is_treebank(self, sample: list[Sentence]) -> bool:
        return False


class _EarlierTable(Table):
    _conll_file = _EarlierConllFile


class _DuckDBTable(Table):
    """In `FIRST_READING`, DuckDB read every format, and the first of two columns with one name was taken."""

    def require(self, name: str) -> str:
        return self.find(name) or super().require(name)

    def _read_file(self, path: Path, options: ReadOptions) -> Source:
        connection = connect()
        arguments: dict[str, Any] = {"path": literal(path)}
        kind = Path(path.name.lower().removesuffix(".gz")).suffix
        with explaining_errors(path):
            if kind == ".parquet":
                table = _call("read_parquet", arguments)
            elif kind in JSON_SUFFIXES:
                sniff = _call("read_json", arguments, "sample_size = -1")
                found = connection.execute(f"DESCRIBE FROM {sniff}", arguments).fetchall()
                arguments["columns"] = {row[0]: "DOUBLE" if row[1] == "DOUBLE" else "VARCHAR" for row in found}
                table = _call("read_json", arguments)
            elif kind in SHEET_SUFFIXES:
                table = "sheet"
                arguments = {}
                connection.register(table, sheet_frame(path, options, 0 if options.header else None))
            else:
                table, arguments = _sniffed_csv(connection, path, options, self._scratch())
        source = query_source(path, connection, table, arguments, as_json=False)
        if options.header:
            return source
        return replace(source, columns=[str(place + 1) for place in range(len(source.columns))])


def _sniffed_csv(
    connection: "DuckDBPyConnection", path: Path, options: ReadOptions, scratch: Path
) -> tuple[str, dict[str, Any]]:
    zipped = path.suffix.lower() == ".gz"
    if options.encoding != "utf-8":
        opener: Any = gzip.open if zipped else open
        with (
            opener(path, "rt", encoding=options.encoding, newline="") as text,
            (path := scratch / "utf-8").open("w", encoding="utf-8", newline="") as copy,
        ):
            shutil.copyfileobj(text, copy)
    arguments: dict[str, Any] = {"path": literal(path), "header": options.header, "skip": options.skip_rows}
    arguments |= {"all_varchar": True, "comment": "", "max_line_size": 8 * MAX_CELL, "buffer_size": 8 * MAX_CELL}
    if options.delimiter:
        arguments["delim"] = options.delimiter
    if options.quoting is not None:
        arguments["quote"] = arguments["escape"] = '"' if options.quoting else ""
    sample = f"sample_size = {100_000 if zipped else -1}"
    sniff = _call("sniff_csv", arguments, sample, f"ignore_errors = {options.ragged}")
    found = connection.execute(f"SELECT Delimiter, Quote, Escape, Columns FROM {sniff}", arguments)
    [(delimiter, quote, escape, columns)] = found.fetchall()
    if options.quoting is None:
        quoted = (quote == '"' and not options.ragged) or (delimiter != "\t" and (options.ragged or zipped))
        escape = "\\" if escape == "\\" else '"'
        arguments |= {"quote": '"', "escape": escape} if quoted else {"quote": "", "escape": ""}
    names = [column["name"] for column in columns]
    arguments |= {"delim": delimiter, "columns": dict.fromkeys(names, "VARCHAR")}
    if options.ragged:
        arguments |= {"strict_mode": False, "null_padding": True, "parallel": False}
    table = _call("read_csv", arguments, "auto_detect = false")
    while options.header and len(names) > 1:  # the sniffer passes over blank lines above the header
        row = connection.execute(f"FROM {table} LIMIT 1", arguments).fetchone() or ()
        if not any(row) or [cell.strip() if cell else name for cell, name in zip(row, names, strict=False)] != names:
            break
        arguments["skip"] += 1
    return table, arguments


def _call(function: str, arguments: dict[str, Any], *fixed: str) -> str:
    named = [f"{name} = ${name}" for name in arguments if name != "path"]
    return f"{function}({', '.join(['$path', *named, *fixed, 'hive_partitioning = false'])})"
