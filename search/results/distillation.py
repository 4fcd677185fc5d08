"""The text that a student learns from, and the dev rows that it is compared with its teacher on."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from model import bundle
from model.data.examples import text_keys
from model.data.io.options import ReadOptions
from model.data.io.tables import Table
from model.errors import InputError
from model.objectives import metrics
from model.predictor import Predictor
from model.tasks_file.task_data import TaskData
from search.results.model_data import GIVE_TASKS, load_for, require_own_search, stored_data, texts_for
from search.space.stored_rows import warm_start_rows
from search.utils.errors import SearchError


@dataclass(frozen=True)
class DevMeasurement:
    """A model's dev scores, the average of its members' own scores, and its prediction speed."""

    scores: metrics.Scores
    average_member: metrics.Scores
    rows_per_second: float
    untrained: set[str]
    """The tasks for which none of the members that predict them was trained on them."""


def teachers_data(
    teacher: Predictor,
    folder: Path,
    tasks_file: Path | None,
    data_dir: Path | None,
    tracking_uri: str | None,
    runs_dir: Path,
) -> list[TaskData]:
    """Load the data of each of the teacher's tasks. `folder` is the teacher's model folder.

    Without a `tasks_file` or its search's stored rows, the paths are looked up in MLflow.
    """
    if not (tasks_file or data_dir) and (stored := stored_data(teacher, runs_dir)):
        return stored
    max_dev_rows = None
    if tasks_file is None:
        from search.storage.tracking import Tracking, mlflow_settings

        if "name" not in (about := bundle.read_about(folder)):
            raise InputError(f"{folder} does not say which search it came from. {GIVE_TASKS}")
        try:
            with mlflow_settings():
                results = Tracking(tracking_uri, create=False).find_search(about["name"])
                found = results.description
        except (InputError, SearchError) as error:
            raise InputError(f"The teacher's training data can't be found. {error}\n{GIVE_TASKS}") from error
        require_own_search(teacher, results.search_id)
        tasks_file = Path(str(found.paths["tasks"]))
        if not tasks_file.is_file():
            raise InputError(f"The search read {tasks_file}, which is not there. {GIVE_TASKS}")
        if not data_dir and found.paths["data_dir"]:
            data_dir = Path(found.paths["data_dir"])
        max_dev_rows = found.max_dev_rows
    seen = warm_start_rows(runs_dir, teacher.about.get("search_id"))
    return load_for(teacher, tasks_file, data_dir, max_dev_rows, seen)


def read_unlabelled(
    files: Sequence[Path], options: ReadOptions, data: Sequence[TaskData]
) -> dict[str, list[tuple[str, ...]]]:
    """Read extra texts for the teacher to label, by task name. A file serves each task whose text columns it has.

    Rows with an empty text are dropped, as are those that are in any task's dev or test set.
    """
    if not files:
        return {}
    held_out = set(text_keys(row for item in data for row in item.dev.texts + item.test_texts))
    texts: dict[str, list[tuple[str, ...]]] = {}
    for table in (Table(file, options) for file in files):
        fitting = [
            item.task
            for item in data
            if all(map(table.find, item.task.text_columns(table.find) + item.task.side_names))
        ]
        if not fitting:
            wanted = "; ".join(
                f"{item.task.name} reads {' and '.join(item.task.text + item.task.side_names)}" for item in data
            )
            raise InputError(f"{table.path} has the columns of no task: {wanted}.")
        for task in fitting:
            rows = texts_for(task, table)
            new = [row for row, key in zip(rows, text_keys(task.texts_in(rows)), strict=True) if key not in held_out]
            texts.setdefault(task.name, []).extend(new)
    return texts


def measure_on_dev(predictor: Predictor, data: Sequence[TaskData]) -> DevMeasurement:
    """Predict each task's dev rows, timing that, and score both the whole model and its members."""
    scores = {}
    members = {}
    seconds = 0.0
    for item in data:
        task = predictor.tasks.get(item.task.name, item.task)  # one member may not have been trained on it
        labels = item.dev.labels
        started = time.perf_counter()
        outputs = predictor.outputs(task, item.dev.inputs)
        seconds += time.perf_counter() - started
        scores[task.name] = metrics.score_or_zero(task, task.combine(outputs, predictor.method), labels)
        members[task.name] = statistics.fmean(
            metrics.score_or_zero(task, task.tuned([own], labels).combine([own], "mean"), labels) for own in outputs
        )
    tasks = [item.task for item in data]
    rows = sum(len(item.dev) for item in data)
    untrained = set(predictor.untrained_tasks)
    return DevMeasurement(
        metrics.with_means(tasks, scores), metrics.with_means(tasks, members), rows / seconds, untrained
    )
