"""Reads data for a model that is already trained. A model folder holds no paths, so its search says where."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from model.data.examples import Examples
from model.data.io.tables import Table
from model.data.reading import FIRST_READING, SPLIT_BY_CONTENT
from model.data.shift import describe_class_shift, describe_shift
from model.errors import InputError
from model.predictor import Predictor
from model.tasks.base import Task
from model.tasks.capabilities import SingleLabel
from model.tasks_file.files import files_digest, task_files
from model.tasks_file.loading import load_tasks
from model.tasks_file.task_data import TaskData
from model.utils.yaml_file import read_yaml
from search.space.stored_rows import StoredRows, warm_start_rows
from search.storage.folder import SearchFolder

GIVE_TASKS = "Give the tasks file with --tasks, and any --data-dir."

logger = logging.getLogger(__name__)


def stored_data(predictor: Predictor, runs_dir: Path) -> list[TaskData] | None:
    """The model's tasks with the rows that its search stored. None if no search under `runs_dir` has them."""
    if "name" not in predictor.about:
        return None
    folder = SearchFolder(runs_dir, predictor.about["name"])
    rows = StoredRows(folder.rows)
    origin = rows.origin
    if origin is None or predictor.about.get("search_id") != folder.manifest.get("id"):
        return None
    files = task_files(folder.tasks, folder.base_of("data_dir"))
    with suppress(InputError):  # the files are gone, and are not needed
        if files_digest(files, origin.with_extra) != origin.digest:
            logger.warning(
                f"The data files have changed since the search {folder.name!r} ran, and the rows that it stored are "
                "used. To read the files instead, give --tasks."
            )
    return [replace(item, extra=None) for item in _matched(rows.data(files), predictor, folder.tasks)]


def shift_warnings(
    predictor: Predictor,
    task: Task,
    texts: Sequence[tuple[str, ...]],
    labels: np.ndarray | None,
    file: Path,
    runs_dir: Path,
) -> list[str]:
    """`shifts_from` for a file's rows, if the model's search is under `runs_dir`."""
    with suppress(InputError):  # a damaged search must not stop its model
        folder = SearchFolder(runs_dir, predictor.about.get("name", ""))
        is_own = folder.rows.exists() and predictor.about.get("search_id") == folder.manifest.get("id")
        if is_own and (dev := StoredRows(folder.rows).dev(task.name)):
            return shifts_from(dev, task, texts, labels, f"The rows of {file}")
    return []


def shifts_from(
    dev: Examples, task: Task, texts: Sequence[tuple[str, ...]], labels: np.ndarray | None, subject: str
) -> list[str]:
    """A warning for each way in which the rows, called `subject`, are unlike `dev`."""
    found = [describe_shift(dev.texts, texts, subject)]
    if labels is not None and isinstance(task, SingleLabel):
        found.append(describe_class_shift(dev.labels, labels, task.classes, subject))
    return [text for text in found if text]


def own_data(predictor: Predictor, tasks_file: Path | None, data_dir: Path | None, runs_dir: Path) -> list[TaskData]:
    """The data of the model's tasks: from `tasks_file`, or else as the folder of its search under `runs_dir` says."""
    if not (tasks_file or data_dir) and (stored := stored_data(predictor, runs_dir)):
        return stored
    seen = warm_start_rows(runs_dir, predictor.about.get("search_id"))
    if tasks_file:
        return load_for(predictor, tasks_file, data_dir, seen=seen)
    if "name" not in predictor.about:
        raise InputError(f"The model does not say which search it came from. {GIVE_TASKS}")
    folder = SearchFolder(runs_dir, predictor.about["name"])
    if "paths" not in folder.manifest:
        raise InputError(f"{folder.path} does not say where the model's data is. {GIVE_TASKS}")
    require_own_search(predictor, folder.manifest["id"])
    max_dev_rows = (read_yaml(folder.space).get("search") or {}).get("max_dev_rows")
    data_dir = data_dir or folder.base_of("data_dir")
    return load_for(predictor, folder.tasks, data_dir, max_dev_rows and int(max_dev_rows), seen)


def require_own_search(predictor: Predictor, search_id: str) -> None:
    """A later search may have taken the name of the model's. An earlier release's model has no id to tell by."""
    if predictor.about.get("search_id", search_id) != search_id:
        name = predictor.about["name"]
        raise InputError(f"The search {name!r} is not the one that this model came from. {GIVE_TASKS}")


def load_for(
    predictor: Predictor,
    tasks_file: Path,
    data_dir: Path | None,
    max_dev_rows: int | None = None,
    seen: np.ndarray | None = None,
) -> list[TaskData]:
    """The model's tasks in `tasks_file`, read by the rules that it was trained under. `seen` is `load_tasks`'s."""
    # An earlier model folder does not say by which rules its data was read, but its labels tell them apart.
    stated = max(task.reading for task in predictor.tasks.values())
    readings = [stated] if stated > FIRST_READING else reversed(range(FIRST_READING, SPLIT_BY_CONTENT))
    errors = []
    for reading in readings:
        try:
            loaded = load_tasks(tasks_file, data_dir, max_dev_rows, reading=reading, seen=seen)
            return _matched(loaded, predictor, tasks_file)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _matched(loaded: Sequence[TaskData], predictor: Predictor, tasks_file: Path) -> list[TaskData]:
    """The model's tasks among `loaded`. Raises `InputError` if one is missing or does not match the model's."""
    data = {item.task.name: item for item in loaded}
    for name, task in predictor.tasks.items():
        if name not in data or (data[name].task.classes, data[name].task.paired) != (task.classes, task.paired):
            raise InputError(f"{tasks_file} has no task {name!r} with the model's labels and number of texts.")
        if data[name].task.side_names != task.side_names:
            raise InputError(f"{tasks_file}: the task {name!r} must have the model's `columns: {task.side_names}`.")
    return [replace(data[name], task=task) for name, task in predictor.tasks.items()]


def texts_for(task: Task, table: Table) -> list[tuple[str, ...]]:
    """The rows of the table that the task can read. There are none if it lacks one of the task's columns."""
    columns = task.text_columns(table.find) + task.side_names
    if not all(map(table.find, columns)):
        return []
    texts = (task.input_of(row) for chunk in table.rows(columns) for row in chunk)
    return list(filter(task.can_read, texts))
