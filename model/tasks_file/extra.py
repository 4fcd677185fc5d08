"""Reads a task's extra training sources, dropping rows that also occur in dev or test."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from model.data.episodes import SOURCE_STRIDE
from model.data.examples import Examples, joined
from model.data.io.trees import read_phrases
from model.data.legacy import table_for_reading
from model.data.reader import ExampleReader
from model.errors import InputError
from model.tasks import Classification, Task
from model.tasks_file import episodic
from model.tasks_file.overlap import HeldOut
from model.tasks_file.spec import ExtraSpec, TaskSpec
from model.tasks_file.task_data import TaskData


def with_extra(data: list[TaskData]) -> list[TaskData]:
    """The tasks with their extra sources read, less the rows that any task's dev or test has."""
    held_out = HeldOut({item.task.name: item.dev.texts + item.test_texts for item in data})
    return [_with_sources(item, held_out) if item.task.extra else item for item in data]


def _with_sources(data: TaskData, held_out: HeldOut) -> TaskData:
    spec = data.files.spec
    notes = list(data.notes)
    warnings = list(data.warnings)
    parts = []
    sources = [
        (source, file)
        for name, source in spec.extra.items()
        for file in data.files.locate(source.train, f"extra.{name}.train")
    ]
    for number, (source, file) in enumerate(sources, 1):
        reader = data.files.reader(notes, warnings, source.skip_labels)
        examples = _read(file, source, spec, reader, data.files.reading)
        if spec.episodes:
            examples = examples.respelled(reader.usual_spellings([examples.labels], file))
            own, examples = Classification.from_examples(examples, file, str(source.label or spec.label))
        else:
            examples = data.task.parse_labels(examples, file, source.decimal)
        if source.label_range:
            examples = _rescaled(examples, source.label_range, data.task, file)
        kept, dropped = held_out.without(examples, source.overlap)
        notes.append(f"{file}: {len(kept):,} extra rows, after dropping {dropped.total():,} found in dev or test.")
        if spec.episodes:
            kept = episodic.without_repeats(kept)
            episodic.check_class_sizes(own.classes, kept.labels, spec.episodes.shots, 1, file)
            kept = replace(kept, labels=kept.labels + number * SOURCE_STRIDE)
        parts.append(kept)
    return replace(data, notes=notes, warnings=warnings, extra=joined(parts))


def _read(file: Path, source: ExtraSpec, spec: TaskSpec, reader: ExampleReader, reading: int) -> Examples:
    if source.format == "table":
        table = table_for_reading(file, source, reading)
        return reader.read(table, source.text or spec.text, source.label or spec.label)
    phrases = read_phrases(file, source.min_words, (source.text or spec.text)[0])
    if not phrases:
        raise InputError(f"{file} has no phrase of {source.min_words} or more words.")
    texts, labels, lines = zip(*phrases, strict=True)
    examples = Examples([(text,) for text in texts], np.array(labels, dtype=object), np.array(lines))
    return reader.without_marked(examples, file)


def _rescaled(examples: Examples, ends: list[float], task: Task, file: Path) -> Examples:
    """Map labels linearly from the source's range, `ends`, to the range of the task's training labels."""
    low, high = ends
    if len(outside := np.flatnonzero((examples.labels < low) | (examples.labels > high))):
        row = examples.rows[outside[0]]
        label = examples.labels[outside[0]]
        raise InputError(f"{file}, row {row}: the label {label:g} is outside `label_range`, {low:g} to {high:g}.")
    return replace(examples, labels=np.interp(examples.labels, ends, [task.low, task.high]))
