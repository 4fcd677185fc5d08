"""Addresses of SQLite files."""

from pathlib import Path
from urllib.parse import quote


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(path.absolute().as_posix(), safe='/: ')}"
