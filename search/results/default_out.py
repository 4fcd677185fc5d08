"""Where a command writes when it is given no `--out`."""

import os
from pathlib import Path

from model.errors import InputError


def default_out(runs_dir: Path, search: str, name: str) -> Path:
    """The path `name` in the search's own folder. Raises `InputError` if that is read-only, before any work is done."""
    path = runs_dir / search / name
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{path} can't be written, since {nearest} is read-only. Give --out a place elsewhere.")
    return path
