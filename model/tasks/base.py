"""What every task type provides."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from model.data.episodes import EpisodeShape
from model.data.examples import Examples
from model.tasks.predictions import Combined
from model.utils.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

OVERALL_SCORES = ("mean", "mean_rescaled")
"""The scores over all tasks. No task may have one of these names."""
ROUNDING = 1e-5
"""Outputs that differ by less than this share count as equal. Rounding varies with a row's length and batch."""

ColumnReader = Callable[[list[str]], np.ndarray]
"""From column names to their values, shaped (rows, columns)."""


class Task(Settings):
    """What a model must remember about a task to predict in the user's own terms.

    Three words recur below. *Scores* are what a network's last layer gives. *Outputs* are those as class
    probabilities, or as values in the user's units. *Labels* are class indices or values, unless they are called
    *spelled*, which means as a file writes them.

    Model folders store every field for every type, which is why all of them are declared here.
    """

    name: str
    type: str
    text: list[str]
    """The names of the one or two text columns."""
    classes: list[str] = Field(default_factory=list)
    class_counts: list[int] = Field(default_factory=list)
    """The number of training rows in each class."""
    metric: str | None = None
    importance: float = 1.0
    ordered: bool = False
    """Whether `classes` is ordered from lowest to highest."""
    extra: list[str] = Field(default_factory=list)
    """The names of the task's extra training sources."""
    episodes: EpisodeShape | None = None
    mean: float = 0.0
    """With `deviation`, `low` and `high`, it describes a regression's training labels."""
    deviation: float = 1.0
    low: float = 0.0
    high: float = 1.0
    label_type: str = Field(default="text", exclude_if=lambda value: value == "text")

    default_metric: ClassVar[str]
    loss_key: ClassVar[str]
    """The key of `TaskConfig` that names the task's loss."""
    default_loss: ClassVar[str]
    """The loss where that key does not apply."""
    labels_are_names: ClassVar[bool]
    """Whether labels that differ only in letter case or spacing mean the same, and predictions are written as text."""
    scores_constant_outputs: ClassVar[bool]
    """Whether a model that gives every row the same answer still has a score that means something."""
    needs_support: ClassVar[bool] = False
    """Whether a model can predict the task only from labelled examples that the user gives it."""

    @property
    def paired(self) -> bool:
        return len(self.text) == 2

    @property
    def metric_name(self) -> str:
        return self.metric or self.default_metric

    def facts(self) -> dict[str, Any]:
        """The properties of the task that decide which keys of `TaskConfig` apply to it."""
        shape = {"paired": self.paired, "ordered": self.ordered, "class_count": len(self.classes)}
        return {"type": self.type, **shape, "has_extra": bool(self.extra)}

    # Labels

    def with_label_set(self, spelled: np.ndarray, file: Path, column: str, listed: list[str] | None = None) -> Self:
        """A copy that knows its classes, if it has any, and so can parse labels. `listed` is the user's order."""
        return self

    @abstractmethod
    def parse_labels(self, spelled: Examples, file: Path, decimal: str | None = None) -> Examples:
        """The examples with their labels parsed. An invalid label raises an `InputError` that names its row."""

    def parse_test_labels(self, spelled: Examples, file: Path, decimal: str | None) -> tuple[Examples, list[str]]:
        """As `parse_labels`, for rows that may have labels which training lacks. Also returns warnings about those."""
        return self.parse_labels(spelled, file, decimal), []

    @abstractmethod
    def with_statistics(self, labels: np.ndarray, place: str) -> Self:
        """A copy with the training labels' statistics, such as class counts. `place` names the task in an error."""

    @abstractmethod
    def spell(self, labels: np.ndarray) -> np.ndarray:
        """Convert labels to the form that a predictions file has: class names, or numbers."""

    def in_users_type(self, labels: np.ndarray) -> np.ndarray:
        """Convert labels to the type that the user's DataFrame had, as given by `label_type`."""
        return labels

    @abstractmethod
    def show_label(self, label: np.number) -> str:
        """Format one label for display."""

    @property
    @abstractmethod
    def label_range(self) -> tuple[float, float]:
        """The lowest label and the highest."""

    def scored_rows(self, labels: np.ndarray) -> np.ndarray:
        """For examples with these labels, the index of the example behind each prediction that is scored."""
        return np.arange(len(labels))

    def resampling_units(self, predictions: int) -> np.ndarray:
        """A group id for each scored prediction. A bootstrap resamples whole groups."""
        return np.arange(predictions)

    # The network

    @abstractmethod
    def output_size(self, settings: Mapping[str, Any]) -> int:
        """The width of the last layer, given the task's settings. 0 leaves that layer out."""

    @abstractmethod
    def outputs(self, scores: "Tensor") -> "Tensor":
        """Convert scores shaped (examples, output size) to probabilities, or to values in the user's units."""

    @abstractmethod
    def cosine_line(self) -> tuple[np.ndarray, np.ndarray]:
        """The last layer's weights and biases that map a cosine of 0 to the lowest label and 1 to the highest."""

    @abstractmethod
    def disagreement(self, first: "Tensor", second: "Tensor") -> "Tensor":
        """The R-Drop penalty (Liang et al., 2021): how far the scores of two dropout passes over a batch differ."""

    @abstractmethod
    def imitation_loss(self, scores: "Tensor", teacher_outputs: "Tensor") -> "Tensor":
        """The loss of a student in distillation (Hinton et al., 2015)."""

    # Predictions

    @abstractmethod
    def combine(self, member_outputs: Sequence[np.ndarray], method: str = "vote") -> Combined:
        """One prediction per row from the outputs of an ensemble's members."""

    @property
    def probability_columns(self) -> list[str]:
        return [f"probability_{label}" for label in self.classes]

    def columns(self, combined: Combined) -> dict[str, np.ndarray]:
        """The columns of a file of predictions: `prediction`, then any probabilities."""
        return {"prediction": self.spell(combined.decisions)}

    @abstractmethod
    def read_outputs(self, read: ColumnReader) -> np.ndarray:
        """Read one network's outputs back from the columns that `columns` produced."""

    @abstractmethod
    def constant_prediction(self, rows: int) -> Combined:
        """The best prediction that ignores the text."""

    def chance_score(self) -> float | None:
        """The score of a model that ignores the text, or None if that depends on the labels."""
        return None

    @abstractmethod
    def is_constant(self, outputs: np.ndarray) -> bool:
        """Whether these outputs give every row the same answer, but for rounding."""

    # Descriptions

    @abstractmethod
    def describe_labels(self, most_names: int = 0) -> str:
        """A summary such as "5 classes" or "0 to 5". Up to `most_names` classes are named instead of counted."""

    @abstractmethod
    def describe_balance(self) -> str:
        """How the training labels are spread, in a line."""

    @property
    def is_lopsided(self) -> bool:
        """Whether nearly every training row has one label."""
        return False
