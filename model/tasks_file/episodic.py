"""Prepares and checks the rows that a few-shot task's episodes are drawn from."""

from collections.abc import Sequence

import numpy as np

from model.data.episodes import EpisodeShape
from model.data.examples import Examples, joined
from model.data.overlap import text_keys
from model.data.reader import ExampleReader
from model.errors import InputError
from model.tasks import Classification
from model.tasks_file.files import TaskFiles

MAX_PROBABILITIES = 20_000_000


def without_repeats(examples: Examples) -> Examples:
    """Keep only the first copy of each text, so that a query can't also be in its own support set."""
    first_rows: dict[str, int] = {}
    for row, key in enumerate(text_keys(examples.texts)):
        first_rows.setdefault(key, row)
    return examples.take(np.array(list(first_rows.values()), dtype=int))


def check_class_sizes(classes: Sequence[str], labels: np.ndarray, shots: int, queries: int, place: object) -> None:
    """Raise an `InputError` if any class has fewer than `shots + queries` rows."""
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        if count < shots + queries:
            raise InputError(
                f"{place}: the class {classes[label]!r} has too few different texts: {count}. An episode takes "
                f"{shots} as support and {queries} to classify. Add rows, or lower `shots` or `queries`."
            )


def check_episodes(classes: Sequence[str], labels: np.ndarray, shape: EpisodeShape, place: str) -> None:
    """Raise an `InputError` if the rows can't fill episodes of this shape, or the outputs would be too large."""
    if (found := len(np.unique(labels))) < shape.ways:
        raise InputError(f"{place} has {found} classes, and an episode takes {shape.ways}. Lower `episodes.ways`.")
    check_class_sizes(classes, labels, shape.shots, shape.queries, place)
    if shape.count * shape.ways * shape.queries * len(classes) > MAX_PROBABILITIES:
        raise InputError(
            f"{place}: `count` x `ways` x `queries` x {len(classes):,} classes is over {MAX_PROBABILITIES:,}. "
            "Lower `episodes.queries`."
        )


def load_meta_test(files: TaskFiles, reader: ExampleReader) -> Examples | None:
    """A few-shot task's test rows, numbered by their own classes, which may be new. None if it has no test file."""
    spec = files.spec
    tables = files.tables("test")
    if not (spec.episodes and tables):
        return None
    column = spec.episodes.test_label or spec.label_columns[0]
    spelled = joined([reader.read(table, spec.test_text, column) for table in tables])
    spelled = spelled.respelled(reader.usual_spellings([spelled.labels], tables[0].path))
    own, examples = Classification.from_examples(spelled, tables[0].path, column)
    examples = without_repeats(examples).at_most(spec.episodes.max_test_rows)
    check_episodes(own.classes, examples.labels, spec.episodes, f"{files.place}.test")
    return examples
