"""Reads a task's extra training sources, dropping rows that also occur in dev or test.

A source is a table, or a treebank with a label on every node, such as SST's: one `(label child ...)` tree a line.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from model.data.episodes import SOURCE_STRIDE
from model.data.examples import Examples, joined
from model.data.io.tables import SELF_DESCRIBING_SUFFIXES, Table
from model.data.io.text import format_suffix
from model.data.legacy import table_for_reading
from model.data.reader import ExampleReader
from model.errors import InputError
from model.tasks.base import Task
from model.tasks.classification import Classification
from model.tasks_file.one_task import check_class_sizes, without_repeats
from model.tasks_file.overlap import HeldOut
from model.tasks_file.spec import ExtraSpec, TaskSpec
from model.tasks_file.task_data import TaskData

_TREE_PIECE = re.compile(r"\([^ ()]*|\)|[^ ()]+")  # only a plain space divides: some tokens hold a no-break space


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
            kept = without_repeats(kept)
            check_class_sizes(own.classes, kept.labels, spec.episodes.shots, 1, file)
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


def phrases_of(tree: str) -> list[tuple[str, str]]:
    """The (phrase, label) of every node in one tree, children first.

    >>> phrases_of("(3 (2 a) (4 gem))")
    [('a', '2'), ('gem', '4'), ('a gem', '3')]
    """
    words: list[str] = []
    open_nodes = []
    phrases = []
    for piece in _TREE_PIECE.findall(tree):
        if piece.startswith("("):
            open_nodes.append((piece[1:], len(words)))
        elif not open_nodes:
            raise ValueError(f"{piece[:20]!r} is outside any bracket")
        elif piece == ")":
            label, start = open_nodes.pop()
            phrases.append((" ".join(words[start:]), label))
        else:
            words.append(piece)
    if open_nodes:
        raise ValueError("a bracket is not closed")
    return phrases


def read_phrases(path: Path, min_words: int, column: str) -> list[tuple[str, str, int]]:
    """Each distinct phrase, with its label and the line that it first occurs on.

    A Parquet, Arrow or JSON file has its trees in `column`, and each of its rows counts as a line.
    """
    found: dict[str, tuple[str, str, int]] = {}
    for number, line in enumerate(_tree_lines(path, column), 1):
        try:
            for text, label in phrases_of(line.decode("utf-8-sig").strip()):
                if text and text.count(" ") + 1 >= min_words:
                    found.setdefault(text, (text, label, number))
        except ValueError as error:
            raise InputError(f"{path}, line {number} is not a `(label child ...)` tree in UTF-8: {error}.") from error
    return list(found.values())


def _tree_lines(path: Path, column: str) -> Iterable[bytes]:
    if format_suffix(path) in SELF_DESCRIBING_SUFFIXES:
        return map(str.encode, Table(path).column(column))
    return path.read_bytes().splitlines()
