"""Turns a tasks file into each task's checked training and dev examples."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from model import hub
from model.data.examples import Examples, TaskData, locate, read_examples
from model.data.extra import with_extra
from model.data.labels import describe_task
from model.data.overlap import text_keys
from model.data.tables import Table
from model.data.tasks import TaskSpec, read_tasks_file
from model.errors import InputError

HELD_OUT_SHARE = 0.1


def load_tasks(
    path: str | Path, data_dir: str | Path | None = None, max_dev_rows: int | None = None, extra: bool = False
) -> list[TaskData]:
    """Read a tasks file and its tables. Their paths are relative to `data_dir`, or else to the tasks file.

    Extra sources are read only with `extra`.
    """
    path = Path(path)
    base = Path(data_dir) if data_dir else path.parent
    specs = read_tasks_file(path)
    data = {name: _load_task(name, spec, base, f"{path}: {name}") for name, spec in specs.items()}
    if extra and any(spec.extra for spec in specs.values()):
        texts = [row for name, spec in specs.items() for row in data[name].dev.texts + _test_texts(spec, base)]
        held_out = set(text_keys(texts))
        data = {name: with_extra(data[name], spec, base, f"{path}: {name}", held_out) for name, spec in specs.items()}
    return [_with_dev_rows(item, max_dev_rows, f"{path}: {name}") for name, item in data.items()]


def _load_task(name: str, spec: TaskSpec, base: Path, place: str) -> TaskData:
    notes: list[str] = []
    train_file = locate(spec.train, base, f"{place}.train")
    train = read_examples(Table(train_file, spec), spec.text, spec.label, notes)
    task = describe_task(name, spec, train.labels, train.rows, train_file)
    train = train.parsed(task, train_file)
    if spec.dev:
        dev_file = locate(spec.dev, base, f"{place}.dev")
        dev = read_examples(Table(dev_file, spec), spec.text, spec.label, notes).parsed(task, dev_file)
    else:
        train, dev = _hold_out(train)
        notes.append(f"{name} has no dev file: {len(dev):,} rows of {train_file} are held out.")
    if spec.test and not spec.test.startswith(hub.DATASET_PREFIX):
        locate(spec.test, base, f"{place}.test")
    return TaskData(task, train, dev, notes)


def _test_texts(spec: TaskSpec, base: Path) -> list[tuple[str, ...]]:
    chunks = Table(locate(spec.test, base, "test"), spec).rows(spec.text) if spec.test else []
    return [row for chunk in chunks for row in chunk]


def _with_dev_rows(data: TaskData, most: int | None, place: str) -> TaskData:
    if most and len(data.dev) > most:
        note = f"{data.task.name} is scored on {most:,} of its {len(data.dev):,} dev rows, evenly spaced."
        data = replace(data, dev=data.dev.take(np.arange(most) * len(data.dev) // most), notes=[*data.notes, note])
    if len(data.dev) < 2 or not (data.task.classifies or np.ptp(data.dev.labels)):
        raise InputError(f"{place}: dev needs at least two rows, with different labels, to give a score. Add rows.")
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
