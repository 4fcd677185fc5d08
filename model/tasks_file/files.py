"""Finds the files that a tasks file names, and tells whether they have changed."""

import glob
import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from model.data.io.tables import Table
from model.data.legacy import reader_for_reading, table_for_reading
from model.data.reader import ExampleReader, LabelSetReader
from model.data.reading import LATEST_READING
from model.data.tag_reader import TagReader
from model.errors import InputError
from model.tasks.capabilities import LabelSet, WordLevel
from model.tasks_file.spec import TaskSpec, read_tasks_file
from model.utils import hub

_READERS = {LabelSet: LabelSetReader, WordLevel: TagReader}


@dataclass(frozen=True)
class TaskFiles:
    """One task's entry in a tasks file, with what is needed to find and open its data files."""

    spec: TaskSpec
    base: Path
    """What the spec's paths are relative to."""
    place: str
    """The task's place in its tasks file, for messages."""
    reading: int = LATEST_READING
    _found: dict[str, list[Path]] = field(default_factory=dict, init=False, compare=False)
    """The files of each pattern so far. Looking again could mean another request to the Hub."""

    def locate(self, patterns: list[str], key: str) -> list[Path]:
        """The distinct files that these paths, globs or `hf://` names match. `key` names the setting in an error."""
        for pattern in patterns:
            if pattern not in self._found:
                self._found[pattern] = self._matching(pattern, key)
        return list(dict.fromkeys(file for pattern in patterns for file in self._found[pattern]))

    def by_content(self, with_extra: bool) -> dict[str, object]:
        """The task's keys, with the hashes of its files in place of their paths."""
        keys = self.spec.model_dump(exclude_defaults=True)
        for split in ("train", "dev", "test"):
            keys[split] = list(map(_content_hash, self.locate(keys.get(split, []), split)))
        for name, source in keys.get("extra", {}).items():
            files = self.locate(source["train"], f"extra.{name}.train") if with_extra else []
            source["train"] = list(map(_content_hash, files))
        return keys

    def tables(self, split: str) -> list[Table]:
        """Open the files of one split: `train`, `dev` or `test`."""
        files = self.locate(getattr(self.spec, split) or [], split)
        return [table_for_reading(file, self.spec, self.reading) for file in files]

    def test_texts(self, table: Table) -> list[tuple[str, ...]]:
        """The texts of every row of a test file, labelled or not, as the task's examples have them."""
        texts_of = self.spec.task_class.texts_of
        return [texts_of(row) for chunk in table.rows(self.spec.test_text) for row in chunk]

    def reader(self, notes: list[str], warnings: list[str], skip_labels: list[str] | None = None) -> ExampleReader:
        """The reader for the task's type, which adds to these lists. `skip_labels` replaces the task's own."""
        marks = self.spec.skip_labels if skip_labels is None else skip_labels
        fitting = (reader for shape, reader in _READERS.items() if issubclass(self.spec.task_class, shape))
        reader = next(fitting, ExampleReader)
        return reader_for_reading(reader(marks or (), self.spec.classes or (), notes, warnings), self.reading)

    def _matching(self, pattern: str, key: str) -> list[Path]:
        if pattern.startswith(hub.DATASET_PREFIX):
            return hub.dataset_files(pattern)
        path = Path(pattern).expanduser()
        if (self.base / path).exists():  # a name may hold [ or ?
            return [self.base / path]
        found = sorted(self.base / name for name in glob.glob(str(path), root_dir=self.base, recursive=True))  # noqa: PTH207
        if files := [file for file in found if file.is_file()]:
            return files
        raise InputError(
            f"{self.place}.{key}: there is no file {self.base / path}. "
            "Data paths are relative to the tasks file, or to --data-dir."
        )


def task_files(path: Path, data_dir: Path | None, reading: int = LATEST_READING) -> dict[str, TaskFiles]:
    """Each entry of a tasks file, by name. Its paths are relative to `data_dir`, or else to the tasks file."""
    specs = read_tasks_file(path)
    return {name: TaskFiles(spec, data_dir or path.parent, f"{path}: {name}", reading) for name, spec in specs.items()}


def files_digest(tasks: Mapping[str, TaskFiles], with_extra: bool) -> str:
    """A hash of the tasks' keys and of their files' bytes. Neither a move nor a change to the readers alters it."""
    content = [(name, files.by_content(with_extra)) for name, files in tasks.items()]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _content_hash(path: Path) -> str:
    # A table that is a folder has its files there, or in a folder for each class.
    files = sorted([*path.glob("*"), *path.glob("*/*")]) if path.is_dir() else [path]
    content = hashlib.sha256()
    for file in filter(Path.is_file, files):
        content.update(bytes(file.relative_to(path)))
        with suppress(OSError), file.open("rb") as stream:  # the reader says what is wrong with the file
            content.update(hashlib.file_digest(stream, "sha256").digest())
    return content.hexdigest()
