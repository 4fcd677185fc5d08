"""Reads a table as text cells, through DuckDB."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import duckdb
from pydantic import Field

from model.errors import InputError, suggest
from model.settings import OneOf, Settings

ENCODINGS = ("utf-8", "utf-16", "latin-1")


class ReadOptions(Settings):
    """How to read a CSV or TSV file where the file itself leaves doubt."""

    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """The character between cells. Left out, it is detected."""
    quoting: bool | None = None
    """`false` reads `"` as plain text. `true` accepts quoted cells that look like several rows."""
    skip_rows: Annotated[int, Field(ge=0)] = 0
    """The number of lines above the header."""
    encoding: Annotated[str, OneOf(ENCODINGS)] = "utf-8"
    """The file's character encoding."""


class Table:
    """A CSV, TSV, JSON Lines or Parquet file. Cells are stripped text, and an empty one is ""."""

    def __init__(self, path: Path, options: ReadOptions | None = None) -> None:
        if not path.is_file():
            raise InputError(f"{path}: there is no such file.")
        self.path = path
        self._options = options or ReadOptions()
        self._connection = duckdb.connect(
            config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        )
        self._connection.execute("SET enable_progress_bar = false")
        self._source, self._arguments = _source(path, self._options)
        with self._explaining_errors():
            described = self._connection.execute(f"DESCRIBE SELECT * FROM {self._source}", self._arguments)
            self.columns: list[str] = [column[0] for column in described.fetchall()]

    def find(self, name: str) -> str | None:
        """The column called `name`, whatever its letter case and spacing."""
        return next((column for column in self.columns if _header_key(column) == _header_key(name)), None)

    def rows(self, names: Sequence[str], chunk_rows: int = 20_000) -> Iterator[list[tuple[str, ...]]]:
        """The named columns of every row, in order and in chunks."""
        places = [self.columns.index(self.require(name)) + 1 for name in names]
        cells = ", ".join(f"coalesce(#{place}::VARCHAR, '')" for place in places)
        every_cell = ", ".join(f"#{place + 1}::VARCHAR" for place in range(len(self.columns)))
        multiline = f"list_filter([{every_cell}], lambda cell: contains(cell, chr(10)))"
        done = 0
        with self._explaining_errors():
            cursor = self._connection.execute(f"SELECT {cells}, {multiline} FROM {self._source}", self._arguments)
            while chunk := cursor.fetchmany(chunk_rows):
                for number, row in enumerate(chunk, done + 1):
                    for cell in row[-1]:
                        self._refuse_merged_rows(cell, number)
                done += len(chunk)
                yield [tuple(map(str.strip, row[:-1])) for row in chunk]

    def require(self, name: str) -> str:
        column = self.find(name)
        if column is None:
            remedy = f"{suggest(name, self.columns)} If a title stands above the header, set `skip_rows`."
            if len(self.columns) == 1:
                remedy = (
                    f"Its first line reads as the one column {self.columns[0][:80]!r}. If a title stands above the "
                    "header, set `skip_rows`. If rows differ in length, set `delimiter` to see which."
                )
            raise InputError(f"{self.path} has no column {name!r}. {remedy}")
        if self.find(f"{column}_1"):  # DuckDB's name for a repeated header
            first_line = self._connection.execute(
                f"SELECT * FROM {self._source.replace('header = true', 'header = false')} LIMIT 1", self._arguments
            ).fetchone()
            if sum(_header_key(str(cell)) == _header_key(name) for cell in first_line or ()) > 1:
                raise InputError(f"{self.path} has two columns called {name!r}. Rename one.")
        return column

    def _refuse_merged_rows(self, cell: str, number: int) -> None:
        """Two stray quotes make one valid cell out of the rows between them."""
        if self._options.quoting is not None or "read_csv" not in self._source:
            return
        if self._options.delimiter is None:
            sniffed = self._source.replace("read_csv", "sniff_csv")
            found = self._connection.execute(f"SELECT Delimiter FROM {sniffed}", self._arguments).fetchall()
            self._options = self._options.model_copy(update={"delimiter": found[0][0]})
        delimiter = str(self._options.delimiter)
        lines = cell.split("\n")
        counts = [line.count(delimiter) for line in lines]
        between = len(self.columns) - 1
        # Prose has commas too, so with them it takes a whole row inside the cell to raise the doubt.
        enough = len(lines) > (1 if delimiter == "\t" else 2)
        if between and enough and counts[0] + counts[-1] == between and set(counts[1:-1]) <= {between}:
            raise InputError(
                f"{self.path}, row {number}: a quoted cell runs over {len(lines)} lines that look like rows. "
                "If its quotes are plain text, set `quoting: false`. If it is one cell, set `quoting: true`."
            )

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, UnicodeDecodeError) as error:
            raise InputError(f"{self.path}{_explain(str(error))}") from error


def _header_key(name: str) -> str:
    return " ".join(name.split()).casefold()


def _source(path: Path, options: ReadOptions) -> tuple[str, dict[str, Any]]:
    """The SQL that reads `path`, and its arguments."""
    arguments: dict[str, Any] = {"path": glob.escape(str(path.absolute()))}
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind == ".parquet":
        return "read_parquet($path, hive_partitioning = false)", arguments
    if kind in (".jsonl", ".ndjson", ".json"):
        return "read_json($path, hive_partitioning = false, sample_size = -1)", arguments
    if kind in (".xlsx", ".xls"):
        raise InputError(f"{path}: Excel files are not read. Save the sheet as CSV in UTF-8.")
    arguments |= {"quote": "" if options.quoting is False else '"', "skip": options.skip_rows}
    arguments |= {"encoding": options.encoding} | ({"delim": options.delimiter} if options.delimiter else {})
    named = ", ".join(f"{name} = ${name}" for name in arguments if name != "path")
    fixed = "header = true, all_varchar = true, comment = '', escape = $quote, hive_partitioning = false"
    return f"read_csv($path, {named}, {fixed})", arguments


def _explain(message: str) -> str:
    line = re.search(r"on Line: (\d+)", message)
    place = f", line {line[1]}" if line else ""
    if "sniffing" in message:
        return (
            " does not read as a table. If quotes are plain text in it, set `quoting: false`. If a title stands above "
            "the header, set `skip_rows`. Otherwise check that every row, blank ones too, has as many cells as the "
            "header, and that all lines end alike."
        )
    if "unicode" in message.lower() or "encod" in message.partition("Possible")[0].lower():
        return f"{place}: this is not UTF-8. Save the file as UTF-8, or set `encoding` to {' or '.join(ENCODINGS[1:])}."
    if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        return f"{place}: the header has {counts[1]} cells and this row has {counts[2]}. Correct the row."
    if "unterminated quote" in message:
        return f"{place}: a quote is not closed. If quotes are plain text in this file, set `quoting: false`."
    return f"{place} can't be read: {message.strip().splitlines()[0]}"
