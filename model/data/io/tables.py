"""Reads a table of any format as text cells.

A folder is a table too: one that `datasets` saved, or one with a folder of text files for each class.
"""

import json
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import ClassVar

from model.data.io.binary import SHEET_SUFFIXES, read_arrow, read_parquet, read_sheet
from model.data.io.conll import ConllFile
from model.data.io.delimited import is_fasttext, read_delimited, read_fasttext
from model.data.io.json_rows import JSON_SUFFIXES, read_json
from model.data.io.options import MAX_CELL, ReadOptions, Source
from model.data.io.text import format_suffix, is_hidden, open_text, unzipped
from model.errors import InputError, suggest

ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|idx|uuid))|.*[a-z]I[Dd]")
SELF_DESCRIBING_SUFFIXES = (*JSON_SUFFIXES, ".parquet", ".arrow")
"""The formats that name their columns with no header row."""
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".xlsx", ".xls", ".zip")


class Table:
    """A table read from a file or folder in any supported format. Cells are stripped text, and "" if empty."""

    _conll_file: ClassVar[type[ConllFile]] = ConllFile

    def __init__(self, path: Path, options: ReadOptions | None = None) -> None:
        if not path.is_file() and not path.is_dir():
            raise InputError(f"{path}: there is no such file.")
        if path.is_file() and not path.stat().st_size:
            raise InputError(f"{path} is empty.")
        self.path = path
        self._options = options or ReadOptions()
        self.has_header = self._options.header
        self._source = self._open()
        self.columns = self._source.columns

    @property
    def identity(self) -> str:
        """The same for two tables that have the same rows."""
        return str((self.path.resolve(), self._options.sheet, self._options.skip_rows, self._options.header))

    def count(self) -> int:
        """The number of rows. It takes a pass over the whole table."""
        return sum(1 for _ in self._source.rows())

    def find(self, name: str) -> str | None:
        """The column called `name`, whatever its letter case and spacing."""
        return next((column for column in self.columns if header_key(column) == header_key(name)), None)

    @property
    def id_column(self) -> str | None:
        """`id`, or else the first column with a name such as `pair_ID` or `TicketId`."""
        return self.find("id") or next(filter(ID_NAME.fullmatch, self.columns), None)

    def rows(
        self, names: Sequence[str], chunk_rows: int = 20_000, strip: bool = True
    ) -> Iterator[list[tuple[str, ...]]]:
        """The named columns of every row, in order and in chunks. Without `strip`, cells keep their outer spaces."""
        places = [self.columns.index(self.require(name)) for name in names]
        rows = iter(self._source.rows())
        stripped = None if strip else ""  # the characters to strip; None is any space
        done = 0
        while chunk := [tuple([row[place].strip(stripped) for place in places]) for row in islice(rows, chunk_rows)]:
            if max(map(len, chain.from_iterable(chunk)), default=0) > MAX_CELL:
                number = next(n for n, row in enumerate(chunk, done + 1) if max(map(len, row)) > MAX_CELL)
                raise InputError(f"{self.path}, row {number}: a cell is longer than {MAX_CELL:,} characters.")
            done += len(chunk)
            yield chunk

    def column(self, name: str) -> list[str]:
        return [cell for chunk in self.rows([name]) for (cell,) in chunk]

    def require(self, name: str) -> str:
        """As `find`, but a missing or duplicated column raises an `InputError`."""
        matching = [column for column in self.columns if header_key(column) == header_key(name)]
        if not matching:
            raise InputError(f"{self.path} has no column {name!r}. {self._advice_for_missing(name)}")
        if len(matching) > 1:
            raise InputError(f"{self.path} has two columns called {name!r}. Rename one.")
        return matching[0]

    def require_two_columns(self) -> None:
        """Raise an `InputError` if the table has only one column, as happens when a title precedes the header."""
        if len(self.columns) == 1:
            raise InputError(
                f"{self.path} has only one column, {self.columns[0][:60]!r}, and needs a text and a label. "
                "If a title stands above the header, set `skip_rows`. If cells are divided otherwise, set `delimiter`."
            )

    def _advice_for_missing(self, name: str) -> str:
        if name.isdecimal() and self.has_header:
            return "To give columns by position, set `header: false`."
        advice = suggest(name, [column[:60] for column in self.columns])
        if not self.path.is_dir() and format_suffix(self.path) not in SELF_DESCRIBING_SUFFIXES:
            advice += " If a title stands above the header, set `skip_rows`."
        if format_suffix(self.path) in SHEET_SUFFIXES:
            advice += " If the table is on another sheet, set `sheet`."
        return advice

    def _open(self) -> Source:
        if self.path.is_dir():
            return read_folder(self.path, self._options)
        file = unzipped(self.path, self._scratch()) if self.path.suffix.lower() == ".zip" else self.path
        return self._read_file(file, self._options)

    def _read_file(self, path: Path, options: ReadOptions) -> Source:
        suffix = format_suffix(path)
        if suffix == ".parquet":
            return read_parquet(path)
        if suffix == ".arrow":
            return read_arrow(path, [path])
        if suffix in SHEET_SUFFIXES:
            return read_sheet(path, options)
        if suffix in JSON_SUFFIXES:
            return read_json(path, options)
        if suffix == ".spacy":
            raise InputError(
                f"{path} is in spaCy's binary format. Save each `doc.to_json()` as a line of a .jsonl file."
            )
        if (conll := self._conll_file(path, options)).is_conll():
            return conll.read()
        return read_fasttext(path, options) if is_fasttext(path, options) else read_delimited(path, options)

    def _scratch(self) -> Path:
        """A folder that lasts as long as the table."""
        folder = Path(tempfile.mkdtemp())
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder


