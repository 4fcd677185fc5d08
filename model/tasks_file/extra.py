"""Reads a task's extra training sources, dropping rows that also occur in dev or test."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from model.data.episodes import SOURCE_STRIDE
from model.data.examples import Examples, joined
from model.data.io.tables import Table
from model.data.io.trees import read_phrases
from model.data.overlap import text_keys
from model.data.reader import ExampleReader
from model.errors import InputError
from model.tasks import Classification, Task
from model.tasks_file import episodic
from model.tasks_file.spec import ExtraSpec, TaskSpec
from model.tasks_file.task_data import TaskData


class HeldOut:
    """The dev and test rows of every task."""

    def __init__(self, rows: Sequence[tuple[str, ...]]) -> None:
        self._rows = rows

    def overlaps(self, rows: Sequence[tuple[str, ...]], overlap: str) -> np.ndarray:
        """For each of `rows`, whether it is held out, or with an `overlap` of `text`, whether one of its texts is."""
        if overlap == "row":
            return np.array([key in self._row_keys for key in text_keys(rows)], bool)
        return np.array([not self._text_keys.isdisjoint(_keys_of_texts(row)) for row in rows], bool)

    @cached_property
    def _row_keys(self) -> set[str]:
        return set(text_keys(self._rows))

    @cached_property
    def _text_keys(self) -> set[str]:
        return {key for row in self._rows for key in _keys_of_texts(row)}


def _keys_of_texts(row: tuple[str, ...]) -> list[str]:
    return text_keys((text,) for text in row if text)


def with_extra(data: TaskData, held_out: HeldOut) -> TaskData:
    """`data` with its extra sources read, less the rows that overlap `held_out`."""
    spec, notes, warnings, parts = data.files.spec, list(data.notes), list(data.warnings), []
    sources = [
        (source, file)
        for name, source in spec.extra.items()
        for file in data.files.locate(source.train, f"extra.{name}.train")
    ]
    for number, (source, file) in enumerate(sources, 1):
        reader = data.files.reader(notes, warnings, source.skip_labels)
        examples = _read(file, source, spec, reader)
        if spec.episodes:
            examples = examples.respelled(reader.usual_spellings([examples.labels], file))
            own, examples = Classification.from_examples(examples, file, str(source.label or spec.label))
        else:
            examples = data.task.parse_labels(examples, file, source.decimal)
        if source.label_range:
            examples = _rescaled(examples, source.label_range, data.task, file)
        kept = examples.take(np.flatnonzero(~held_out.overlaps(examples.texts, source.overlap)))
        dropped = len(examples) - len(kept)
        notes.append(f"{file}: {len(kept):,} extra rows, after dropping {dropped:,} found in dev or test.")
        if spec.episodes:
            kept = episodic.without_repeats(kept)
            episodic.check_class_sizes(own.classes, kept.labels, spec.episodes.shots, 1, file)
            kept = replace(kept, labels=kept.labels + number * SOURCE_STRIDE)
        parts.append(kept)
    return replace(data, notes=notes, warnings=warnings, extra=joined(parts)) if parts else data


def _read(file: Path, source: ExtraSpec, spec: TaskSpec, reader: ExampleReader) -> Examples:
    if source.format == "table":
        return reader.read(Table(file, source, reader.reading), source.text or spec.text, source.label or spec.label)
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
        row, label = examples.rows[outside[0]], examples.labels[outside[0]]
        raise InputError(f"{file}, row {row}: the label {label:g} is outside `label_range`, {low:g} to {high:g}.")
    return replace(examples, labels=np.interp(examples.labels, ends, [task.low, task.high]))
