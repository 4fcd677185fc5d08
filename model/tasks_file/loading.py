"""Turns a tasks file into each task's checked training and dev examples."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from model.data.examples import Examples, joined
from model.data.label_marks import likely_marks
from model.data.labels import loose_key
from model.data.overlap import text_keys
from model.data.reader import ExampleReader
from model.data.reading import LATEST_READING
from model.data.splits import hold_out
from model.errors import InputError
from model.objectives import metrics
from model.tasks import Task, new_task
from model.tasks_file import episodic
from model.tasks_file.extra import with_extra
from model.tasks_file.files import TaskFiles
from model.tasks_file.spec import TaskSpec, read_tasks_file
from model.tasks_file.task_data import TaskData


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
    """Read and check one task's splits. With no dev file, dev rows are held out of the training rows."""
    spec = files.spec
    reader = ExampleReader(files.reading, spec.skip_labels or (), spec.classes or ())

    def read(split: str) -> dict[Path, Examples]:
        return {table.path: reader.read(table, spec.text, spec.label) for table in files.tables(split)}

    def labels_of(*splits: dict[Path, Examples]) -> np.ndarray:
        return np.concatenate([part.labels for parts in splits for part in parts.values()])

    def parse(parts: dict[Path, Examples]) -> Examples:
        return joined([task.parse_labels(part, file, spec.decimal) for file, part in parts.items()])

    spelled, spelled_dev = read("train"), read("dev")
    kept_keys = spec.model_dump(include={"type", "text", "metric", "importance", "label_type"})
    task = new_task(name=name, extra=list(spec.extra), episodes=spec.episodes and spec.episodes.shape, **kept_keys)
    if task.labels_are_names:
        usual = reader.usual_spellings([labels_of(parts) for parts in (spelled, spelled_dev) if parts], name)
        spelled, spelled_dev = (
            {file: part.respelled(usual) for file, part in parts.items()} for parts in (spelled, spelled_dev)
        )
    # A few-shot task may be scored on classes that it was not trained on.
    labels = labels_of(spelled, spelled_dev if task.needs_support else {})
    task = task.with_label_set(labels, next(iter(spelled)), spec.label, spec.classes)
    reader.warnings.extend(_mark_warnings(name, spec, labels_of(spelled)))
    if problem := metrics.problem_with(task):
        raise InputError(f"{files.place}.metric: {problem}")
    train = parse(spelled)
    if spec.dev:
        dev = parse(spelled_dev)
    else:
        train, dev = hold_out(train, task.text, task.classes, files.place)
        reader.notes.append(f"{name} has no dev file: {len(dev):,} of its training rows are held out.")
    if spec.episodes:
        train, dev = episodic.without_repeats(train), episodic.without_repeats(dev)
        episodic.check_episodes(task.classes, train.labels, spec.episodes, f"{files.place}.train")
    task = task.with_statistics(train.labels, files.place)
    test = episodic.load_meta_test(files, reader) if spec.episodes else _load_test(task, files, reader)
    return TaskData(task, train, dev, files, reader.notes, test=test, warnings=reader.warnings)


def _mark_warnings(name: str, spec: TaskSpec, labels: np.ndarray) -> list[str]:
    """Warn about labels that probably mean "no label", unless the tasks file declares them real."""
    counts = Counter(labels)
    if spec.classes or spec.skip_labels == [] or not (marks := likely_marks(counts)):
        return []
    rows, setting = sum(counts[mark] for mark in marks), json.dumps([*(spec.skip_labels or ()), *marks])
    return [
        f'{name} has {" and ".join(map(repr, marks))} in {rows:,} of its {len(labels):,} rows, a likely mark for "no '
        f'label". To skip those rows, set `skip_labels: {setting}` in the tasks file. If it is a real label, set '
        "`skip_labels: []`."
    ]


def _load_test(task: Task, files: TaskFiles, reader: ExampleReader) -> Examples | None:
    """The rows of the task's test files that have labels, if any do."""
    spec, parts = files.spec, []
    no_label = {"", *map(loose_key, reader.skip_labels)}
    for table in files.tables("test"):
        labels = (
            {label for chunk in table.rows([spec.label]) for (label,) in chunk} if table.find(spec.label) else set()
        )
        # One value in every row, such as GLUE's -1, stands for no label.
        if len(labels - {""}) > 1 and set(map(loose_key, labels)) - no_label:
            examples, warnings = task.parse_test_labels(
                reader.read(table, spec.text, spec.label), table.path, spec.decimal
            )
            parts.append(examples)
            reader.warnings.extend(warnings)
    return joined(parts) if parts else None


def _with_dev_rows(data: TaskData, most: int | None) -> TaskData:
    """Limit dev to `most` rows, and check that those rows can give a score."""
    if not np.ptp(data.dev.labels):
        raise InputError(
            f"{data.files.place}: dev needs at least two rows, with different labels, to give a score, and every dev "
            "row has the same label. Add dev rows with another."
        )
    if most and len(data.dev) > most:
        note = f"{data.task.name} is scored on {most:,} of its {len(data.dev):,} dev rows, evenly spaced."
        data = replace(data, dev=data.dev.at_most(most), notes=[*data.notes, note])
        if not np.ptp(data.dev.labels):
            raise InputError(
                f"{data.files.place}: the dev rows that `search.max_dev_rows: {most}` leaves all have the same label, "
                "and so give no score. Raise it."
            )
    if data.task.episodes:
        episodic.check_episodes(data.task.classes, data.dev.labels, data.task.episodes, f"{data.files.place}.dev")
    return data
