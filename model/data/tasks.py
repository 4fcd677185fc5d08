"""The tasks file, which says what to learn, and a task as a model knows it."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from model.data.tables import ReadOptions
from model.errors import InputError
from model.settings import OneOf, Settings
from model.yaml_file import read_yaml

TASK_TYPES = ("classification", "regression")
OVERALL_SCORES = ("mean", "mean_rescaled")
_TASK_NAME = re.compile(r"\w([\w\- ]{0,62}\w)?")  # what MLflow accepts in a metric's name, less the dot and slash


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


TextColumns = Annotated[list[str], BeforeValidator(_as_list), Field(min_length=1, max_length=2)]


class TaskSpec(ReadOptions):
    """One entry of a tasks file."""

    type: Annotated[str, OneOf(TASK_TYPES)]
    """`classification` or `regression`."""
    text: TextColumns
    """The text column, or a list of two for a pair task."""
    label: str
    """The label column."""
    train: str
    """The training file: a path or `hf://datasets/OWNER/NAME/FILE`."""
    dev: str | None = None
    """The file that trials are scored on. Left out, a seeded tenth of `train` is held out."""
    test: str | None = None
    """A file that is never used to train or to choose."""


class Task(Settings):
    """What a model must remember about a task to predict in the user's own terms."""

    name: str
    type: str
    text: list[str]
    classes: list[str] = Field(default_factory=list)
    mean: float = 0.0
    deviation: float = 1.0
    low: float = 0.0
    high: float = 1.0

    @property
    def paired(self) -> bool:
        return len(self.text) == 2

    @property
    def classifies(self) -> bool:
        return self.type == "classification"


def read_tasks_file(path: Path) -> dict[str, TaskSpec]:
    specs = {name: TaskSpec.parse(entry, f"{path}: {name}") for name, entry in read_yaml(path).items()}
    if not specs:
        raise InputError(f"{path} has no tasks.")
    for name, spec in specs.items():
        if not _TASK_NAME.fullmatch(name) or name in OVERALL_SCORES:
            raise InputError(
                f"{path}: rename the task {name!r}. A name has up to 64 letters, digits, spaces, _ and -, "
                f"and is not {' or '.join(OVERALL_SCORES)}."
            )
        if spec.label in spec.text:
            raise InputError(f"{path}: {name}.label: the column {spec.label!r} is also the task's text.")
    return specs
