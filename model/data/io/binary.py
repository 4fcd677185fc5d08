"""Reads the formats that are not text: Parquet, Arrow and spreadsheets."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from model.data.io.options import ReadOptions, Source, grid_source
from model.errors import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_NO_DOWNLOADS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read_parquet(path: Path) -> Source:
    return query_source(path, connect(), "read_parquet($path, hive_partitioning = false)", {"path": literal(path)})


def read_arrow(path: Path, shards: list[Path]) -> Source:
    """Read `shards` as one table. They are in Arrow's stream format, which `datasets` writes."""
    import pyarrow as pa

    try:
        table = pa.concat_tables(pa.ipc.open_stream(pa.memory_map(str(shard))).read_all() for shard in shards)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} can't be read: {error}. Save the data set again.") from error
    connection = connect()
    connection.register("shards", table)
    return query_source(path, connection, "shards", {})


def connect() -> "DuckDBPyConnection":
    """An in-memory, single-threaded DuckDB connection that never downloads an extension."""
    import duckdb

    connection = duckdb.connect(config={**_NO_DOWNLOADS, "threads": 1, "temp_directory": ""})
    with suppress(duckdb.InvalidInputException):  # in a notebook without ipywidgets, it is off and can't be set
        connection.execute("SET enable_progress_bar = false")
    return connection


def literal(path: Path) -> str:
    """The absolute path with its glob characters escaped, because DuckDB treats every path as a glob."""
    return glob.escape(str(path.absolute()))


def query_source(
    path: Path, connection: "DuckDBPyConnection", table: str, arguments: dict[str, Any], as_json: bool = True
) -> Source:
    """The rows of the SQL expression `table`, as text. NULL and NaN become empty cells.

    Lists and structures become JSON or, without `as_json`, DuckDB's own notation.
    """

    def value_of(column: str, kind: str) -> str:
        if as_json and kind.endswith(("]", ")")) and not kind.startswith(("DECIMAL", "ENUM")):
            return f"to_json({column})"
        return f"if(isnan({column}), NULL, {column})" if kind in ("FLOAT", "DOUBLE") else column

    with explaining_errors(path):
        described = connection.execute(f"DESCRIBE FROM {table}", arguments).fetchall()
    values = [value_of(f"#{place}", kind) for place, (_, kind, *_) in enumerate(described, 1)]
    cells = ", ".join(f"coalesce({value}::VARCHAR, '')" for value in values)

    def rows() -> Iterator[tuple[str, ...]]:
        with explaining_errors(path):
            cursor = connection.execute(f"SELECT {cells} FROM {table}", arguments)
            while chunk := cursor.fetchmany(2_000):
                yield from chunk

    return Source([name for name, *_ in described], rows)


@contextmanager
def explaining_errors(path: Path) -> Iterator[None]:
    """Turn DuckDB and decoding errors into an `InputError` that names the file."""
    import duckdb

    try:
        yield
    except (duckdb.Error, UnicodeError) as error:
        raise InputError(f"{path} can't be read: {str(error).strip().splitlines()[0]}") from error


def read_sheet(path: Path, options: ReadOptions) -> Source:
    rows = sheet_frame(path, options, header=None).to_numpy().tolist()
    return grid_source(path, lambda: rows, options, unnamed="Unnamed: ")


def sheet_frame(path: Path, options: ReadOptions, header: int | None) -> Any:
    """The chosen sheet as a pandas DataFrame of text. `header` is the index of the header row, if any."""
    import pandas as pd

    layout = {"header": header, "skiprows": options.skip_rows}
    try:
        sheet = pd.read_excel(path, options.sheet or 0, engine="calamine", dtype=str, na_filter=False, **layout)
    except Exception as error:  # calamine's errors share no base class with pandas'
        raise InputError(f"{path} can't be read as a spreadsheet: {error}") from error
    if sheet.columns.empty:
        raise InputError(f"{path}: the sheet is empty. Name another with `sheet`.")
    return sheet.astype(object).rename(columns=str)
