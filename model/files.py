"""Atomic writes, and JSON files that carry a format version."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from model.errors import InputError

if TYPE_CHECKING:
    import numpy as np


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Wait until a file, or every file in a folder, is on the disk."""
    for file in [path, *path.rglob("*")]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft path for a file or folder. It replaces `path` only once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, previous = (path.with_name(f".{path.name}.{suffix}") for suffix in ("draft", "previous"))
    remove(draft)
    try:
        yield draft
        flush(draft)
        if draft.is_dir() and path.is_dir():  # a folder can't be renamed onto a full one
            remove(previous)
            path.rename(previous)
        draft.replace(path)
        remove(previous)
    finally:
        remove(draft)


def write_tensors(path: Path, tensors: Mapping[str, "np.ndarray"]) -> None:
    """A safetensors file, written with no copy in memory and while other threads run."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    path.touch()
    mode = path.stat().st_mode  # the library would leave the file to its owner alone
    try:
        save_file({name: array.astype(array.dtype, "C", copy=False) for name, array in tensors.items()}, path)
    except SafetensorError as error:
        if code := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from error
        raise
    path.chmod(mode)


def write_json(path: Path, version: int, content: dict[str, Any]) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps({"format": version, **content}, indent=2, ensure_ascii=False), encoding="utf-8")


def read_json(path: Path, kind: str, newest: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        check_version(int(content["format"]), newest, kind, path)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or does not describe a {kind}: {error!r}") from error
    return content


def check_version(found: int, newest: int, kind: str, place: object) -> None:
    if found > newest:
        raise InputError(
            f"{place} has {kind} format {found}, and this release reads up to format {newest}. Upgrade minbert-search."
        )