def header_key(name: str) -> str:
    return " ".join(name.split()).casefold()


def splits_in(path: Path) -> list[Path]:
    """The subfolders of `path` if each is a data split, such as `train` and `test`. Otherwise `[path]`."""
    inner = [entry for entry in _entries(path) if entry.is_dir()] if path.is_dir() else []
    return inner if inner and all(map(_is_table, inner)) else [path]


def _is_table(folder: Path) -> bool:
    return (folder / "state.json").is_file() or any(entry.is_dir() for entry in _entries(folder))


def read_folder(path: Path, options: ReadOptions) -> Source:
    if (splits := splits_in(path)) != [path]:
        names = ", ".join(split.name for split in splits)
        raise InputError(f"{path} holds the splits {names}. Name one of them, such as {splits[-1]}.")
    return _read_saved_dataset(path) if (path / "state.json").is_file() else _read_classes(path, options)


def _read_saved_dataset(path: Path) -> Source:
    try:  # other Arrow files in the folder are caches
        shards = [path / shard["filename"] for shard in json.loads((path / "state.json").read_bytes())["_data_files"]]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path / 'state.json'} does not list the data files. Save the data set again.") from error
    return read_arrow(path, shards)


def _read_classes(path: Path, options: ReadOptions) -> Source:
    files = [file for folder in _entries(path) if folder.is_dir() for file in _entries(folder)]
    odd = next((file for file in files if file.is_dir() or format_suffix(file) in _TABLE_SUFFIXES), None)
    if odd or not files:
        raise InputError(
            f"{path} is a folder, but not one with a folder of text files for each class"
            f"{f': it holds {odd.relative_to(path)}' if odd else ''}. Name the files in it that you want read."
        )

    def rows() -> Iterator[list[str]]:
        for file in files:
            with open_text(file, options.encoding) as text:
                yield [file.relative_to(path).as_posix(), text.read(MAX_CELL + 1), file.parent.name]

    return Source(["id", "text", "label"], rows)


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not is_hidden(Path(entry.name)))
