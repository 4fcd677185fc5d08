"""The keys of a tasks file, which says what to learn."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from model.data.episodes import EpisodeShape
from model.data.io.options import ReadOptions
from model.data.io.tables import header_key
from model.errors import InputError
from model.tasks import TASK_TYPES, class_of
from model.tasks.base import OVERALL_SCORES, Task
from model.tasks.capabilities import LabelSet, Numeric, WordLevel
from model.utils.settings import OneOf
from model.utils.yaml_file import read_yaml

MOST_SIDE_COLUMNS = 50
_TASK_NAME = re.compile(r"\w([\w\- ]{0,62}\w)?")  # what MLflow accepts in a metric's name, less the dot and slash


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Column = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int) else value)]
TextColumns = Annotated[list[Column], BeforeValidator(_as_list), Field(min_length=1)]
LabelColumns = Column | Annotated[list[Column], Field(min_length=2)]
Files = Annotated[list[str], BeforeValidator(_as_list), Field(min_length=1)]


def _as_labels(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return [str(label).lower() if isinstance(label, bool) else str(label) for label in value]


def _as_marks(value: Any) -> Any:
    return value if value is None else _as_labels(["null" if mark is None else mark for mark in _as_list(value)])


class SourceOptions(ReadOptions):
    """The reading options that a task and an extra source share."""

    decimal: Annotated[str, OneOf((".", ","))] | None = None
    """The decimal mark of labels and side columns, `.` or `,`. It is needed only where `1,234` could be either."""
    skip_labels: Annotated[list[str] | None, BeforeValidator(_as_marks)] = None
    """Marks for "no label", such as `[NA, -1]`. Their rows are skipped. `[]` says that every label is a real one."""


class ExtraSpec(SourceOptions):
    """One source of extra training rows."""

    train: Files
    """A file, a glob or a list of them."""
    format: Annotated[str, OneOf(("table", "trees"))] = "table"
    """`trees` is a treebank, one `(label child ...)` a line. Each distinct phrase becomes a row."""
    text: TextColumns | None = None
    """The text columns, if they are named otherwise than the task's. For `trees` in Parquet or JSON, their column."""
    label: LabelColumns | None = None
    """The label column, if it is named otherwise than the task's."""
    label_range: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    """The source's own scale, `[low, high]`. It is mapped onto the range of the task's training labels."""
    min_words: Annotated[int, Field(ge=1)] = 1
    """Leaves out shorter phrases of a treebank."""
    overlap: Annotated[str, OneOf(("row", "text"))] = "row"
    """A pair is dropped if dev or test has the same pair, or with `text`, if it has either of the pair's texts."""

    def problem_with(self, task: "TaskSpec") -> str | None:
        """Why this source can't be used with the task, or None if it can."""
        if (1 if self.format == "trees" else len(self.text or task.text)) != len(task.text):
            return "the source and the task must have the same number of texts a row."
        if isinstance(self.label, list) and not issubclass(task.task_class, LabelSet):
            return "only a multi-label task has several label columns."
        if self.format == "trees" and issubclass(task.task_class, WordLevel):
            return "a treebank has no tags."
        if self.label_range and (
            not issubclass(task.task_class, Numeric) or self.label_range[0] >= self.label_range[1]
        ):
            return "`label_range` is for a regression, and goes from low to high."
        return None


class EpisodeSpec(EpisodeShape):
    """The `episodes` entry of a few-shot task."""

    test_text: Column | None = None
    """The text column of the `test` files, if it is named otherwise than the task's."""
    test_label: Column | None = None
    """The label column of the `test` files, if it is named otherwise than the task's."""
    max_test_rows: Annotated[int, Field(ge=4)] = 2000
    """Test episodes are drawn from at most this many rows, evenly spaced."""

    @property
    def shape(self) -> EpisodeShape:
        return EpisodeShape(**self.model_dump(include=set(EpisodeShape.model_fields)))


_TaskClass = type[Task]  # inside `TaskSpec`, `type` is a field


