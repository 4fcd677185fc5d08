"""Reads and checks one task's rows: first its training and dev files, and once it is split, the rest."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from model.data.dev_split import MOST_HELD_OUT
from model.data.episodes import EpisodeShape
from model.data.examples import Examples, joined, text_keys
from model.data.io.tables import Table
from model.data.label_lists import parts_of
from model.data.label_marks import describe_marks, likely_marks
from model.data.labels import loose_key
from model.data.reader import ExampleReader, as_weights
from model.data.reading import CHECKS_LABELS
from model.errors import InputError
from model.objectives import metrics
from model.tasks import new_task
from model.tasks.base import Task
from model.tasks.capabilities import SingleLabel, WordLevel
from model.tasks.classification import Classification
from model.tasks_file.files import TaskFiles
from model.tasks_file.holding_out import Split, Unsplit
from model.tasks_file.overlap import list_places
from model.tasks_file.side_columns import with_side_cells, with_side_columns
from model.tasks_file.spec import TaskSpec
from model.tasks_file.task_data import TaskData

_USUAL_DEV_SHARES = 0.03, MOST_HELD_OUT
_MUCH_DROPPED = 0.5
_CLASSES_NAMED = 3
MAX_PROBABILITIES = 20_000_000


def read_task(name: str, files: TaskFiles) -> Unsplit:
    """The task with the rows of its training files, and those of its dev files if it has any."""
    spec = files.spec
    reader = files.reader(notes=[], warnings=[])
    train = {table: read_examples(reader, table, spec) for table in files.tables("train")}
    dev = {table: read_examples(reader, table, spec) for table in files.tables("dev")}
    if spec.sample_weight:
        train = {table: _weighted(part, table, spec.sample_weight, spec.decimal) for table, part in train.items()}

    task = _new_task(name, files)
    if isinstance(task, SingleLabel):
        usual = reader.usual_spellings([_labels(parts) for parts in (train, dev) if parts], name)
        train = {table: part.respelled(usual) for table, part in train.items()}
        dev = {table: part.respelled(usual) for table, part in dev.items()}
    train_labels = _labels(train)
    dev_labels = _labels(dev) if dev else train_labels[:0]
    first_file = next(iter(train)).path
    task = task.with_classes(train_labels, dev_labels, first_file, ", ".join(spec.label_columns), spec.classes)
    reader.warnings.extend(_label_warnings(task, spec, np.concatenate([train_labels, dev_labels])))
    if problem := metrics.problem_with(task):
        raise InputError(f"{files.place}.metric: {problem}")

    train = {table: task.parse_labels(part, table.path, spec.decimal) for table, part in train.items()}
    dev_parts = [task.parse_labels(part, table.path, spec.decimal) for table, part in dev.items()]
    return Unsplit(task, files, reader, train, joined(dev_parts) if dev_parts else None)


def read_examples(reader: ExampleReader, table: Table, spec: TaskSpec) -> Examples:
    return with_side_cells(reader.read(table, spec.text, spec.label), table, spec.columns, spec.group)


def completed(
    unsplit: Unsplit, split: Split, train: Examples, dropped: Counter[str], test_texts: list[tuple[str, ...]]
) -> TaskData:
    """The task with its training labels' statistics, its test rows, and notes on its split.

    `train` is what is left of the split's training rows. `dropped` counts the others, by where they are held out.
    """
    task = unsplit.task
    files = unsplit.files
    reader = unsplit.reader
    if split.dev.folds is not None:
        reader.notes.append(
            f"{task.name} is cross-validated in {split.dev.folds.max() + 1} folds, so each of its {len(train):,} rows "
            "is both scored and trained on."
        )
    elif unsplit.dev is None:
        reader.notes.extend(_split_notes(task, split, files.place))
        reader.warnings.extend(_split_warnings(task, split))
    if dropped:
        reader.notes.append(
            f"{task.name}: {dropped.total():,} of its training rows are left out, as their texts are among "
            f"{list_places(dropped)}."
        )
    if train.weights is not None and not train.weights.any():
        raise InputError(f"{files.place}.sample_weight: every training row has weight 0.")

    kept_rows = len(train)
    dev = replace(split.dev, weights=None)
    if task.episodes:
        train = without_repeats(train)
        dev = without_repeats(dev)
        check_episodes(task.classes, train.labels, task.episodes, f"{files.place}.train")
    pieces = task.in_pieces(train)
    if len(pieces) > len(train):
        reader.notes.append(
            f"{task.name} trains on its {len(train):,} texts in {len(pieces):,} pieces, as some are long."
        )
    task = task.with_statistics(pieces.labels, files.place)
    task = with_side_columns(task, train, files.spec.columns, files.spec.decimal, files.place)

    test = load_meta_test(files, reader) if task.episodes else _load_test(task, files, reader)
    if task.side:
        for rows in filter(None, (train, dev, test)):
            task.side.check_cells(rows.side or (), f"{files.place}.columns")
        kinds = (
            f"{column.name!r} as {'categories' if column.categories else 'numbers'}" for column in task.side.columns
        )
        reader.notes.append(f"{task.name} reads {', '.join(kinds)}.")
        if not task.side.trees:
            reader.notes.append(f"The side columns of {task.name} say nothing of its label, so the model ignores them.")
    texts = pieces.texts + dev.texts + (test.texts if test else [])
    task = task.model_copy(update={"allows_empty": len(task.text) > 2 or any("" in row for row in texts)})
    if dropped or split.rule:
        reader.warnings.extend(_training_warnings(task, kept_rows, dropped.total()))
    return TaskData(task, pieces, dev, files, reader.notes, test=test, warnings=reader.warnings, test_texts=test_texts)


def _new_task(name: str, files: TaskFiles) -> Task:
    spec = files.spec
    keys = spec.model_dump(include={"type", "text", "metric", "importance", "label_type", "symmetric"})
    if spec.label_separator:
        keys["separator"] = spec.label_separator
    if spec.episodes:
        keys["episodes"] = spec.episodes.shape
    return new_task(name=name, label=spec.label_columns, extra=list(spec.extra), reading=files.reading, **keys)


def _labels(parts: dict[Table, Examples]) -> np.ndarray:
    return np.concatenate([part.labels for part in parts.values()])


def _weighted(examples: Examples, table: Table, column: str, decimal: str | None) -> Examples:
    cells = table.column(column)
    weights = as_weights([cells[row - 1] for row in examples.rows], examples.rows, table.path, decimal)
    return replace(examples, weights=weights)


def _label_warnings(task: Task, spec: TaskSpec, labels: np.ndarray) -> Iterator[str]:
    """Labels that may not be what they seem. Marks for "no label" are refused until the user says what they mean."""
    if spec.classes or isinstance(task, WordLevel):
        return
    counts = Counter(labels)
    yield from _mark_warnings(task, spec, task.name, labels, likely_marks(counts))
    if isinstance(task, SingleLabel) and (parts := parts_of(counts)):
        yield (
            f"the {len(counts):,} classes of {task.name} are built from {len(parts.names):,} parts, with "
            f"{parts.sign!r} between. If each part is a label, set `type: multilabel` and `label_separator`."
        )


def _mark_warnings(task: Task, spec: TaskSpec, place: object, labels: np.ndarray, marks: list[str]) -> Iterator[str]:
    if marks and spec.skip_labels != []:
        doubt = (
            f"{place} has {describe_marks(marks, labels)}. To skip those rows, set `skip_labels: "
            f"{json.dumps([*(spec.skip_labels or ()), *marks])}` in the tasks file. If it is a real label, set "
            "`skip_labels: []`."
        )
        if spec.skip_labels is None and task.reading >= CHECKS_LABELS:
            raise InputError(f"{doubt} For `init`, give --skip-labels with the marks, or with nothing.")
        yield doubt


def _load_test(task: Task, files: TaskFiles, reader: ExampleReader) -> Examples | None:
    """The rows of the task's test files that have labels, if any do."""
    spec = files.spec
    parts = []
    no_label = {"", *map(loose_key, reader.skip_labels)}
    for table in files.tables("test"):
        chunks = table.rows(spec.label_columns) if all(map(table.find, spec.label_columns)) else ()
        labels = {row for chunk in chunks for row in chunk if any(row)}
        # One value in every row, such as GLUE's -1, stands for no label.
        if len(labels) > 1 and {loose_key(cell) for row in labels for cell in row} - no_label:
            spelled = read_examples(reader, table, spec)
            marks = task.new_marks(spelled.labels)
            reader.warnings.extend(_mark_warnings(task, spec, table.path, spelled.labels, marks))
            examples, warnings = task.parse_test_labels(spelled, table.path, spec.decimal)
            if task.has_answers(examples.labels):
                parts.append(examples)
            reader.warnings.extend(warnings)
    return joined(parts) if parts else None


