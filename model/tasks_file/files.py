"""Finds the files that a tasks file names."""

import glob
from dataclasses import dataclass
from pathlib import Path

from model.data.io.tables import Table
from model.data.legacy import reader_for_reading, table_for_reading
from model.data.reader import ExampleReader, LabelSetReader
from model.data.reading import LATEST_READING
from model.data.tag_reader import TagReader
from model.errors import InputError
from model.tasks import TASK_TYPES
from model.tasks_file.spec import TaskSpec
from model.utils import hub

_READERS = {"multilabel": LabelSetReader, "tagging": TagReader}


@dataclass(frozen=True)
class TaskFiles:
    """One task's entry in a tasks file, with what is needed to find and open its data files."""

    spec: TaskSpec
    base: Path
    """What the spec's paths are relative to."""
    place: str
    """The task's place in its tasks file, for messages."""
    reading: int = LATEST_READING

    def locate(self, patterns: list[str], key: str) -> list[Path]:
        """The distinct files that these paths, globs or `hf://` names match. `key` names the setting in an error."""
        return list(dict.fromkeys(file for pattern in patterns for file in self._matching(pattern, key)))

    def tables(self, split: str) -> list[Table]:
        """Open the files of one split: `train`, `dev` or `test`."""
        files = self.locate(getattr(self.spec, split) or [], split)
        return [table_for_reading(file, self.spec, self.reading) for file in files]

    def test_texts(self) -> list[tuple[str, ...]]:
        """The texts of every test row, labelled or not, as the task's examples have them."""
        texts_of, tables = TASK_TYPES[self.spec.type].texts_of, self.tables("test")
        return [texts_of(row) for table in tables for chunk in table.rows(self.spec.test_text) for row in chunk]

    def reader(self, notes: list[str], warnings: list[str], skip_labels: list[str] | None = None) -> ExampleReader:
        """The reader for the task's type, which adds to these lists. `skip_labels` replaces the task's own."""
        marks = self.spec.skip_labels if skip_labels is None else skip_labels
        reader = _READERS.get(self.spec.type, ExampleReader)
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
