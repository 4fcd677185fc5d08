"""Holds dev rows out of the tasks that have no dev file. Tasks that read the same file share one split."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from model.data.dev_split import HELD_OUT_SHARE, SplitTask, as_times, linked_units, split_by_time, stratified_split
from model.data.examples import Examples, joined, text_keys
from model.data.io.tables import Table
from model.data.labels import loose_key
from model.data.reader import ExampleReader
from model.errors import InputError
from model.tasks.base import Task
from model.tasks.capabilities import SingleLabel
from model.tasks_file.files import TaskFiles
from model.wording import plural

Row = tuple[str, int]
"""A table's `identity`, and a row's number in it."""
Splitter = Callable[[np.ndarray, Sequence[SplitTask]], np.ndarray]
"""From each unit's hash and the tasks' needs to whether each unit is held out."""


@dataclass(frozen=True)
class Unsplit:
    """A task with the examples of each of its training files."""

    task: Task
    files: TaskFiles
    reader: ExampleReader
    """It has the notes and warnings so far."""
    parts: dict[Table, Examples]
    dev: Examples | None
    """The rows of its dev files, if it has any."""

    @property
    def examples(self) -> Examples:
        return joined(list(self.parts.values()))

    @property
    def rows(self) -> list[Row]:
        identities = {table: table.identity for table in self.parts}
        return [(identities[table], row) for table, part in self.parts.items() for row in part.rows.tolist()]


@dataclass(frozen=True)
class Split:
    train: Examples
    dev: Examples
    rule: str = ""
    """The end of a sentence that says which rows are held out."""

    @classmethod
    def by_mask(cls, examples: Examples, in_dev: np.ndarray, rule: str = "") -> "Split":
        return cls(examples.take(np.flatnonzero(~in_dev)), examples.take(np.flatnonzero(in_dev)), rule)


def split_all(unsplits: Sequence[Unsplit], splitter: Splitter = stratified_split) -> dict[str, Split]:
    """Each task's split, by its name."""
    splits = {}
    sharing = []
    for unsplit in unsplits:
        spec = unsplit.files.spec
        if unsplit.dev is not None:
            splits[unsplit.task.name] = Split(unsplit.examples, unsplit.dev)
        elif spec.episodes and not (spec.group or spec.time):
            # Episodes need a tenth of every class, whatever the other tasks of the file need.
            splits[unsplit.task.name] = split_each_label(unsplit)
        else:
            sharing.append(unsplit)
    for linked in sharing_files(sharing):
        splits |= _split_together(linked, splitter)
    return splits


def sharing_files(unsplits: Sequence[Unsplit]) -> list[list[Unsplit]]:
    """The tasks in sets that are linked by the files that they read."""
    numbers, _ = linked_units([[table.identity for table in unsplit.parts] for unsplit in unsplits])
    return [[unsplits[index] for index in np.flatnonzero(numbers == number).tolist()] for number in np.unique(numbers)]


