"""Turns a file's bytes into text, whether or not it is compressed."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, Any

from model.errors import InputError


def _open_zstd(path: Path, mode: str) -> Any:
    import pyarrow as pa

    return pa.input_stream(path, compression="zstd")


_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": _open_zstd}


def format_suffix(path: PurePath) -> str:
    """The lower-case suffix that names the file's format, ignoring any compression suffix.

    >>> format_suffix(Path("Train.CSV.gz"))
    '.csv'
    """
    suffix = (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()
    return ".parquet" if suffix == ".pq" else suffix


def is_hidden(path: PurePath) -> bool:
    """Whether any part of the path is a dotfile or operating-system metadata, such as `__MACOSX`."""
    return any(part.startswith(".") or part in ("__MACOSX", "Thumbs.db", "desktop.ini") for part in path.parts)


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Open a possibly compressed file as text, with line ends as line feeds and no byte-order mark."""
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield io.TextIOWrapper(file, encoding="utf-8-sig" if encoding == "utf-8" else encoding)
    except UnicodeError as error:
        raise InputError(
            f"{path}: this is not {encoding} text. Save the file as UTF-8, or set `encoding`. "
            "Excel on Windows writes cp1252 for CSV in Western languages, and utf-16 for Unicode Text."
        ) from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} can't be read: {error}") from error


def unzipped(path: Path, folder: Path) -> Path:
    """Extract the one file of a zip archive into `folder`."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/") and not is_hidden(PurePath(name))]
            if len(names) != 1:
                raise InputError(f"{path} holds {len(names):,} files. Unzip it, and name the file to read.")
            return Path(archive.extract(names[0], folder))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:  # the last is for a password
        raise InputError(f"{path} can't be unzipped: {error}") from error
