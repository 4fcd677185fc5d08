"""Checks `search.objectives` against the tasks, and says which tasks the mean score then covers."""

from dataclasses import replace

from model.errors import InputError, suggest
from model.tasks_file.task_data import TaskData
from search.space.distributions import extremes
from search.space.file import Space

SCORE = "score"
COSTS = {"latency": "latency_ms", "size": "size_mb"}
"""The objectives that are minimised, each with its key in a trial's `cost`."""


def check_objectives(space: Space, tasks: list[str]) -> None:
    """Raise `InputError` unless the objectives are known, unambiguous, distinct and include some score."""
    names = space.search.objectives
    place = f"{space.path}: search.objectives"
    known = [SCORE, *COSTS, *tasks]
    for name in names:
        if name not in known:
            raise InputError(f"{place}: {name!r} is neither an objective nor a task. {suggest(name, known)}")
        if names.count(name) > 1:
            raise InputError(f"{place}: {name!r} is listed twice. Remove one.")
        is_plainly_the_mean = name == SCORE and (len(names) == 1 or len(tasks) == 1)
        if known.count(name) > 1 and not is_plainly_the_mean:
            raise InputError(f"{place}: {name!r} is both an objective and a task. Rename the task in the tasks file.")
        if name != SCORE and name in tasks and not _may_train(space, name):
            raise InputError(f"{place}: the task {name!r} has weight 0, so no trial trains it. Give it a weight.")
    if set(names) <= COSTS.keys():
        raise InputError(f"{place}: a model that learns nothing would win on {' and '.join(names)}. Add `{SCORE}`.")


def _may_train(space: Space, task: str) -> bool:
    for variant in space.variants().values():
        if "weight" not in variant.block(task):
            return True
        if any(any(extremes(weights)) for weights in variant.distributions(f"{task}.weight")):
            return True
    return False


def counting_objectives(data: list[TaskData], objectives: list[str]) -> list[TaskData]:
    """The data, with no importance for a task that the objectives leave out.

    The mean score chooses checkpoints, ranks trials and picks ensembles, so all of those follow the objectives.
    """
    if SCORE in objectives:
        return data
    return [
        item if item.task.name in objectives else replace(item, task=item.task.model_copy(update={"importance": 0.0}))
        for item in data
    ]
