"""Stores tasks that were given in Python as files, so that the search resumes and distils as any other does."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from model.cells import as_cell
from model.errors import InputError, suggest
from model.tasks.capabilities import SingleLabel
from model.tasks_file.spec import TaskSpec, parse_tasks
from model.utils.files import atomic
from model.utils.yaml_file import dump_yaml

_SPLITS = ("train", "dev", "test")


def as_plain_data(content: Any, place: str) -> Any:
    """A copy with only what YAML holds: paths become text, tuples become lists, and NumPy's numbers Python's."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        advice = " Register it with `model.register`, and give its name." if callable(value) else ""
        raise InputError(f"{place} holds a {type(value).__name__}, where text, a number or a list belongs.{advice}")

    return json.loads(json.dumps(content, default=plain))


def store_tasks(tasks: Mapping[str, Any], folder: Path, data_dir: Path) -> Path:
    """Write a tasks file into `folder`, with a Parquet file for each table, and return its path.

    Its paths are relative to `data_dir`. Files are named by their content, so they never replace a search's own.
    """
    tables: dict[tuple[str, str], pd.DataFrame] = {}
    entries = {}
    for name, entry in tasks.items():
        if not isinstance(entry, Mapping):
            raise InputError(
                f"tasks: {name}: give each task's keys under its name, as in {{'intent': {{'type': ...}}}}."
            )
        own = {(name, split): table for split in _SPLITS if (table := _as_frame(entry.get(split))) is not None}
        tables |= own
        entries[name] = as_plain_data({**entry, **{split: "a table" for _, split in own}}, f"tasks: {name}")
    specs = parse_tasks(entries, "tasks")
    for (name, split), table in tables.items():
        table = table.rename(columns=str)
        # Tasks that were given one DataFrame get one file, and so share its split.
        sharing = [other for other, kind in tables if kind == split and tasks[other][kind] is tasks[name][split]]
        wanted = (column for other in sharing for column in _columns(table, specs[other], split, other))
        content = _as_parquet(table[list(dict.fromkeys(wanted))])
        file = _write(folder, f"{sharing[0]}-{split}", ".parquet", content)
        entries[name][split] = os.path.relpath(file.resolve(), data_dir.resolve())
        if split == "train" and issubclass(specs[name].task_class, SingleLabel):
            entries[name].setdefault("label_type", _label_type(table[specs[name].label]))
    return _write(folder, "tasks", ".yaml", dump_yaml(entries).encode())


def _as_frame(value: Any) -> pd.DataFrame | None:
    if isinstance(value, pd.DataFrame):
        return value
    return value.to_pandas() if hasattr(value, "to_pandas") else None


def _label_type(labels: pd.Series) -> str:
    # The values decide, since a column may be categorical, and one missing label turns integers into floats.
    found = pd.api.types.infer_dtype(pd.Series(labels.dropna().tolist()).convert_dtypes())
    return found if found in ("integer", "boolean") else "text"


def _columns(table: pd.DataFrame, spec: TaskSpec, split: str, task: str) -> list[str]:
    """The columns that the task reads of one split, each of which the table must have once."""
    place = f"tasks: {task}.{split}"
    text = spec.test_text if split == "test" else spec.text
    own_label = split == "test" and spec.episodes and spec.episodes.test_label
    labels = [name for name in ([own_label] if own_label else spec.label_columns) if name in table or split != "test"]
    others = filter(None, (spec.group, spec.time, spec.sample_weight)) if split == "train" else ()
    columns = list(dict.fromkeys([*text, *labels, *(spec.columns if labels else ()), *others]))
    for column in columns:
        if column not in table:
            raise InputError(f"{place} has no column {column!r}. {suggest(column, table.columns)}")
        if list(table.columns).count(column) > 1:
            raise InputError(f"{place} has two columns called {column!r}. Rename one.")
    return columns


def _as_parquet(table: pd.DataFrame) -> bytes:
    return table.astype(object).map(as_cell, na_action="ignore").astype("str").to_parquet(index=False)


def _write(folder: Path, stem: str, suffix: str, content: bytes) -> Path:
    path = folder / f"{stem}-{hashlib.sha256(content).hexdigest()[:10]}{suffix}"
    if not path.exists():
        with atomic(path) as draft:
            draft.write_bytes(content)
    return path
