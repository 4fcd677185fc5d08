"""One class per task type. Other code calls a task's methods or asks for a capability, and never for its type.

The table gives each class by its path, so that `--help` can list the types without importing NumPy or pydantic.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from model.tasks.base import Task

TASK_TYPES = {
    "classification": "model.tasks.classification:Classification",
    "regression": "model.tasks.regression:Regression",
    "multilabel": "model.tasks.multilabel:MultiLabel",
    "tagging": "model.tasks.tagging:Tagging",
}
"""Keyed by the `type` that a tasks file gives a task."""


def class_of(task_type: str) -> type["Task"]:
    task_class: type[Task] = resolve_name(TASK_TYPES[task_type])
    return task_class


def new_task(**fields: Any) -> "Task":
    """The task with these fields, as a tasks file or a stored `Task.model_dump()` gives them."""
    from model.tasks.classification import FewShot

    return (FewShot if fields.get("episodes") else class_of(fields["type"]))(**fields)
