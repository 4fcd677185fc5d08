"""Atomic writes, and JSON files that carry a format version."""

import json
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from model.errors import InputError
from model.version import __version__

if TYPE_CHECKING:
    import numpy as np

_INNER_DRAFT = ".minbert.draft"
_INNER_PREVIOUS = ".minbert.previous"
_NOT_CONTENT = {_INNER_DRAFT, _INNER_PREVIOUS, "lost+found"}  # a new disk has lost+found


def remove(path: Path) -> None:
    """Delete a file, a link or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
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
    """Yield a draft path for a file or folder. It replaces `path` only once it is whole and on the disk.

    A link is followed, and what is replaced passes on its permissions.
    """
    if path.is_symlink():
        path = Path(os.path.realpath(path))
    with _refilled(path) if path.is_dir() and _is_fixed(path) else _renamed(path) as draft:
        yield draft


@contextmanager
def _renamed(path: Path) -> Iterator[Path]:
    """Yield a draft path beside `path`, and rename the draft into place on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, previous = (path.with_name(f".{path.name}.{suffix}") for suffix in ("draft", "previous"))
    remove(draft)
    try:
        if path.is_file():
            draft.touch(0o600)  # the file may be private, so keep its draft private too
        yield draft
        flush(draft)
        _copy_permissions(path, draft)
        if draft.is_dir() and path.is_dir():  # a folder can't be renamed onto a full one
            remove(previous)
            path.rename(previous)
        draft.replace(path)
    finally:
        if previous.exists() and not path.exists():  # stopped between the two renames
            previous.rename(path)
        remove(previous)
        remove(draft)


def _copy_permissions(source: Path, target: Path) -> None:
    with suppress(OSError):  # there is no source, or the disk or the user's rights don't allow it
        status = source.stat()
        target.chmod(stat.S_IMODE(status.st_mode))
        if os.name == "posix":
            os.chown(target, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)


def _is_fixed(folder: Path) -> bool:
    """Whether the folder can't be renamed. `Path.is_mount` would miss one that is bound from the same disk."""
    import psutil

    mount_points = {partition.mountpoint for partition in psutil.disk_partitions(all=True)}
    return str(folder.resolve()) in mount_points or not os.access(folder.parent, os.W_OK)


@contextmanager
def _refilled(folder: Path) -> Iterator[Path]:
    """Replace the contents of a folder that can't be renamed.

    All old entries are moved out before any new one is moved in, so a crash can't mix the two.
    """
    draft = folder / _INNER_DRAFT
    previous = folder / _INNER_PREVIOUS
    remove(draft)
    try:
        yield draft
        flush(draft)
        arriving = list(draft.iterdir())
        remove(previous)
        previous.mkdir()
        for entry in _contents(folder):
            entry.rename(previous / entry.name)
        for entry in arriving:
            entry.rename(folder / entry.name)
        remove(previous)
    finally:
        remove(draft)


def _contents(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if entry.name not in _NOT_CONTENT)


def check_holds_only(folder: Path, ours: Collection[Path], kind: str) -> None:
    """Raise an `InputError` if a folder that is about to be replaced holds, at any depth, anything not in `ours`.

    `kind` names the expected content in the message, such as "a model".
    """
    if not folder.exists():
        return
    if not folder.is_dir() or Path.cwd().is_relative_to(folder.resolve()):
        raise InputError(f"{folder} can't be replaced by {kind}: it is a file or the working folder. Choose a new one.")
    our_folders = {parent for file in ours for parent in file.parents}
    entries = _contents(folder)
    while entries:
        entry = entries.pop(0)
        if entry.is_symlink() or entry not in (our_folders if entry.is_dir() else ours):
            name = entry.relative_to(folder).as_posix()
            raise InputError(
                f"{folder} holds {name!r}, which is no part of {kind} that minbert-search wrote. "
                "Move that away, or choose a new folder."
            )
        if entry.is_dir():
            entries += sorted(entry.iterdir())


def write_tensors(path: Path, tensors: Mapping[str, "np.ndarray"]) -> None:
    """Write a safetensors file, without copying contiguous arrays or blocking other threads."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    path.touch()
    mode = path.stat().st_mode  # safetensors would make the file readable only by its owner
    try:
        save_file({name: array.astype(array.dtype, "C", copy=False) for name, array in tensors.items()}, path)
    except SafetensorError as error:
        if code := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from error
        raise
    path.chmod(mode)


def write_json(path: Path, version: int, content: dict[str, Any]) -> None:
    """Write `content` atomically, with `version` under the key `format` and this release's number under `release`."""
    stamped = {"format": version, **content, "release": __version__}
    with atomic(path) as draft:
        draft.write_text(json.dumps(stamped, indent=2, ensure_ascii=False), encoding="utf-8")


def read_json(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """Read a file from `write_json`, refusing a format above `newest`. `kind` names its content in errors."""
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