def split_each_label(unsplit: Unsplit, shuffle_key: Callable[[int, str], str] = lambda row, text: text) -> Split:
    """Hold out a tenth of each label's texts, with all the repeats of a text on the same side."""
    examples = unsplit.examples
    labels = examples.labels
    first_rows: dict[str, int] = {}
    units = np.array([first_rows.setdefault(text, row) for row, text in enumerate(text_keys(examples.texts))])
    # Hashes, unlike NumPy's generators, give the same order in every release.
    hashes = {row: hashlib.sha256(shuffle_key(row, text).encode()).digest() for text, row in first_rows.items()}
    ordered = np.array(sorted(hashes, key=lambda row: (labels[row], hashes[row])))
    stride = round(1 / HELD_OUT_SHARE)
    in_dev = np.isin(units, ordered[stride // 2 :: stride])
    if len(dev_labels := np.unique(labels[in_dev])) < 2:
        # The stride stepped over the rare labels. Hold out one text of each that has at least two.
        found, firsts, counts = np.unique(labels[ordered], return_index=True, return_counts=True)
        in_dev |= np.isin(units, ordered[firsts[(counts > 1) & ~np.isin(found, dev_labels)]])
    if len(np.unique(labels[in_dev])) < 2:
        reason = _why_no_split(examples, labels[ordered], unsplit.task.text, unsplit.task.classes)
        raise InputError(f"{unsplit.files.place}: {reason}")
    return Split.by_mask(examples, in_dev)


@dataclass(frozen=True)
class Units:
    """The sets of rows that stay on one side of a split, for tasks that share their files."""

    by_row: dict[Row, int]
    hashes: np.ndarray
    needs: list[SplitTask]

    @classmethod
    def of(cls, unsplits: Sequence[Unsplit]) -> "Units":
        examples = [unsplit.examples for unsplit in unsplits]
        task_rows = [unsplit.rows for unsplit in unsplits]
        _, groups = _column(unsplits, "group")
        has_time = any(unsplit.files.spec.time for unsplit in unsplits)

        # Rows that share a key stay on one side.
        keys: dict[Row, list[str]] = {}
        for rows, found in zip(task_rows, examples, strict=True):
            for row, key in zip(rows, text_keys(found.texts), strict=True):
                keys.setdefault(row, []).append(key)
        # A text that many people send, such as "thanks", would tie all their rows together. So under `group` or `time`
        # it may fall on both sides, and is then dropped from training.
        for row in keys:
            if groups.get(row):
                keys[row] = [f"group {loose_key(groups[row])}"]
            elif has_time:
                keys[row] = [str(row)]
        units, hashes = linked_units(list(keys.values()))
        by_row = dict(zip(keys, units.tolist(), strict=True))
        needs = [
            _needs(unsplit.task, found.labels, np.array([by_row[row] for row in rows]))
            for unsplit, found, rows in zip(unsplits, examples, task_rows, strict=True)
        ]
        return cls(by_row, hashes, needs)


def _split_together(unsplits: Sequence[Unsplit], splitter: Splitter) -> dict[str, Split]:
    units = Units.of(unsplits)
    group = next(filter(None, (unsplit.files.spec.group for unsplit in unsplits)), None)
    time, times = _column(unsplits, "time")
    rule = ""
    if time:
        place = f"{unsplits[0].files.place}.time: the column {time!r}"
        moments = as_times([times.get(row, "") for row in units.by_row], place)
        held = split_by_time(np.array(list(units.by_row.values())), moments)
        rule += f", the latest by {time!r}"
    else:
        held = splitter(units.hashes, units.needs)
    if group:
        rule += f", with each {group!r} on one side"

    splits = {}
    for unsplit, need in zip(unsplits, units.needs, strict=True):
        found = unsplit.examples
        in_dev = held[need.units]
        if in_dev.all() or not need.can_score(in_dev):
            raise InputError(f"{unsplit.files.place}: {_why_not(unsplit.task, found, need, group, time)}")
        splits[unsplit.task.name] = Split.by_mask(found, in_dev, rule)
    return splits


def _needs(task: Task, labels: np.ndarray, units: np.ndarray) -> SplitTask:
    return SplitTask(units, task.strata(labels), bool(task.classes), lambda mask: task.can_score(labels[mask]))


def _column(unsplits: Sequence[Unsplit], key: str) -> tuple[str | None, dict[Row, str]]:
    """The column that any of the tasks names as its `group` or `time`, and that column's cells."""
    columns = {}  # by task
    tables: dict[str, tuple[Table, str]] = {}  # by identity, so that each is read once
    for unsplit in unsplits:
        if column := getattr(unsplit.files.spec, key):
            columns[unsplit.task.name] = column
            tables |= {table.identity: (table, column) for table in unsplit.parts}
    if len(set(map(loose_key, columns.values()))) > 1:
        raise InputError(
            f"{unsplits[0].files.place}.{key}: {' and '.join(columns)} read the same file, and so share one split. "
            f"Give them the same `{key}`."
        )
    cells: dict[Row, str] = {}
    for identity, (table, column) in tables.items():
        cells |= {(identity, row): cell for row, cell in enumerate(table.column(column), 1)}
    return next(iter(columns.values()), None), cells


def _why_not(task: Task, examples: Examples, needs: SplitTask, group: str | None, time: str | None) -> str:
    if time:
        return (
            f"the latest rows by {time!r} can't be a dev split: it needs earlier rows to train on, and different "
            "labels of its own. Check `time`, or add a `dev` file."
        )
    _, firsts = np.unique(needs.units, return_index=True)
    if group:
        return (
            f"the column {group!r} has {len(firsts):,} different {plural('value', len(firsts))}, too few to hold "
            "out dev rows with different labels. Check `group`, or add a `dev` file."
        )
    classes = task.classes if isinstance(task, SingleLabel) else []
    return _why_no_split(examples, needs.strata[firsts], task.text, classes)


def _why_no_split(examples: Examples, labels: np.ndarray, text_columns: list[str], classes: list[str]) -> str:
    """`labels` has one for each different text."""
    rows = len(examples)
    columns = " and ".join(map(repr, text_columns))
    if len(labels) == 1:
        return (
            f"all {rows:,} rows have the same text in {columns}, {examples.texts[0][0][:60]!r}, so there is nothing to "
            "learn from. Check that `text` names the right column."
        )
    if len(labels) <= rows / 2:
        return (
            f"the {rows:,} rows have only {len(labels):,} different texts in {columns}, too few to hold out dev rows "
            "with different labels. Check that `text` names the right column, or add other texts."
        )
    if classes:
        rarest = classes[np.bincount(labels, minlength=len(classes)).argmin()]
        return (
            f"the label {rarest[:60]!r} has fewer than two texts of its own, and training and dev need one each. "
            "Add rows with that label."
        )
    return f"a tenth of the {rows:,} rows is too few for a dev split with different labels. Add rows, or a `dev` file."
