"""How earlier `reading` versions split a task's rows. Nothing here may change.

They serve a search until its rows are stored. `model/data/legacy.py` has their rules for files and labels.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from model.data.legacy import random_split
from model.data.reading import SPLIT_BY_CONTENT
from model.errors import InputError
from model.tasks_file.extra import with_extra
from model.tasks_file.files import TaskFiles
from model.tasks_file.holding_out import Unsplit, split_all, split_each_label
from model.tasks_file.one_task import completed, read_task
from model.tasks_file.task_data import TaskData


def load_by_earlier_rules(tasks: Mapping[str, TaskFiles], extra: bool) -> list[TaskData]:
    """Splits were not stratified, and a task's own training rows were kept even if dev or test had them."""
    unsplits = [read_task(name, _without_overlap_keys(files)) for name, files in tasks.items()]
    splits = {
        unsplit.task.name: split_each_label(unsplit, shuffle_key=lambda row, text: str(row))
        for unsplit in unsplits
        if _was_split_by_position(unsplit)
    }
    splits |= split_all([unsplit for unsplit in unsplits if unsplit.task.name not in splits], random_split)
    data = []
    for unsplit in unsplits:
        split = splits[unsplit.task.name]
        data.append(completed(unsplit, split, split.train, Counter(), _test_texts(unsplit.files)))
    return with_extra(data) if extra else data


def _was_split_by_position(unsplit: Unsplit) -> bool:
    spec = unsplit.files.spec
    return unsplit.files.reading < SPLIT_BY_CONTENT and not (spec.dev or spec.group or spec.time)


def _without_overlap_keys(files: TaskFiles) -> TaskFiles:
    """A shipped tasks file may have gained `overlap` since the search began."""
    sources = {name: source.model_copy(update={"overlap": "row"}) for name, source in files.spec.extra.items()}
    return replace(files, spec=files.spec.model_copy(update={"extra": sources}))


def _test_texts(files: TaskFiles) -> list[tuple[str, ...]]:
    """The rows of an unlabelled test file were never read, so it may be unreadable."""
    texts = []
    for table in files.tables("test"):
        with suppress(InputError):
            texts += files.test_texts(table)
    return texts
