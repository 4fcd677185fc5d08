"""Turns a tasks file's tables into checked examples."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from model import hub
from model.data.overlap import text_keys
from model.data.tables import Table
from model.data.tasks import Task, TaskSpec, read_tasks_file
from model.errors import InputError, suggest

MAX_CLASSES = 10_000
HELD_OUT_SHARE = 0.1
_WHOLE_NUMBER = re.compile(r"([+-]?\d+)\.0*")


@dataclass(frozen=True)
class Examples:
    texts: list[tuple[str, ...]]
    labels: np.ndarray
    """Class indices, or values in the user's units."""
    rows: np.ndarray
    """Each example's row in its file. The first row under the header is 1."""

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, indices: np.ndarray) -> "Examples":
        return Examples([self.texts[index] for index in indices], self.labels[indices], self.rows[indices])

    def digest(self) -> str:
        content = hashlib.sha256("\0".join(map("\0".join, self.texts)).encode())
        content.update(self.labels.tobytes())
        return f"{len(self)} rows, sha256 {content.hexdigest()[:12]}"


@dataclass(frozen=True)
class TaskData:
    task: Task
    train: Examples
    dev: Examples
    notes: list[str] = field(default_factory=list)
    """What was skipped or held out, for the user to read."""


def load_tasks(path: str | Path, data_dir: str | Path | None = None, max_dev_rows: int | None = None) -> list[TaskData]:
    """Read a tasks file and its tables. Their paths are relative to `data_dir`, or else to the tasks file."""
    path = Path(path)
    base = Path(data_dir) if data_dir else path.parent
    return [
        _load_task(name, spec, base, f"{path}: {name}", max_dev_rows) for name, spec in read_tasks_file(path).items()
    ]


def _load_task(name: str, spec: TaskSpec, base: Path, place: str, max_dev_rows: int | None) -> TaskData:
    notes: list[str] = []
    train_file = locate(spec.train, base, f"{place}.train")
    train = _read_examples(Table(train_file, spec), spec.text, spec.label, notes)
    task = _describe(name, spec, train, train_file)
    train = _with_parsed_labels(train, task, train_file)
    if spec.dev:
        dev_file = locate(spec.dev, base, f"{place}.dev")
        dev = _with_parsed_labels(_read_examples(Table(dev_file, spec), spec.text, spec.label, notes), task, dev_file)
    else:
        train, dev = _hold_out(train)
        notes.append(f"{name} has no dev file: {len(dev):,} rows of {train_file} are held out.")
    if spec.test and not spec.test.startswith(hub.DATASET_PREFIX):
        locate(spec.test, base, f"{place}.test")
    if max_dev_rows and len(dev) > max_dev_rows:
        notes.append(f"{name} is scored on the first {max_dev_rows:,} of its {len(dev):,} dev rows.")
        dev = dev.take(np.arange(max_dev_rows))
    if len(dev) < 2 or not (task.classifies or np.ptp(dev.labels)):
        raise InputError(f"{place}: dev needs at least two rows, with different labels, to give a score. Add rows.")
    return TaskData(task, train, dev, notes)


def locate(path: str, base: Path, place: str) -> Path:
    if path.startswith(hub.DATASET_PREFIX):
        return hub.dataset_file(path)
    file = base / Path(path).expanduser()
    if not file.is_file():
        raise InputError(
            f"{place}: there is no file {file}. Data paths are relative to the tasks file, or to --data-dir."
        )
    return file


def list_rows(rows: Sequence[int]) -> str:
    """
    >>> list_rows([4]), list_rows(range(1, 9))
    ('row 4', 'rows 1, 2, 3, 4, 5 and 3 more')
    """
    more = f" and {len(rows) - 5:,} more" if len(rows) > 5 else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:5]))}{more}"


def _read_examples(table: Table, text: list[str], label: str, notes: list[str]) -> Examples:
    """The complete rows, with labels as they are spelled."""
    cells = [row for chunk in table.rows([*text, label]) for row in chunk]
    complete = np.array([all(row) for row in cells], dtype=bool)
    if not complete.any():
        raise InputError(f"{table.path} has no row with both a text and a label.")
    if not complete.all():
        skipped = (np.flatnonzero(~complete) + 1).tolist()
        notes.append(f"{table.path}: skipped {list_rows(skipped)} for an empty text or label.")
    kept = np.flatnonzero(complete)
    return Examples([cells[i][:-1] for i in kept], np.array([cells[i][-1] for i in kept], dtype=object), kept + 1)


def _class_key(label: str) -> str:
    """`1` and `1.0` are one class."""
    whole = _WHOLE_NUMBER.fullmatch(label)
    return whole[1] if whole else label


def _as_number(label: str) -> float:
    try:
        return float(label)
    except ValueError:
        return math.nan


def _describe(name: str, spec: TaskSpec, train: Examples, file: Path) -> Task:
    task = Task(name=name, type=spec.type, text=spec.text)
    if not task.classifies:
        values = _with_parsed_labels(train, task, file).labels
        if not np.ptp(values):
            raise InputError(f"{file}: every {spec.label!r} is {values[0]:g}, so there is nothing to learn.")
        scale = {"mean": values.mean(), "deviation": values.std(), "low": values.min(), "high": values.max()}
        return task.model_copy(update={key: float(value) for key, value in scale.items()})
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(train.labels):
        spellings.setdefault(_class_key(label), label)
    if not 2 <= len(spellings) <= MAX_CLASSES:
        raise InputError(
            f"{file}: the column {spec.label!r} has {len(spellings):,} different labels, and a classification task "
            f"takes 2 to {MAX_CLASSES:,}. Check `label` and `type`."
        )
    classes = sorted(spellings.values())
    if all(math.isfinite(_as_number(label)) for label in classes):
        classes.sort(key=float)
    return task.model_copy(update={"classes": classes})


def _with_parsed_labels(examples: Examples, task: Task, file: Path) -> Examples:
    if task.classifies:
        indices = {_class_key(label): index for index, label in enumerate(task.classes)}
        parsed = {label: indices.get(_class_key(label), math.nan) for label in set(examples.labels)}
    else:
        parsed = {label: _as_number(label) for label in set(examples.labels)}
    values = np.array([parsed[label] for label in examples.labels], dtype=np.float64)
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        label = examples.labels[bad[0]]
        cause = (
            f"does not occur in the training file. {suggest(label, task.classes[:50])}"
            if task.classifies
            else "is not a number such as 3.5. Correct it, or make the task a classification."
        )
        raise InputError(f"{file}, row {examples.rows[bad[0]]}: the label {label[:80]!r} {cause}")
    return Examples(examples.texts, values.astype(np.int64) if task.classifies else values, examples.rows)


def _hold_out(examples: Examples) -> tuple[Examples, Examples]:
    """A split with each label's share alike on both sides, and all repeats of a text on one side."""
    first_row: dict[str, int] = {}
    groups = np.array([first_row.setdefault(key, row) for row, key in enumerate(text_keys(examples.texts))])
    # Hashes, unlike NumPy's generators, give the same order in every release.
    leaders = sorted(
        first_row.values(), key=lambda row: (examples.labels[row], hashlib.sha256(str(row).encode()).digest())
    )
    stride = round(1 / HELD_OUT_SHARE)
    held = np.isin(groups, leaders[stride // 2 :: stride])
    return examples.take(np.flatnonzero(~held)), examples.take(np.flatnonzero(held))
