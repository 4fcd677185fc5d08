"""One task with its examples."""

from dataclasses import dataclass, field

from model.data.examples import Examples
from model.tasks import Task
from model.tasks_file.files import TaskFiles


@dataclass(frozen=True)
class TaskData:
    task: Task
    train: Examples
    dev: Examples
    files: TaskFiles
    notes: list[str] = field(default_factory=list)
    """What was skipped or held out, for the user to read."""
    extra: Examples | None = None
    """The rows of the task's extra sources, if they were read."""
    test: Examples | None = None
    """The test rows, if they have labels. A label that training lacks is `UNSEEN_CLASS`."""
    warnings: list[str] = field(default_factory=list)
    """What was probably not meant, each with what to do about it."""
