"""A search's own copy of its rows and tokenizers, and the hashes of the rows that its models have seen.

The copy keeps its trials comparable when the readers change. It holds the user's texts, and the hashes tell whether a
model trained on a text. So both stay in the search's folder, and are neither sent to MLflow nor put in a model. A model
folder has only the search's id, by which the hashes are found.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from safetensors import SafetensorError
from safetensors.numpy import load_file

from model.batching.tokens import Vocabulary
from model.bundle import read_about
from model.data.examples import Examples, RowHashes
from model.data.ragged import cut, flat, sizes
from model.errors import InputError
from model.tasks import new_task
from model.tasks_file.files import TaskFiles
from model.tasks_file.task_data import TaskData
from model.utils.files import atomic, read_json, write_json, write_tensors
from model.utils.model_files import SEEN_ROWS

FORMAT = 1
_INDEX = "rows.json"
_SPLITS = ("train", "dev", "whole_dev", "extra", "test")
_HASHES_FOLDER = "seen_rows"
WARM_START = "warm_start"
"""The key of the rows that the search's encoders had trained on before it began."""


@dataclass(frozen=True)
class Origin:
    """What a search's rows were read from."""

    digest: str
    """The `files_digest` of the tasks."""
    with_extra: bool
    max_dev_rows: int | None
    folds: int | str | None = None


@dataclass(frozen=True)
class StoredRows:
    """The folder `rows` of a search. Tasks go by their place in the tasks file, as names may differ only in case."""

    path: Path

    @property
    def origin(self) -> Origin | None:
        """None if no rows are stored, as in a search that an earlier release last ran."""
        if not self.path.exists():
            return None
        with self._index() as index:
            return Origin(**index["origin"])

    def write(self, origin: Origin, data: Sequence[TaskData], vocabularies: Mapping[str, Vocabulary]) -> None:
        """Replace what is stored. `vocabularies` are by the encoder's name."""
        with atomic(self.path) as draft:
            draft.mkdir()
            (draft / ".gitignore").write_text("*\n")  # keeps the texts out of commits, and out of a Ray job's upload
            tokenizers = {}
            for encoder, vocabulary in vocabularies.items():
                content = vocabulary.json.encode()
                tokenizers[encoder] = _tokenizer_name(content)
                (draft / tokenizers[encoder]).write_bytes(content)
            tasks = []
            for number, item in enumerate(data):
                tables = {split: _as_table(examples) for split in _SPLITS if (examples := getattr(item, split))}
                splits = list(tables)
                tables["test_texts"] = pa.table(_text_columns(item.test_texts))
                for name, table in tables.items():
                    parquet.write_table(table, draft / f"{number}-{name}.parquet")
                task = item.task.model_dump()
                tasks.append({"task": task, "splits": splits, "notes": item.notes, "warnings": item.warnings})
            write_json(draft / _INDEX, FORMAT, {"origin": vars(origin), "tasks": tasks, "tokenizers": tokenizers})

    def data(self, files: Mapping[str, TaskFiles]) -> list[TaskData]:
        """Each task's rows. None of `files` is opened."""
        with self._index() as index:
            return [self._task_data(number, entry, files) for number, entry in enumerate(index["tasks"])]

    def dev(self, task: str) -> Examples | None:
        """It is None if no such task is stored."""
        with self._index() as index:
            names = [entry["task"]["name"] for entry in index["tasks"]]
            return _as_examples(self._table(names.index(task), "dev")) if task in names else None

    def vocabulary(self, encoder: str) -> Vocabulary | None:
        if not self.path.exists():
            return None
        with self._index() as index:
            name = index["tokenizers"].get(encoder)
            if name is None:
                return None
            content = (self.path / name).read_bytes()
            if _tokenizer_name(content) != name:
                raise ValueError(f"{name} has been changed")
            return Vocabulary(content.decode())

    def _task_data(self, number: int, entry: dict[str, Any], files: Mapping[str, TaskFiles]) -> TaskData:
        read = partial(self._table, number)
        task = new_task(**entry["task"])
        return TaskData(
            task,
            files=files[task.name],
            notes=entry["notes"],
            warnings=entry["warnings"],
            test_texts=_texts(read("test_texts")),
            **{split: _as_examples(read(split)) for split in entry["splits"]},
        )

    def _table(self, number: int, name: str) -> pa.Table:
        with parquet.ParquetFile(self.path / f"{number}-{name}.parquet") as file:
            return file.read()

    @contextmanager
    def _index(self) -> Iterator[dict[str, Any]]:
        """Yield the content of `rows.json`, and explain a failure to read it or the files that it lists."""
        try:
            yield read_json(self.path / _INDEX, "search's rows", FORMAT)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self.path} is damaged: {error}. Restore it, or delete it to have the data files read again."
            ) from error


