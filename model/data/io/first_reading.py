"""Reads a file by the rules of `FIRST_READING`, so that a search that began with them sees the same rows.

Nothing here may change. It serves only files that such a search has already accepted, so it checks nothing.
"""

import gzip
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from model.data.io.binary import SHEET_SUFFIXES, connect, explaining_errors, literal, query_source, sheet_frame
from model.data.io.json_rows import JSON_SUFFIXES
from model.data.io.options import MAX_CELL, ReadOptions, Source


def read_as_at_first(path: Path, options: ReadOptions, scratch: Path) -> Source:
    """Read a table with DuckDB, as version 1 of the reading rules did. `scratch` holds any re-encoded copy."""
    connection = connect()
    arguments: dict[str, Any] = {"path": literal(path)}
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    with explaining_errors(path):
        if kind == ".parquet":
            table = _call("read_parquet", arguments)
        elif kind in JSON_SUFFIXES:
            found = connection.execute(f"DESCRIBE FROM {_call('read_json', arguments, 'sample_size = -1')}", arguments)
            arguments["columns"] = {row[0]: "DOUBLE" if row[1] == "DOUBLE" else "VARCHAR" for row in found.fetchall()}
            table = _call("read_json", arguments)
        elif kind in SHEET_SUFFIXES:
            table, arguments = "sheet", {}
            connection.register(table, sheet_frame(path, options, 0 if options.header else None))
        else:
            table, arguments = _sniffed_csv(connection, path, options, scratch)
    source = query_source(path, connection, table, arguments, as_json=False)
    return source if options.header else replace(source, columns=[str(n + 1) for n in range(len(source.columns))])


def _sniffed_csv(
    connection: DuckDBPyConnection, path: Path, options: ReadOptions, scratch: Path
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
    arguments |= {"delim": options.delimiter} if options.delimiter else {}
    arguments |= {} if options.quoting is None else dict.fromkeys(("quote", "escape"), '"' * options.quoting)
    sample = f"sample_size = {100_000 if zipped else -1}"
    sniff = _call("sniff_csv", arguments, sample, f"ignore_errors = {options.ragged}")
    found = connection.execute(f"SELECT Delimiter, Quote, Escape, Columns FROM {sniff}", arguments)
    [(delimiter, quote, escape, columns)] = found.fetchall()
    if options.quoting is None:
        quoted = (quote == '"' and not options.ragged) or (delimiter != "\t" and (options.ragged or zipped))
        arguments |= {"quote": '"' * quoted, "escape": ("\\" if escape == "\\" else '"') * quoted}
    names = [column["name"] for column in columns]
    arguments |= {"delim": delimiter, "columns": dict.fromkeys(names, "VARCHAR")}
    arguments |= {"strict_mode": False, "null_padding": True, "parallel": False} if options.ragged else {}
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
