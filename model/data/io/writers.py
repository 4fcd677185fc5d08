"""Writes a table, a few rows at a time, in the format that its file's name says."""

import bz2
import gzip
import io
import json
import lzma
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from model.data.io.conll import CONLL_SUFFIXES, TAGS, TOKENS, as_conll
from model.data.io.text import format_suffix
from model.errors import InputError
from model.wording import printable

Frames = Iterable[pd.DataFrame]
Writer = Callable[[BinaryIO, pd.DataFrame, Frames], None]
"""Takes the file, a frame with the columns but no rows, and the frames with the rows."""

_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_EXCEL_ROWS = 1_048_576
_EXCEL_CHARACTERS = 32_767


def as_text(cell: str) -> str:
    r"""Escape a cell, so that a spreadsheet won't run it as a formula and a terminal won't act on it.

    >>> print(as_text("=1+1"), as_text("-1"), as_text("+"), as_text("\x1b[2J"))
    '=1+1 -1 + \x1b[2J
    """
    is_formula = len(cell) > 1 and cell[0] in "=+-@" and not _NUMBER.fullmatch(cell)
    return printable(f"'{cell}" if is_formula else cell)


def _rows(frames: Frames) -> Iterator[list[Any]]:
    """Yield every row of the frames as a list, with None for a missing value."""
    for frame in frames:
        yield from frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


def _delimited(file: BinaryIO, header: pd.DataFrame, frames: Frames, delimiter: str = ",") -> None:
    with io.TextIOWrapper(file, encoding="utf-8", newline="") as text:
        settings: dict[str, Any] = {"sep": delimiter, "index": False, "lineterminator": "\n"}
        header.rename(columns=as_text).to_csv(text, **settings)
        for frame in frames:
            for name in header.select_dtypes("str"):
                frame[name] = frame[name].map(as_text, na_action="ignore")
            frame.to_csv(text, header=False, **settings)


def _records(header: pd.DataFrame, frames: Frames) -> Iterator[bytes]:
    names = list(header)
    return (json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False).encode() for row in _rows(frames))


def _json_lines(file: BinaryIO, header: pd.DataFrame, frames: Frames) -> None:
    file.writelines(record + b"\n" for record in _records(header, frames))


def _json(file: BinaryIO, header: pd.DataFrame, frames: Frames) -> None:
    file.write(b"[")
    file.writelines((b",\n" if index else b"\n") + record for index, record in enumerate(_records(header, frames)))
    file.write(b"\n]\n")


def _parquet(file: BinaryIO, header: pd.DataFrame, frames: Frames) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    schema = pa.Schema.from_pandas(header, preserve_index=False)
    with ParquetWriter(file, schema) as writer:
        for frame in frames:
            writer.write_table(pa.Table.from_pandas(frame, schema, preserve_index=False))


def _conll(file: BinaryIO, header: pd.DataFrame, frames: Frames) -> None:
    if TAGS not in header:
        raise InputError("--out: a CoNLL file holds the tags of a tagging task. For this task, name a .csv file.")
    for tokens, tags in _rows(frame[[TOKENS, TAGS]] for frame in frames):
        file.write(as_conll(tokens or (), tags or ()).encode())


def _lists_as_json(frame: pd.DataFrame) -> pd.DataFrame:
    """For the formats whose cells can't hold a list."""
    as_json = partial(json.dumps, ensure_ascii=False)
    lists = [name for name, kind in frame.dtypes.items() if pd.api.types.is_object_dtype(kind)]
    return frame.assign(**{str(name): frame[name].map(as_json, na_action="ignore").astype("str") for name in lists})


def _excel(file: BinaryIO, header: pd.DataFrame, frames: Frames) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def text_cell(text: str) -> Any:
        shown = printable(text)
        if len(shown) > _EXCEL_CHARACTERS:  # openpyxl would cut it
            raise InputError(
                f"--out: an Excel cell holds {_EXCEL_CHARACTERS:,} characters, and one needs {len(shown):,}. "
                "Name a .csv or .parquet file."
            )
        cell = WriteOnlyCell(sheet, shown)
        cell.data_type = "s"  # else "=1+1" is stored as a formula
        return cell

    with closing(sheet):
        sheet.append([text_cell(name) for name in header])
        for number, row in enumerate(_rows(frames), 2):
            if number > _EXCEL_ROWS:
                raise InputError(f"--out: an Excel sheet holds {_EXCEL_ROWS:,} rows. Name a .csv or .parquet file.")
            sheet.append([text_cell(value) if isinstance(value, str) else value for value in row])
    book.save(file)


_WRITERS: dict[str, Writer] = {
    ".tsv": partial(_delimited, delimiter="\t"),
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".parquet": _parquet,
    ".xlsx": _excel,
    **dict.fromkeys(CONLL_SUFFIXES, _conll),
}
_COMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": partial(gzip.GzipFile, "", "wb", 6),  # the empty name keeps the draft's name out of the header
    ".bz2": partial(bz2.BZ2File, mode="wb"),
    ".xz": partial(lzma.LZMAFile, mode="wb"),
}
_NOT_WRITTEN = {
    *(".xls", ".xlsm", ".xlsb", ".ods", ".feather", ".arrow", ".orc", ".avro", ".h5", ".pkl", ".pickle", ".npy"),
    *(".db", ".sqlite", ".html", ".xml", ".zip", ".zst", ".lz4", ".7z", ".tar", ".tgz"),
}


def written_columns(file: Path) -> list[str]:
    """The columns of a file that is in the format that `writer_for` gives its name. Any other, and CoNLL, has none."""
    from pyarrow.parquet import read_schema

    kind = format_suffix(file)
    writer = _WRITERS.get(kind, _delimited)
    try:
        if writer is _conll:
            return []
        if writer is _parquet:
            return list(read_schema(file).names)
        if writer is _excel:
            [frame] = pd.read_excel(file, sheet_name=None, nrows=1, engine="calamine").values()
        elif writer in (_json, _json_lines):
            frame = pd.read_json(file, orient="records", lines=writer is _json_lines)
        else:
            frame = pd.read_csv(file, sep="\t" if kind == ".tsv" else ",", nrows=0)
    except Exception:  # each format and compression has its own errors
        return []
    return list(map(str, frame.columns))


def writer_for(name: Path) -> Callable[[Path, pd.DataFrame, Frames], None]:
    """A function that writes, to any path, the format that `name`'s suffix implies. An unknown suffix means CSV."""
    compress = _COMPRESSORS.get(name.suffix.lower())
    kind = format_suffix(name)
    writer = _WRITERS.get(kind, _delimited)
    is_packed_twice = kind in _COMPRESSORS or (compress and writer in (_parquet, _excel))
    if kind in _NOT_WRITTEN or name.suffix.lower() in _NOT_WRITTEN or is_packed_twice:
        raise InputError(
            f"--out {name}: that format can't be written. End the name in .parquet or .xlsx, "
            "or in .csv, .tsv, .jsonl or .json, to which you may add .gz, .bz2 or .xz."
        )

    def write(path: Path, header: pd.DataFrame, frames: Frames) -> None:
        if writer not in (_json, _json_lines, _conll):
            header = _lists_as_json(header)
            frames = map(_lists_as_json, frames)
        with path.open("wb") as file, (compress or nullcontext)(file) as stream:
            writer(stream, header, frames)

    return write
