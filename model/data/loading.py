"""Turns a tasks file into each task's checked training and dev examples."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from model import metrics
from model.data import episodic
from model.data.examples import Examples, TaskData, joined, read_examples
from model.data.extra import with_extra
from model.data.files import TaskFiles
from model.data.labels import with_classes, with_statistics
from model.data.overlap import text_keys
from model.data.tasks import Task, read_tasks_file
from model.errors import InputError
from model.reading import LATEST_READING

HELD_OUT_SHARE = 0.1


def load_tasks(
    path: str | Path,
    data_dir: str | Path | None = None,
    max_dev_rows: int | None = None,
    extra: bool = False,
    reading: int = LATEST_READING,
) -> list[TaskData]:
    """Read a tasks file and its tables. Their paths are relative to `data_dir`, or else to the tasks file.

    Extra sources are read only with `extra`.
    """
    path = Path(path)
    base = Path(data_dir) if data_dir else path.parent
    specs = read_tasks_file(path)
    data = [load_task(name, TaskFiles(spec, base, f"{path}: {name}", reading)) for name, spec in specs.items()]
    if extra and any(item.task.extra for item in data):
        held_out = set(text_keys(row for item in data for row in item.dev.texts + item.files.test_texts()))
        data = [with_extra(item, held_out) for item in data]
    return [_with_dev_rows(item, max_dev_rows) for item in data]


def load_task(name: str, files: TaskFiles) -> TaskData:
    spec = files.spec
    notes: list[str] = []

    def read(split: str) -> dict[Path, Examples]:
        return {table.path: read_examples(table, spec.text, spec.label, notes) for table in files.tables(split)}

    def parse(parts: dict[Path, Examples]) -> Examples:
        return joined([part.parsed(task, file, spec.decimal) for file, part in parts.items()])

    spelled, spelled_dev = read("train"), read("dev")
    task = Task(name=name, extra=list(spec.extra), **spec.model_dump(include={"type", "text", "metric", "importance"}))
    if task.classifies:
        # A few-shot task may be scored on classes that it was not trained on.
        labels = joined([*spelled.values(), *(spelled_dev.values() if spec.episodes else [])]).labels
        task = with_classes(task, labels, next(iter(spelled)), spec.label, spec.classes)
    if problem := metrics.problem_with(task):
        raise InputError(f"{files.place}.metric: {problem}")
    train = parse(spelled)
    if spec.dev:
        dev = parse(spelled_dev)
    else:
        train, dev = _hold_out(train)
        notes.append(f"{name} has no dev file: {len(dev):,} of its training rows are held out.")
    if spec.episodes:
        task = task.model_copy(update={"episodes": spec.episodes.shape})
        train, dev = episodic.without_repeats(train), episodic.without_repeats(dev)
        episodic.check_episodes(task.classes, train.labels, spec.episodes, f"{files.place}.train")
    data = TaskData(with_statistics(task, train.labels, files.place), train, dev, files, notes)
    return replace(data, test=episodic.load_meta_test(files) if spec.episodes else _load_test(data))


def _load_test(data: TaskData) -> Examples | None:
    """The rows of the task's test files that have labels, if any do."""
    spec, parts = data.files.spec, []
    for table in data.files.tables("test"):
        labels = (
            {label for chunk in table.rows([spec.label]) for (label,) in chunk} if table.find(spec.label) else set()
        )
        if len(labels - {""}) > 1:  # one value in every row, such as GLUE's -1, stands for no label
            parts.append(read_examples(table, spec.text, spec.label, []).parsed(data.task, table.path, spec.decimal))
    return joined(parts) if parts else None


def _with_dev_rows(data: TaskData, most: int | None) -> TaskData:
    if most and len(data.dev) > most:
        note = f"{data.task.name} is scored on {most:,} of its {len(data.dev):,} dev rows, evenly spaced."
        data = replace(data, dev=data.dev.at_most(most), notes=[*data.notes, note])
    if len(data.dev) < 2 or not np.ptp(data.dev.labels):
        raise InputError(
            f"{data.files.place}: dev needs at least two rows, with different labels, to give a score. Add rows."
        )
    if data.task.episodes:
        episodic.check_episodes(data.task.classes, data.dev.labels, data.task.episodes, f"{data.files.place}.dev")
    return data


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
