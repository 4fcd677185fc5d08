"""Turns a tasks file into each task's checked training and dev examples."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from model.data.dev_split import MOST_HELD_OUT
from model.data.examples import Examples, joined
from model.data.io.tables import Table
from model.data.label_lists import parts_of
from model.data.label_marks import describe_marks, likely_marks
from model.data.labels import loose_key
from model.data.reader import ExampleReader, as_weights
from model.data.reading import CHECKS_LABELS, LATEST_READING, WITHOUT_OVERLAP
from model.errors import InputError
from model.objectives import metrics
from model.tasks import Task, new_task
from model.tasks.capabilities import SingleLabel, WordLevel
from model.tasks_file import episodic
from model.tasks_file.extra import with_extra
from model.tasks_file.files import TaskFiles, task_files
from model.tasks_file.holding_out import Split, Unsplit, split_all
from model.tasks_file.overlap import HeldOut, list_places, without_seen
from model.tasks_file.spec import TaskSpec
from model.tasks_file.task_data import TaskData

_USUAL_DEV_SHARES = 0.03, MOST_HELD_OUT
_MUCH_DROPPED = 0.5
_CLASSES_NAMED = 3


def load_tasks(
    path: str | Path,
    data_dir: str | Path | None = None,
    max_dev_rows: int | None = None,
    extra: bool = False,
    reading: int = LATEST_READING,
    seen: np.ndarray | None = None,
) -> list[TaskData]:
    """Read a tasks file and its tables. Their paths are relative to `data_dir`, or else to the tasks file.

    Extra sources are read only with `extra`. `seen` has the hashes of the rows that a warm start's encoder trained on.
    """
    tasks = task_files(Path(path), Path(data_dir) if data_dir else None, reading)
    return load_files(tasks, max_dev_rows, extra, seen)


def load_files(
    tasks: Mapping[str, TaskFiles], max_dev_rows: int | None, extra: bool, seen: np.ndarray | None
) -> list[TaskData]:
    """`load_tasks`, for a tasks file that has been read."""
    data = load_together(tasks)
    if extra and any(item.task.extra for item in data):
        held_out = HeldOut({item.task.name: item.dev.texts + item.test_texts for item in data})
        data = [with_extra(item, held_out) for item in data]
    if seen is not None and len(seen) and data[0].files.reading >= WITHOUT_OVERLAP:
        data = [without_seen(item, seen) for item in data]
    return [_with_dev_rows(item, max_dev_rows) for item in data]


def load_together(tasks: Mapping[str, TaskFiles]) -> list[TaskData]:
    """Read and check each task's splits. Where there is no dev file, dev rows are held out of the training rows.

    No task trains on a row that is among the dev or test rows of any.
    """
    readers = {name: files.reader([], []) for name, files in tasks.items()}
    read = [_read(name, files, readers[name]) for name, files in tasks.items()]
    devs = {unsplit.task.name: dev for unsplit, dev in read if dev is not None}
    drops_overlap = all(files.reading >= WITHOUT_OVERLAP for files in tasks.values())
    dropped: dict[str, Counter[str]] = {name: Counter() for name in tasks}

    def without(held_out: HeldOut, name: str, parts: list[Examples]) -> list[Examples]:
        if not drops_overlap:
            return parts
        kept, places = zip(*map(held_out.without, parts), strict=True)
        dropped[name] += sum(places, Counter())
        if not any(kept):
            raise InputError(
                f"{tasks[name].place}: no row is left to train on, as every text is also among "
                f"{list_places(dropped[name])}. Check `text`, and give `dev` and `test` other rows than `train`."
            )
        return list(kept)

    # The files' rows go before the split, so that it has its full size and holds no test row.
    given = {f"the dev rows of {name}": dev.texts for name, dev in devs.items()}
    test_texts = {name: files.test_texts() for name, files in tasks.items()}
    given |= {f"the test rows of {name}": texts for name, texts in test_texts.items()}
    in_files, unsplits = HeldOut(given), {}
    for name, (unsplit, _) in zip(tasks, read, strict=True):
        parts = without(in_files, name, list(unsplit.parts.values()))
        unsplits[name] = replace(unsplit, parts=dict(zip(unsplit.parts, parts, strict=True)))
    splits = split_all([unsplit for name, unsplit in unsplits.items() if name not in devs])
    in_splits = HeldOut({f"the dev rows of {name}": split.dev.texts for name, split in splits.items()})
    data = []
    for name, unsplit in unsplits.items():
        task, reader = unsplit.task, readers[name]
        split = splits.get(name) or Split(joined(list(unsplit.parts.values())), devs[name], "")
        if name in splits:
            reader.notes.extend(_split_notes(task, split, unsplit.files.place))
            reader.warnings.extend(_split_warnings(task, split))
        [train] = without(in_splits, name, [split.train])
        if count := dropped[name].total():
            reader.notes.append(
                f"{name}: {count:,} of its training rows are left out, as their texts are among "
                f"{list_places(dropped[name])}."
            )
        item = _completed(task, unsplit.files, replace(split, train=train), reader)
        if count or split.rule:
            item.warnings.extend(_training_warnings(item.task, len(train), count))
        data.append(replace(item, test_texts=test_texts[name]))
    return data


def _split_notes(task: Task, split: Split, place: str) -> Iterator[str]:
    yield f"{task.name} has no dev file: {len(split.dev):,} of its training rows are held out{split.rule}."
    if absent := _absent_classes(task.with_statistics(split.dev.labels, place)):
        yield (
            f"{task.name} has no dev row of {absent}, as none could be held out. To score every class, add rows or "
            "give a `dev` file."
        )


def _split_warnings(task: Task, split: Split) -> Iterator[str]:
    """What a `group` or a `time` can do to a split."""
    share, (low, high) = len(split.dev) / (len(split.dev) + len(split.train)), _USUAL_DEV_SHARES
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
    more = f" and {len(names) - _CLASSES_NAMED:,} more" if len(names) > _CLASSES_NAMED else ""
    return f"the {'class' if len(names) == 1 else 'classes'} {', '.join(names[:_CLASSES_NAMED])}{more}" if names else ""


def _read(name: str, files: TaskFiles, reader: ExampleReader) -> tuple[Unsplit, Examples | None]:
    """The task with the rows of its training files, and those of its dev files if it has any."""
    spec = files.spec

    def read(split: str) -> dict[Table, Examples]:
        return {table: reader.read(table, spec.text, spec.label) for table in files.tables(split)}

    def labels_of(*splits: dict[Table, Examples]) -> np.ndarray:
        return np.concatenate([part.labels for parts in splits for part in parts.values()])

    def parse(parts: dict[Table, Examples]) -> dict[Table, Examples]:
        return {table: task.parse_labels(part, table.path, spec.decimal) for table, part in parts.items()}

    spelled, spelled_dev = read("train"), read("dev")
    if spec.sample_weight:
        spelled = {table: _weighted(part, table, spec.sample_weight, spec.decimal) for table, part in spelled.items()}
    own_keys = spec.model_dump(include={"type", "text", "metric", "importance", "label_type", "symmetric"})
    own_keys |= {"separator": spec.label_separator} if spec.label_separator else {}
    own_keys |= {"label": spec.label_columns}
    episodes = spec.episodes and spec.episodes.shape
    task = new_task(name=name, extra=list(spec.extra), episodes=episodes, reading=files.reading, **own_keys)
    if isinstance(task, SingleLabel):
        usual = reader.usual_spellings([labels_of(parts) for parts in (spelled, spelled_dev) if parts], name)
        spelled, spelled_dev = (
            {table: part.respelled(usual) for table, part in parts.items()} for parts in (spelled, spelled_dev)
        )
    train_labels = labels_of(spelled)
    dev_labels = labels_of(spelled_dev) if spelled_dev else train_labels[:0]
    first_file = next(iter(spelled)).path
    task = task.with_classes(train_labels, dev_labels, first_file, ", ".join(spec.label_columns), spec.classes)
    reader.warnings.extend(_label_warnings(task, spec, labels_of(spelled, spelled_dev)))
    if problem := metrics.problem_with(task):
        raise InputError(f"{files.place}.metric: {problem}")
    return Unsplit(task, files, parse(spelled)), joined(list(parse(spelled_dev).values())) if spec.dev else None


def _weighted(examples: Examples, table: Table, column: str, decimal: str | None) -> Examples:
    cells = table.column(column)
    weights = as_weights([cells[row - 1] for row in examples.rows], examples.rows, table.path, decimal)
    return replace(examples, weights=weights)


def _completed(task: Task, files: TaskFiles, split: Split, reader: ExampleReader) -> TaskData:
    """Add the training labels' statistics and the test rows."""
    spec, train, dev = files.spec, split.train, replace(split.dev, weights=None)
    if train.weights is not None and not train.weights.any():
        raise InputError(f"{files.place}.sample_weight: every training row has weight 0.")
    if spec.episodes:
        train, dev = episodic.without_repeats(train), episodic.without_repeats(dev)
        episodic.check_episodes(task.classes, train.labels, spec.episodes, f"{files.place}.train")
    if len(pieces := task.in_pieces(train)) > len(train):
        reader.notes.append(
            f"{task.name} trains on its {len(train):,} texts in {len(pieces):,} pieces, as some are long."
        )
    train, task = pieces, task.with_statistics(pieces.labels, files.place)
    test = episodic.load_meta_test(files, reader) if spec.episodes else _load_test(task, files, reader)
    allows_empty = len(task.text) > 2 or not all(map(all, train.texts + dev.texts + (test.texts if test else [])))
    task = task.model_copy(update={"allows_empty": allows_empty})
    return TaskData(task, train, dev, files, reader.notes, test=test, warnings=reader.warnings)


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
    spec, parts = files.spec, []
    no_label = {"", *map(loose_key, reader.skip_labels)}
    for table in files.tables("test"):
        chunks = table.rows(spec.label_columns) if all(map(table.find, spec.label_columns)) else ()
        labels = {row for chunk in chunks for row in chunk if any(row)}
        # One value in every row, such as GLUE's -1, stands for no label.
        if len(labels) > 1 and {loose_key(cell) for row in labels for cell in row} - no_label:
            spelled = reader.read(table, spec.text, spec.label)
            marks = task.new_marks(spelled.labels)
            reader.warnings.extend(_mark_warnings(task, spec, table.path, spelled.labels, marks))
            examples, warnings = task.parse_test_labels(spelled, table.path, spec.decimal)
            parts += [examples] if task.has_answers(examples.labels) else []
            reader.warnings.extend(warnings)
    return joined(parts) if parts else None


def _with_dev_rows(data: TaskData, most: int | None) -> TaskData:
    """Limit dev to `most` rows, and check that those rows can give a score."""
    if not data.task.can_score(data.dev.labels):
        raise InputError(
            f"{data.files.place}: dev needs at least two rows, with different labels, to give a score, and every dev "
            "row has the same label. Add dev rows with another."
        )
    if most and len(data.dev) > most:
        note = f"{data.task.name} is scored on {most:,} of its {len(data.dev):,} dev rows, evenly spaced."
        data = replace(data, dev=data.dev.at_most(most), whole_dev=data.dev, notes=[*data.notes, note])
        if not data.task.can_score(data.dev.labels):
            raise InputError(
                f"{data.files.place}: the dev rows that `search.max_dev_rows: {most}` leaves all have the same label, "
                "and so give no score. Raise it."
            )
    if data.task.episodes:
        episodic.check_episodes(data.task.classes, data.dev.labels, data.task.episodes, f"{data.files.place}.dev")
    return data
