"""One class per task type. Other code calls a task's methods or asks for a capability, and never for its type."""

from typing import Any

from model.tasks.base import Task
from model.tasks.classification import Classification, FewShot
from model.tasks.multilabel import MultiLabel
from model.tasks.regression import Regression
from model.tasks.tagging import Tagging

__all__ = ["TASK_TYPES", "Classification", "FewShot", "MultiLabel", "Regression", "Tagging", "Task", "new_task"]

TASK_TYPES: dict[str, type[Task]] = {
    "classification": Classification,
    "regression": Regression,
    "multilabel": MultiLabel,
    "tagging": Tagging,
}
"""Keyed by the `type` that a tasks file gives a task."""


def new_task(**fields: Any) -> Task:
    """The task with these fields, as a tasks file or a stored `Task.model_dump()` gives them."""
    return (FewShot if fields.get("episodes") else TASK_TYPES[fields["type"]])(**fields)