class TaskSpec(SourceOptions):
    """One entry of a tasks file."""

    type: Annotated[str, OneOf(TASK_TYPES.keys())]
    """What a row's label is."""
    text: TextColumns
    """The text column, or a list of them. Two or more make a pair: the first, and all the others."""
    label: LabelColumns
    """The label column. A multi-label task may instead list a column of 0 and 1 for each label."""
    columns: Annotated[list[Column], BeforeValidator(_as_list), Field(max_length=MOST_SIDE_COLUMNS)] = Field(
        default_factory=list
    )
    """[Side columns](data.md#side-columns): numbers and categories that the model reads beside the text."""
    train: Files
    """The training rows: a path, a glob or `hf://datasets/OWNER/NAME/FILE`, or a list of them."""
    dev: Files | None = None
    """The rows that trials are scored on. Left out, a tenth of `train` is held out."""
    group: Column | None = None
    """A column such as the author. With no `dev`, all the rows of each of its values stay on one side of the split."""
    time: Column | None = None
    """A column of dates or numbers. With no `dev`, the latest rows are held out."""
    sample_weight: Column | None = None
    """A column of numbers from 0 up, which say how much each training row counts."""
    label_separator: Annotated[str, Field(min_length=1)] | None = None
    """What stands between the labels in a multi-label task's cell. Left out, it is `;`, `,` or a vertical bar."""
    test: Files | None = None
    """Rows that are never used to train or to choose. If they have labels, the final model is scored on them."""
    metric: str | None = None
    """How the task is scored. Left out, it is `accuracy`, `pearson`, `macro_f1` or `entity_f1`, by type."""
    importance: Annotated[float, Field(gt=0)] = 1.0
    """The task's weight in `mean`, the search's objective."""
    symmetric: bool = False
    """Whether swapping a row's two texts leaves its label as it is. A space's `pair_order` applies only then."""
    classes: Annotated[list[str] | None, BeforeValidator(_as_labels)] = None
    """The labels from lowest to highest, for classes that have an order. For tags that are numbers, their names."""
    label_type: Annotated[str, OneOf(("text", "integer", "boolean"))] = "text"
    """The type in which Python's `predict` and your own metrics get classes. `search.tune` sets it from a DataFrame."""
    extra: dict[str, ExtraSpec] = Field(default_factory=dict)
    """Named sources of more training rows, for trials that set `extra_data`."""
    episodes: EpisodeSpec | None = None
    """Makes this a [few-shot task](few-shot.md), trained and scored on episodes. `{}` takes the defaults."""

    @property
    def label_columns(self) -> list[str]:
        return _as_list(self.label)

    @property
    def task_class(self) -> _TaskClass:
        return class_of(self.type)

    def problem(self) -> str | None:
        """Which key does not go with the others and why, or None if they all do."""
        if shared := set(self.label_columns) & set(self.text):
            return f"label: the column {shared.pop()!r} is also the task's text."
        if not issubclass(self.task_class, LabelSet) and (isinstance(self.label, list) or self.label_separator):
            key = "label_separator" if self.label_separator else "label"
            return f"{key}: only a task of `type: multilabel` has several labels a row."
        if issubclass(self.task_class, LabelSet) and self.classes:
            return "classes: a multi-label task's labels have no order. Remove this key."
        if issubclass(self.task_class, WordLevel) and len(self.text) > 1:
            return "text: a tagging task reads one column."
        if problem := self._problem_with_columns():
            return f"columns: {problem}"
        if self.symmetric and len(self.text) != 2:
            return "symmetric: only a task with two text columns has a pair to swap."
        if self.episodes and (
            self.type != "classification" or len(self.text) > 1 or self.metric not in (None, "accuracy")
        ):
            return "episodes: a few-shot task classifies one text, and is scored by accuracy."
        if self.episodes and self.sample_weight:
            return "sample_weight: an episode takes its rows evenly, so a few-shot task has no weights."
        if self.dev and (self.group or self.time):
            key = "group" if self.group else "time"
            return f"{key}: this key says how dev rows are held out of `train`. Remove it, or remove `dev`."
        for name, source in self.extra.items():
            if problem := source.problem_with(self):
                return f"extra.{name}: {problem}"
        return None

    def _problem_with_columns(self) -> str | None:
        if not self.columns:
            return None
        if issubclass(self.task_class, WordLevel) or self.episodes:
            return "a tagging or few-shot task reads the text alone."
        if self.extra:
            return "the rows of `extra` have no side columns. List such files under `train`."
        named = [header_key(name) for name in (*self.text, *self.label_columns, *self.columns)]
        twice = next((name for name in self.columns if named.count(header_key(name)) > 1), None)
        return twice and f"{twice!r} is listed twice, or is also the text or the label."

    @property
    def test_text(self) -> list[str]:
        return [self.episodes.test_text] if self.episodes and self.episodes.test_text else self.text

    @classmethod
    def check(cls, key: str, value: object, place: str) -> Any:
        if key == "extra" and isinstance(value, dict):
            return {name: ExtraSpec.parse(source, f"{place}.{name}") for name, source in value.items()}
        if key == "label" and isinstance(value, list) and len(value) == 1:
            value = value[0]
        if key == "episodes":
            return EpisodeSpec.parse({} if value is None else value, place)
        return super().check(key, value, place)


def read_tasks_file(path: Path) -> dict[str, TaskSpec]:
    return parse_tasks(read_yaml(path), str(path))


def parse_tasks(content: dict[str, Any], path: str) -> dict[str, TaskSpec]:
    """Each task's checked keys, by its name. `path` says in errors where `content` came from."""
    specs = {name: TaskSpec.parse(entry, f"{path}: {name}") for name, entry in content.items()}
    if not specs:
        raise InputError(f"{path} has no tasks.")
    for name, spec in specs.items():
        if not _TASK_NAME.fullmatch(name) or name in OVERALL_SCORES:
            raise InputError(
                f"{path}: rename the task {name!r}. A name has up to 64 letters, digits, spaces, _ and -, "
                f"and is not {' or '.join(OVERALL_SCORES)}."
            )
        if problem := spec.problem():
            raise InputError(f"{path}: {name}.{problem}")
    return specs
