"""Reads a folder as a table: one that `datasets` saved, or one with a folder of text files for each class."""

import json
from collections.abc import Iterator
from pathlib import Path

from model.data.io.binary import read_arrow
from model.data.io.options import MAX_CELL, ReadOptions, Source
from model.data.io.text import format_suffix, is_hidden, open_text
from model.errors import InputError

_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".xlsx", ".xls", ".zip")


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
