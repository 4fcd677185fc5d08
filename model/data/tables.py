"""Reads a table as text cells, through DuckDB."""

import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

from model.data.dialect import MAX_CELL, ReadOptions, explain, open_source, uneven_row
from model.errors import InputError, suggest

ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|idx|uuid))|.*[a-z]I[Dd]")
_NO_DOWNLOADS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


class Table:
    """A CSV, TSV, JSON Lines, Parquet or Excel file. Cells are stripped text, and an empty one is ""."""

    def __init__(self, path: Path, options: ReadOptions | None = None) -> None:
        if not path.is_file():
            raise InputError(f"{path}: there is no such file.")
        if not path.stat().st_size:
            raise InputError(f"{path} is empty.")
        self.path = path
        self._options = options or ReadOptions()
        self.has_header = self._options.header
        self._connection = duckdb.connect(config={**_NO_DOWNLOADS, "threads": 1})
        self._connection.execute("SET enable_progress_bar = false")
        scratch = Path(tempfile.mkdtemp())
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        with self._explaining_errors():
            self._source, self._arguments = open_source(self._connection, path, self._options, scratch)
            described = self._query(f"DESCRIBE FROM {self._source}").fetchall()
        names = [name for name, *_ in described]
        self._cells = [
            f"if(isnan(#{place}), NULL, #{place})::VARCHAR" if kind in ("FLOAT", "DOUBLE") else f"#{place}::VARCHAR"
            for place, (_, kind, *_) in enumerate(described, 1)
        ]
        self.columns: list[str] = names if self._options.header else [str(place + 1) for place in range(len(names))]
        self._delimiter: str | None = self._arguments.get("delim")
        # Uneven rows make the sniffer settle on a delimiter that never occurs.
        if self._delimiter and len(names) == 1 and not self._options.delimiter:
            self._doubt = uneven_row(path, self._options)
        else:
            self._doubt = None

    def count(self) -> int:
        with self._explaining_errors():
            return int(self._query(f"SELECT count(*) FROM {self._source}").fetchall()[0][0])

    def find(self, name: str) -> str | None:
        """The column called `name`, whatever its letter case and spacing."""
        return next((column for column in self.columns if _header_key(column) == _header_key(name)), None)

    @property
    def id_column(self) -> str | None:
        """`id`, or else the first column with a name such as `pair_ID` or `TicketId`."""
        return self.find("id") or next(filter(ID_NAME.fullmatch, self.columns), None)

    def rows(self, names: Sequence[str], chunk_rows: int = 20_000) -> Iterator[list[tuple[str, ...]]]:
        """The named columns of every row, in order and in chunks."""
        cells = [f"coalesce({self._cells[self.columns.index(self.require(name))]}, '')" for name in names]
        every_cell = ", ".join(self._cells)
        checks_quotes = self._delimiter and self._options.quoting is None
        doubtful = f"strlen(cell) > {MAX_CELL}" + (" OR contains(cell, chr(10))" if checks_quotes else "")
        done = 0
        with self._explaining_errors():
            cursor = self._query(
                f"SELECT {', '.join(cells)}, list_filter([{every_cell}], lambda cell: {doubtful}) FROM {self._source}"
            )
            while chunk := cursor.fetchmany(chunk_rows):
                for number, row in enumerate(chunk, done + 1):
                    for cell in row[-1]:
                        self._check_cell(cell, number)
                done += len(chunk)
                yield [tuple(map(str.strip, row[:-1])) for row in chunk]

    def require(self, name: str) -> str:
        column = self.find(name)
        if column is None:
            remedy = suggest(name, [each[:60] for each in self.columns])
            remedy += " If a title stands above the header, set `skip_rows`."
            if name.isdecimal() and self._options.header:
                remedy = "To give columns by position, set `header: false`."
            raise InputError(self._doubt or f"{self.path} has no column {name!r}. {remedy}")
        if self._delimiter and self.find(f"{column}_1"):  # DuckDB's name for a repeated header
            first_line = self._connection.execute(f"FROM {self._source} LIMIT 1", self._arguments | {"header": False})
            if sum(_header_key(str(cell)) == _header_key(name) for cell in first_line.fetchone() or ()) > 1:
                raise InputError(f"{self.path} has two columns called {name!r}. Rename one.")
        return column

    def require_even_rows(self) -> None:
        if self._doubt:
            raise InputError(self._doubt)

    def _query(self, sql: str) -> duckdb.DuckDBPyConnection:
        return self._connection.execute(sql, self._arguments)

    def _check_cell(self, cell: str, number: int) -> None:
        if len(cell) > MAX_CELL:
            raise InputError(f"{self.path}, row {number}: a cell is longer than {MAX_CELL:,} characters, the limit.")
        if self._delimiter and self._options.quoting is None and "\n" in cell and self._looks_like_rows(cell):
            raise InputError(
                f"{self.path}, row {number}: a quoted cell runs over several lines that look like rows. "
                "If its quotes are plain text, set `quoting: false`. If it is one cell, set `quoting: true`."
            )

    def _looks_like_rows(self, cell: str) -> bool:
        """Two stray quotes make one valid cell out of the rows between them."""
        first, *inner, last = (line.count(str(self._delimiter)) if line.strip() else None for line in cell.split("\n"))
        whole, between = [count for count in inner if count is not None], len(self.columns) - 1
        if self._options.ragged or not between:  # there is nothing to tell them apart by
            return True
        # Prose has commas too, so with them it takes a whole row inside the cell to raise the doubt.
        ends_fit = (first or 0) + (last or 0) == between and (self._delimiter == "\t" or bool(whole))
        return set(whole) <= {between} and (ends_fit or len(whole) >= 5)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, UnicodeError) as error:
            raise InputError(explain(self.path, self._options, str(error))) from error


def _header_key(name: str) -> str:
    return " ".join(name.split()).casefold()
