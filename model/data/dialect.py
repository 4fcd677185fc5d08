"""How a file is handed to DuckDB, and what to tell the user when DuckDB can't read it."""

import csv
import glob
import gzip
import re
import shutil
from pathlib import Path
from typing import IO, Annotated, Any

import duckdb
from pydantic import Field

from model.errors import InputError
from model.settings import OneOf, Settings

ENCODINGS = ("utf-8", "cp1252", "utf-16", "latin-1", "cp1250", "cp1251", "shift_jis", "gb18030", "euc_kr")
MAX_CELL = 1_000_000  # characters
_MAX_LINE = 8 * MAX_CELL  # bytes
_ZIPPED_SAMPLE = 100_000  # rows
SHEET = "sheet"


class ReadOptions(Settings):
    """How to read a file where the file itself leaves doubt."""

    header: bool = True
    """`false` if the first row is data. Columns are then given by position, from 1."""
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """The character between cells. Left out, it is detected."""
    quoting: bool | None = None
    """`false` reads `"` as plain text. `true` accepts quoted cells that look like several rows."""
    ragged: bool = False
    """Accepts rows with more or fewer cells than the first. Cells past the first row's count are ignored."""
    skip_rows: Annotated[int, Field(ge=0)] = 0
    """The number of lines above the header."""
    encoding: Annotated[str, OneOf(ENCODINGS)] = "utf-8"
    """The file's character encoding."""
    sheet: str | None = None
    """The sheet of an Excel file. Left out, it is the first."""


def open_source(
    connection: duckdb.DuckDBPyConnection, path: Path, options: ReadOptions, scratch: Path
) -> tuple[str, dict[str, Any]]:
    """The SQL that reads `path`, and its arguments. `scratch` is a folder that lasts as long as they are used."""
    arguments: dict[str, Any] = {"path": glob.escape(str(path.absolute()))}
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind == ".parquet":
        return _call("read_parquet", arguments), arguments
    if kind in (".jsonl", ".ndjson", ".json"):
        described = connection.execute(f"DESCRIBE FROM {_call('read_json', arguments, 'sample_size = -1')}", arguments)
        arguments["columns"] = {
            name: found if found == "DOUBLE" else "VARCHAR" for name, found, *_ in described.fetchall()
        }
        return _call("read_json", arguments), arguments
    if kind in (".xlsx", ".xlsm", ".xls", ".ods"):
        connection.register(SHEET, _read_sheet(path, options))
        return SHEET, {}
    if options.encoding != "utf-8":
        with _open_text(path, options) as text, (scratch / "utf-8").open("w", encoding="utf-8", newline="") as copy:
            shutil.copyfileobj(text, copy)
        arguments["path"] = glob.escape(copy.name)
    arguments |= {"header": options.header, "skip": options.skip_rows}
    arguments |= {"all_varchar": True, "comment": "", "max_line_size": _MAX_LINE, "buffer_size": _MAX_LINE}
    arguments |= {"delim": options.delimiter} if options.delimiter else {}
    arguments |= {} if options.quoting is None else dict.fromkeys(("quote", "escape"), '"' * options.quoting)
    # The first quote may come on the last line, so the whole file is sniffed, unless that would hold it all in memory.
    zipped = path.suffix.lower() == ".gz"
    connection.execute("SET temp_directory = ''" + ("" if zipped else "; SET memory_limit = '96MB'"))
    sniff = _call(
        "sniff_csv", arguments, f"sample_size = {_ZIPPED_SAMPLE if zipped else -1}", f"ignore_errors = {options.ragged}"
    )
    found = connection.execute(f"SELECT Delimiter, Quote, Escape, Columns FROM {sniff}", arguments)
    [(delimiter, quote, escape, columns)] = found.fetchall()
    if options.quoting is None:  # an apostrophe is never a quote, and a ragged file gives the sniffer no evidence
        quoted = (quote == '"' and not options.ragged) or (delimiter != "\t" and (options.ragged or zipped))
        arguments |= {"quote": '"' * quoted, "escape": ("\\" if escape == "\\" else '"') * quoted}
    arguments |= {"delim": delimiter, "columns": {column["name"]: "VARCHAR" for column in columns}}
    arguments |= {"strict_mode": False, "null_padding": True, "parallel": False} if options.ragged else {}
    source = _call("read_csv", arguments, "auto_detect = false")
    # The sniffer passes over blank lines above the header, and the reader doesn't.
    while (
        options.header and len(columns) > 1 and _first_row(connection, source, arguments) == list(arguments["columns"])
    ):
        arguments["skip"] += 1
    return source, arguments


