"""The hashes of the rows that a search's models have seen.

Whoever has them can test whether a model trained on a text, so they stay in the search's folder. A model folder has
only the search's id, by which they are found.
"""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from model.bundle import read_about
from model.data.overlap import RowHashes
from model.errors import InputError
from model.utils.files import atomic, write_tensors
from model.utils.model_files import SEEN_ROWS

_FOLDER = "seen_rows"
WARM_START = "warm_start"
"""The key of the rows that the search's encoders had trained on before it began."""


def store_seen_rows(search_folder: Path, search_id: str, seen: RowHashes, is_refitted: bool = False) -> None:
    with atomic(search_folder / _FOLDER / _file_name(search_id, is_refitted)) as draft:
        write_tensors(draft, seen)


def find_seen_rows(model_folder: Path, runs_dir: Path) -> RowHashes:
    """The model's hashes, from a search under `runs_dir` or the one that it lies in. Empty if neither has them."""
    about = read_about(model_folder)
    name = _file_name(about.get("search_id", ""), bool(about.get("refitted")))
    stored = [*runs_dir.glob(f"*/{_FOLDER}/*"), *model_folder.resolve().parent.glob(f"{_FOLDER}/*")]
    # An earlier release's model folder has its own.
    return _read(next((path for path in stored if path.name == name), model_folder / SEEN_ROWS))


def warm_start_rows(runs_dir: Path, search_id: str | None) -> np.ndarray | None:
    """The hashes that a search leaves out of its scores. None if no search under `runs_dir` has stored them."""
    files = (path for path in runs_dir.glob(f"*/{_FOLDER}/*") if path.name == _file_name(search_id or "", False))
    return next((_read(file).get(WARM_START) for file in files), None)


def _read(file: Path) -> RowHashes:
    try:
        return load_file(file) if file.is_file() else {}
    except SafetensorError as error:
        raise InputError(f"{file} is damaged: {error}. Restore it, or delete it.") from error


def _file_name(search_id: str, is_refitted: bool) -> str:
    return f"{search_id}-refitted.hashes" if is_refitted else f"{search_id}.hashes"
