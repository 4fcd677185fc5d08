"""Holds dev rows out of the tasks that have no dev file. Tasks that read the same file share one split."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from model.data.dev_split import SplitTask, as_times, linked_units, split_by_time, stratified_split
from model.data.examples import Examples, joined
from model.data.io.tables import Table
from model.data.labels import loose_key
from model.data.legacy import random_split
from model.data.overlap import text_keys
from model.data.reading import SPLIT_BY_CONTENT, STRATIFIED
from model.data.splits import hold_out, why_no_split
from model.errors import InputError
from model.tasks import Task
from model.tasks.capabilities import SingleLabel
from model.tasks_file.files import TaskFiles

Row = tuple[str, int]
"""A table's `identity`, and a row's number in it."""


@dataclass(frozen=True)
class Unsplit:
    """A task with the examples of each of its training files."""

    task: Task
    files: TaskFiles
    parts: dict[Table, Examples]

    @property
    def rows(self) -> list[Row]:
        paths = {table: table.identity for table in self.parts}
        return [(paths[table], row) for table, part in self.parts.items() for row in part.rows.tolist()]


@dataclass(frozen=True)
class Split:
    train: Examples
    dev: Examples
    rule: str
    """The end of a sentence that says which rows are held out."""


def split_all(tasks: Sequence[Unsplit]) -> dict[str, Split]:
    """Each task's split, by its name."""
    splits, by_content = {}, []
    for each in tasks:
        task, spec, is_new = each.task, each.files.spec, each.files.reading >= SPLIT_BY_CONTENT
        # Episodes need a tenth of every class, whatever the other tasks of the file need.
        if spec.group or spec.time or (is_new and not spec.episodes):
            by_content.append(each)
        else:
            examples = joined(list(each.parts.values()))
            splits[task.name] = Split(*hold_out(examples, task.text, task.classes, each.files.place, is_new), "")
    sets, _ = linked_units([[table.identity for table in each.parts] for each in by_content])
    for number in np.unique(sets):
        splits |= _split_together([by_content[index] for index in np.flatnonzero(sets == number)])
    return splits


def _split_together(tasks: Sequence[Unsplit]) -> dict[str, Split]:
    examples, own_rows = [joined(list(each.parts.values())) for each in tasks], [each.rows for each in tasks]
    keys: dict[Row, list[str]] = {}
    for rows, found in zip(own_rows, examples, strict=True):
        for row, key in zip(rows, text_keys(found.texts), strict=True):
            keys.setdefault(row, []).append(key)
    (group, groups), (time, times) = _column(tasks, "group"), _column(tasks, "time")
    # A text that many people send, such as "thanks", would tie all their rows together. So under `group` or `time`
    # it may fall on both sides, and is then dropped from training.
    if group:
        keys = {row: [f"group {loose_key(groups[row])}"] if groups.get(row) else own for row, own in keys.items()}
    if time:
        keys = {row: own if groups.get(row) else [str(row)] for row, own in keys.items()}
    units, hashes = linked_units(list(keys.values()))
    unit_of = dict(zip(keys, units.tolist(), strict=True))
    needs = [
        _needs(each.task, found.labels, np.array([unit_of[row] for row in rows]))
        for each, found, rows in zip(tasks, examples, own_rows, strict=True)
    ]
    if time:
        place = f"{tasks[0].files.place}.time: the column {time!r}"
        held = split_by_time(units, as_times([times.get(row, "") for row in keys], place))
    elif tasks[0].files.reading >= STRATIFIED:
        held = stratified_split(hashes, needs)
    else:
        held = random_split(hashes, needs)
    rule = f", the latest by {time!r}" * bool(time) + f", with each {group!r} on one side" * bool(group)
    splits = {}
    for each, found, own in zip(tasks, examples, needs, strict=True):
        in_dev = held[own.units]
        if in_dev.all() or not own.can_score(in_dev):
            raise InputError(f"{each.files.place}: {_why_not(each.task, found, own, group, time)}")
        splits[each.task.name] = Split(found.take(np.flatnonzero(~in_dev)), found.take(np.flatnonzero(in_dev)), rule)
    return splits


def _needs(task: Task, labels: np.ndarray, units: np.ndarray) -> SplitTask:
    return SplitTask(units, task.strata(labels), bool(task.classes), lambda mask: task.can_score(labels[mask]))


def _column(tasks: Sequence[Unsplit], key: str) -> tuple[str | None, dict[Row, str]]:
    """The column that any of the tasks names as its `group` or `time`, and that column's cells."""
    naming = {each.task.name: name for each in tasks if (name := getattr(each.files.spec, key))}
    if len(set(map(loose_key, naming.values()))) > 1:
        raise InputError(
            f"{tasks[0].files.place}.{key}: {' and '.join(naming)} read the same file, and so share one split. "
            f"Give them the same `{key}`."
        )
    tables = {
        table.identity: (table, naming[each.task.name])
        for each in tasks
        for table in each.parts
        if each.task.name in naming
    }
    cells = {
        (path, row): cell for path, (table, name) in tables.items() for row, cell in enumerate(table.column(name), 1)
    }
    return next(iter(naming.values()), None), cells


def _why_not(task: Task, examples: Examples, needs: SplitTask, group: str | None, time: str | None) -> str:
    if time:
        return (
            f"the latest rows by {time!r} can't be a dev split: it needs earlier rows to train on, and different "
            "labels of its own. Check `time`, or add a `dev` file."
        )
    _, firsts = np.unique(needs.units, return_index=True)
    if group:
        return (
            f"the column {group!r} has {len(firsts):,} different value{'s' * (len(firsts) > 1)}, too few to hold out "
            "dev rows with different labels. Check `group`, or add a `dev` file."
        )
    classes = task.classes if isinstance(task, SingleLabel) else []
    return why_no_split(examples, needs.strata[firsts], task.text, classes)