def _first_row(connection: duckdb.DuckDBPyConnection, source: str, arguments: dict[str, Any]) -> list[str]:
    row = connection.execute(f"FROM {source} LIMIT 1", arguments).fetchone() or ()
    return (
        [cell.strip() if cell else name for cell, name in zip(row, arguments["columns"], strict=False)]
        if any(row)
        else []
    )


def _open_text(path: Path, options: ReadOptions) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=options.encoding, newline="")


def _wrong_encoding(place: object, options: ReadOptions) -> str:
    return (
        f"{place}: this is not {options.encoding} text. Save the file as UTF-8, or set `encoding`. "
        "Excel on Windows writes cp1252 for CSV in Western languages, and utf-16 for Unicode Text."
    )


def _call(function: str, arguments: dict[str, Any], *fixed: str) -> str:
    named = [f"{name} = ${name}" for name in arguments if name != "path"]
    return f"{function}({', '.join(['$path', *named, *fixed, 'hive_partitioning = false'])})"


def _read_sheet(path: Path, options: ReadOptions) -> Any:
    import pandas as pd

    layout = {"header": 0 if options.header else None, "skiprows": options.skip_rows}
    try:
        sheet = pd.read_excel(path, options.sheet or 0, engine="calamine", dtype=str, na_filter=False, **layout)
    except Exception as error:  # calamine's errors share no base class with pandas'
        raise InputError(f"{path} can't be read as a spreadsheet: {error}") from error
    if sheet.columns.empty:
        raise InputError(f"{path}: the sheet is empty. Name another with `sheet`.")
    return sheet.astype(object).rename(columns=str)


def explain(path: Path, options: ReadOptions, message: str) -> str:
    """DuckDB's `message` as a cause and a remedy."""
    line = re.search(r"on Line: (\d+)", message)
    place = f"{path}, line {line[1]}" if line else str(path)
    cause = message.partition("Possible")[0].lower()
    if "sniffing" in cause or "expected number of columns" in cause:
        return uneven_row(path, options) or (
            f"{path} does not read as a table. If quotes are plain text in it, set `quoting: false`. "
            "Otherwise check that all its lines end alike, with LF or CRLF, and save it again."
        )
    if any(sign in cause for sign in ("unicode", "encod", "decode", "bom")):
        return _wrong_encoding(place, options)
    if "unterminated quote" in cause:
        return f"{place}: a quote is not closed. If quotes are plain text in this file, set `quoting: false`."
    if "maximum line size" in cause or "maximum_object_size" in cause:
        return f"{place}: a row is too long. The limit for a cell is {MAX_CELL:,} characters."
    return f"{place} can't be read: {message.strip().splitlines()[0]}"


def uneven_row(path: Path, options: ReadOptions) -> str | None:
    """Names the first line that has another number of cells than the first. It is only ever used for a message."""
    try:
        with _open_text(path, options) as file:
            lines = file.readlines(20_000_000)[options.skip_rows :]
    except UnicodeError:
        return _wrong_encoding(path, options)
    delimiter = options.delimiter or max("\t,;|", key=lambda sign: sum(sign in line for line in lines[:200]))
    plain = options.quoting is False or (options.quoting is None and delimiter == "\t")
    reader = csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_NONE if plain else csv.QUOTE_MINIMAL)
    try:
        width = len(next(reader, []))
        odd = next((row for row in reader if row and len(row) != width), None)
    except csv.Error:
        return None
    if odd is None:
        return (
            f"{path} has both quoted cells and stray quotes. Correct them, or set `quoting`."
            if width > 1 and any('"' in line for line in lines)
            else None
        )
    return (
        f"{path}, line {reader.line_num + options.skip_rows} has {len(odd)} cells, and line {options.skip_rows + 1} "
        f"has {width}. If a title stands above the header, set `skip_rows`. Otherwise correct the row, or set "
        "`ragged: true` to ignore extra cells and leave missing ones empty."
    )