def _tokenizer_name(content: bytes) -> str:
    return f"tokenizer-{hashlib.sha256(content).hexdigest()[:12]}.json"


def _text_columns(texts: Sequence[tuple[str, ...]], prefix: str = "text_") -> dict[str, pa.Array]:
    places = range(len(texts[0]) if texts else 1)
    return {f"{prefix}{place}": pa.array([row[place] for row in texts], pa.large_string()) for place in places}


def _texts(table: pa.Table, prefix: str = "text_") -> list[tuple[str, ...]]:
    return list(zip(*(table[name].to_pylist() for name in table.column_names if name.startswith(prefix)), strict=True))


def _as_table(examples: Examples) -> pa.Table:
    columns = _text_columns(examples.texts) | {"row": examples.rows}
    labels = examples.labels
    if labels.ndim == 2:  # a flag for each label
        columns["flags"] = pa.FixedSizeListArray.from_arrays(labels.ravel(), labels.shape[1])
    elif labels.dtype == object:  # a tag for each word
        columns["tags"] = pa.LargeListArray.from_arrays(np.append(0, sizes(labels).cumsum()), flat(labels))
    else:
        columns["label"] = labels
    if examples.weights is not None:
        columns["weight"] = examples.weights
    if examples.folds is not None:
        columns["fold"] = examples.folds
    if examples.side:
        columns |= _text_columns(examples.side, "side_") | {"fold_of_trees": examples.side_folds}
    return pa.table(columns)


def _as_examples(table: pa.Table) -> Examples:
    # np.array copies, as Arrow's own memory is read-only.
    if "flags" in table.column_names:
        labels = np.array(table["flags"].combine_chunks().flatten()).reshape(len(table), -1)
    elif "tags" in table.column_names:
        tags = table["tags"].combine_chunks()
        labels = cut(np.array(tags.flatten()), np.array(tags.value_lengths()))
    else:
        labels = np.array(table["label"])
    weights = np.array(table["weight"]) if "weight" in table.column_names else None
    folds = np.array(table["fold"]) if "fold" in table.column_names else None
    side_folds = np.array(table["fold_of_trees"]) if "fold_of_trees" in table.column_names else None
    return Examples(
        _texts(table), labels, np.array(table["row"]), weights, folds, _texts(table, "side_") or None, side_folds
    )


def store_seen_rows(search_folder: Path, search_id: str, seen: RowHashes, is_refitted: bool = False) -> None:
    with atomic(search_folder / _HASHES_FOLDER / _hashes_name(search_id, is_refitted)) as draft:
        write_tensors(draft, seen)


def find_seen_rows(model_folder: Path, runs_dir: Path) -> RowHashes:
    """The model's hashes, from a search under `runs_dir` or the one that it lies in. Empty if neither has them."""
    about = read_about(model_folder)
    name = _hashes_name(about.get("search_id", ""), bool(about.get("refitted")))
    stored = _find_hashes([*runs_dir.glob("*"), model_folder.resolve().parent], name)
    return _read_hashes(stored or model_folder / SEEN_ROWS)  # an earlier release's model folder has its own


def warm_start_rows(runs_dir: Path, search_id: str | None) -> np.ndarray | None:
    """The hashes that a search leaves out of its scores. None if no search under `runs_dir` has stored them."""
    stored = _find_hashes(runs_dir.glob("*"), _hashes_name(search_id or "", is_refitted=False))
    return _read_hashes(stored).get(WARM_START) if stored else None


def _find_hashes(search_folders: Iterable[Path], name: str) -> Path | None:
    """`name` comes from a model's manifest, so it is only compared, and never joined to a path."""
    files = (file for folder in search_folders for file in folder.glob(f"{_HASHES_FOLDER}/*"))
    return next((file for file in files if file.name == name), None)


def _read_hashes(file: Path) -> RowHashes:
    try:
        return load_file(file) if file.is_file() else {}
    except SafetensorError as error:
        raise InputError(f"{file} is damaged: {error}. Restore it, or delete it.") from error


def _hashes_name(search_id: str, is_refitted: bool) -> str:
    return f"{search_id}-refitted.hashes" if is_refitted else f"{search_id}.hashes"
