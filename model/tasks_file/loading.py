"""Turns a tasks file into each task's checked training and dev examples."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from model.data.examples import Examples
from model.data.reading import LATEST_READING, WITHOUT_OVERLAP
from model.errors import InputError
from model.tasks_file.extra import with_extra
from model.tasks_file.files import TaskFiles, task_files
from model.tasks_file.folding import fold_all
from model.tasks_file.holding_out import split_all
from model.tasks_file.legacy import load_by_earlier_rules
from model.tasks_file.one_task import check_episodes, completed, read_task
from model.tasks_file.overlap import HeldOut, list_places, without_seen
from model.tasks_file.task_data import TaskData, folds_of


def load_tasks(
    path: str | Path,
    data_dir: str | Path | None = None,
    max_dev_rows: int | None = None,
    extra: bool = False,
    reading: int = LATEST_READING,
    seen: np.ndarray | None = None,
    folds: int | str | None = None,
) -> list[TaskData]:
    """Read a tasks file and its tables. Their paths are relative to `data_dir`, or else to the tasks file.

    Extra sources are read only with `extra`. `seen` has the hashes of the rows that a warm start's encoder trained on.
    """
    tasks = task_files(Path(path), Path(data_dir) if data_dir else None, reading)
    return load_files(tasks, max_dev_rows, extra, seen, folds)


def load_files(
    tasks: Mapping[str, TaskFiles],
    max_dev_rows: int | None,
    extra: bool,
    seen: np.ndarray | None,
    folds: int | str | None = None,
) -> list[TaskData]:
    """`load_tasks`, for a tasks file that has been read. `folds` is `search.folds`."""
    if any(files.reading < WITHOUT_OVERLAP for files in tasks.values()):
        data = load_by_earlier_rules(tasks, extra)
    else:
        data = load_together(tasks, folds)
        if extra:
            data = with_extra(data)
        if seen is not None and len(seen):
            data = [without_seen(item, seen) for item in data]
    data = [_with_dev_rows(item, max_dev_rows) for item in data]
    for item, own in zip(data, folds_of(data), strict=True):
        if not all(len(fold.train) and len(fold.dev) for fold in own):
            raise InputError(
                f"{item.files.place}: one of its folds has no row to score, or none to train on. Lower `search.folds`."
            )
    return data


def load_together(tasks: Mapping[str, TaskFiles], folds: int | str | None = None) -> list[TaskData]:
    """Read and check each task's splits. Where there is no dev file, dev rows are held out of the training rows.

    No task trains on a row that is among the dev or test rows of any. With `folds`, `folds_of` sees to dev.
    """
    unsplits = {name: read_task(name, files) for name, files in tasks.items()}
    test_texts = {
        name: [row for table in files.tables("test") for row in files.test_texts(table)]
        for name, files in tasks.items()
    }
    dropped: dict[str, Counter[str]] = {name: Counter() for name in tasks}

    def without(held_out: HeldOut, name: str, parts: Iterable[Examples]) -> list[Examples]:
        kept = []
        for part in parts:
            left, places = held_out.without(part)
            kept.append(left)
            dropped[name] += places
        if not any(kept):
            raise InputError(
                f"{tasks[name].place}: no row is left to train on, as every text is also among "
                f"{list_places(dropped[name])}. Check `text`, and give `dev` and `test` other rows than `train`."
            )
        return kept

    # The rows of dev and test files go before the split, so that it has its full size and holds no test row.
    in_files = HeldOut(
        {f"the dev rows of {name}": unsplit.dev.texts for name, unsplit in unsplits.items() if unsplit.dev}
        | {f"the test rows of {name}": texts for name, texts in test_texts.items()}
    )
    for name, unsplit in unsplits.items():
        parts = without(in_files, name, unsplit.parts.values())
        unsplits[name] = replace(unsplit, parts=dict(zip(unsplit.parts, parts, strict=True)))

    if folds and (folded := fold_all(list(unsplits.values()), folds)):
        return [
            completed(unsplit, folded[name], folded[name].train, dropped[name], test_texts[name])
            for name, unsplit in unsplits.items()
        ]
    splits = split_all(list(unsplits.values()))
    in_splits = HeldOut(
        {f"the dev rows of {name}": split.dev.texts for name, split in splits.items() if unsplits[name].dev is None}
    )
    data = []
    for name, unsplit in unsplits.items():
        [train] = without(in_splits, name, [splits[name].train])
        data.append(completed(unsplit, splits[name], train, dropped[name], test_texts[name]))
    return data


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
        check_episodes(data.task.classes, data.dev.labels, data.task.episodes, f"{data.files.place}.dev")
    return data