def _split_notes(task: Task, split: Split, place: str) -> Iterator[str]:
    yield f"{task.name} has no dev file: {len(split.dev):,} of its training rows are held out{split.rule}."
    if absent := _absent_classes(task.with_statistics(split.dev.labels, place)):
        yield (
            f"{task.name} has no dev row of {absent}, as none could be held out. To score every class, add rows or "
            "give a `dev` file."
        )


def _split_warnings(task: Task, split: Split) -> Iterator[str]:
    """What a `group` or a `time` can do to a split."""
    share = len(split.dev) / (len(split.dev) + len(split.train))
    low, high = _USUAL_DEV_SHARES
    if split.rule and not low <= share <= high:
        yield f"{share:.0%} of the rows of {task.name} are held out{split.rule}. For another share, give a `dev` file."


def _training_warnings(task: Task, rows: int, dropped: int) -> Iterator[str]:
    """What a `group`, a `time` or the dropping of overlap has done to the training rows."""
    if dropped > _MUCH_DROPPED * (rows + dropped):
        yield (
            f"{task.name} keeps only {rows:,} of its {rows + dropped:,} training rows, as dev or test has the texts of "
            "the others. Check that `text`, `dev` and `test` name the right columns and files."
        )
    if not task.episodes and (absent := _absent_classes(task)):
        yield (
            f"{task.name} has {absent} only in its held-out rows, so the model can't learn that. Add such rows with "
            "other texts, or use `skip_labels`."
        )


def _absent_classes(task: Task) -> str:
    """The classes that the task's statistics have no row of, for a message. Empty if there are none."""
    names = [repr(name[:40]) for name, count in zip(task.classes, task.class_counts, strict=True) if not count]
    if not names:
        return ""
    more = f" and {len(names) - _CLASSES_NAMED:,} more" if len(names) > _CLASSES_NAMED else ""
    return f"the {'class' if len(names) == 1 else 'classes'} {', '.join(names[:_CLASSES_NAMED])}{more}"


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
