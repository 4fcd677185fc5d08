"""What every task type provides."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from model.data.episodes import EpisodeShape
from model.data.examples import Examples, folded
from model.data.reading import FIRST_READING, SPLIT_BY_CONTENT
from model.tasks.calibration import is_better_calibrated
from model.tasks.predictions import Combined
from model.utils.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

OVERALL_SCORES = ("mean", "mean_rescaled")
"""The scores over all tasks. No task may have one of these names."""
ROUNDING = 1e-5
"""Outputs that differ by less than this share count as equal. Rounding varies with a row's length and batch."""
UNSEEN_NAME = "(not in training)"
"""What a class or an entity type that the model lacks is shown as."""
_CLASSES_SHOWN = 8
_CALIBRATION_FOLDS = 5

ColumnReader = Callable[[list[str]], np.ndarray]
"""From column names to their values, shaped (rows, columns)."""


class Task(Settings):
    """What a model must remember about a task to predict in the user's own terms.

    Three words recur below. *Scores* are what a network's last layer gives. *Outputs* are those as class
    probabilities, or as values in the user's units. *Labels* are class indices or values, unless they are called
    *spelled*, which means as a file writes them.

    Model folders store every field below for every type, even where only one type uses it.
    """

    name: str
    type: str
    text: list[str]
    """The names of the text columns."""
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
    reading: int = Field(default=FIRST_READING, exclude_if=lambda value: value < SPLIT_BY_CONTENT)
    """The version of the rules that its files were read by. Earlier models don't store it."""
    allows_empty: bool = Field(default=False, exclude_if=lambda value: not value)
    """Whether a row needs only one of its texts: some labelled row lacked one, or there are over two columns."""
    label: list[str] = Field(default_factory=list, exclude_if=lambda value: not value)
    """The names of the label columns. Earlier models don't store them."""
    symmetric: bool = Field(default=False, exclude_if=lambda value: not value)
    """Whether swapping its two texts leaves a label as it is."""
    temperature: float = Field(default=1.0, gt=0, exclude_if=lambda value: value == 1)
    """Calibrates the probabilities that `combine` gives, by dividing their logits."""

    default_metric: ClassVar[str]
    loss_key: ClassVar[str | None]
    """The key of `TaskConfig` that names the task's loss, if there is a choice."""
    default_loss: ClassVar[str]
    """The loss where that key does not apply."""
    labels_are_names: ClassVar[bool]
    """Whether each label is one class's name, whatever its letter case or spacing."""
    prediction_type: ClassVar[str]
    """What a prediction is: `string`, `double` or `list`."""
    scores_constant_outputs: ClassVar[bool]
    """Whether a model that gives every row the same answer still has a score that means something."""
    needs_support: ClassVar[bool] = False
    """Whether a model can predict the task only from labelled examples that the user gives it."""
    dev_may_add_classes: ClassVar[bool] = False
    """Whether dev may have classes that training lacks."""
    per_word: ClassVar[bool] = False
    """Whether labels and outputs are ragged arrays, with an entry for each word of each row."""
    tuned_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that `tuned` sets."""
    confidence_fields: ClassVar[tuple[str, ...]] = ("temperature",)
    """The fields that calibrate the probabilities, and that say when to abstain."""

    @property
    def paired(self) -> bool:
        return len(self.text) > 1

    @property
    def metric_name(self) -> str:
        return self.metric or self.default_metric

    def facts(self) -> dict[str, Any]:
        """The properties of the task that decide which keys of `TaskConfig` apply to it."""
        shape = {"paired": self.paired, "ordered": self.ordered, "class_count": len(self.classes)}
        return {"type": self.type, **shape, "has_extra": bool(self.extra), "symmetric": self.symmetric}

    # Texts

    @staticmethod
    def texts_of(cells: Sequence[str]) -> tuple[str, ...]:
        """The one or two texts that the encoder reads of a row's text cells."""
        return folded([cell.strip() for cell in cells])

    def can_read(self, texts: Sequence[str]) -> bool:
        """Whether a row with these texts gets a prediction."""
        return any(texts) if self.allows_empty else all(texts)

    def text_columns(self, has_column: Callable[[str], object]) -> list[str]:
        """The columns to predict from, in a table that has these."""
        return self.text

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

    def in_pieces(self, examples: Examples) -> Examples:
        """The training examples, with any that would overfill a batch cut into several."""
        return examples

    @abstractmethod
    def with_statistics(self, labels: np.ndarray, place: str) -> Self:
        """A copy with the training labels' statistics, such as class counts. `place` names the task in an error."""

    @abstractmethod
    def format_labels(self, labels: np.ndarray) -> np.ndarray:
        """Convert labels to the form that a predictions file has: class names, or numbers."""

    def in_users_type(self, labels: np.ndarray) -> np.ndarray:
        """Convert labels to the type that the user's DataFrame had, as given by `label_type`."""
        return labels

    @abstractmethod
    def show_label(self, label: Any, texts: Sequence[str]) -> str:
        """Format the label of a row with these texts for display."""

    @property
    def label_range(self) -> tuple[float, float]:
        """The lowest label and the highest."""
        return self.low, self.high

    def can_score(self, labels: np.ndarray) -> bool:
        """Whether rows with these labels can tell a good model from a bad one."""
        return len(np.unique(labels, axis=0)) > 1

    def has_answers(self, labels: np.ndarray) -> bool:
        """False for the labels of a test file that only stand in for withheld ones."""
        return True

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """One number to stand for each row's label in a split."""
        return labels

    def tallies(self, decisions: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
        """For a type with any number of answers a row: how many were right, were given and are true.

        It is shaped (3, rows, classes).
        """
        return None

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

    def cosine_line(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The last layer's weights and biases that map a cosine of 0 to the lowest label and 1 to the highest."""
        return None

    def initial_bias(self, settings: Mapping[str, Any]) -> np.ndarray | None:
        """The last layer's biases, where some answers are so rare that a short run could not learn how rare."""
        return None

    def loss_scale(self, labels: np.ndarray) -> float:
        """What a batch's mean loss is multiplied by, so that it is a mean over rows however the batch is split."""
        return 1.0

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

    def tuned(self, member_outputs: Sequence[np.ndarray], labels: np.ndarray) -> Self:
        """A copy whose `combine` decides as well as it can on these dev rows."""
        return self

    def calibrated(self, member_outputs: Sequence[np.ndarray], labels: np.ndarray, method: str = "mean") -> Self:
        """A copy whose `combine` gives probabilities that fit these dev rows. It decides as before.

        The task stays as it is unless the fit helps, both on these rows and in cross-validation over them.
        """
        plain = self.confidence(self.combine(member_outputs, method), labels)
        if plain is None or len(labels) < _CALIBRATION_FOLDS:
            return self

        def fitted_on(rows: np.ndarray) -> Task:
            return self.fit_calibration([outputs[rows] for outputs in member_outputs], labels[rows], method)

        def judged_on(task: Task, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            judged = task.confidence(task.combine([outputs[rows] for outputs in member_outputs], method), labels[rows])
            assert judged is not None
            return judged

        every_row = np.arange(len(labels))
        folds = [every_row % _CALIBRATION_FOLDS == fold for fold in range(_CALIBRATION_FOLDS)]
        held_out = np.hstack([judged_on(fitted_on(~fold), fold) for fold in folds])  # (2, answers)
        if not is_better_calibrated((held_out[0], held_out[1]), plain):
            return self
        fitted = self.fit_calibration(member_outputs, labels, method)
        return fitted if is_better_calibrated(judged_on(fitted, every_row), plain) else self

    def fit_calibration(self, member_outputs: Sequence[np.ndarray], labels: np.ndarray, method: str) -> Self:
        """A copy with the calibration under which these labels are likeliest, whether or not it holds on others."""
        return self

    def confidence(self, combined: Combined, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Each answer's probability, and whether it is right. None for a type that has no probabilities."""
        return None

    def abstentions(self, combined: Combined) -> np.ndarray | None:
        """Which rows get no answer. None for a task that always answers."""
        return None

    def always_answering(self) -> Self:
        """A copy without any threshold for abstaining or for an out-of-scope class."""
        return self

    @property
    def can_abstain(self) -> bool:
        return False

    @property
    def tuning(self) -> dict[str, Any]:
        """What was fitted on dev after training."""
        return self.model_dump(include={*self.tuned_fields, *self.confidence_fields})

    def with_tuning(self, tuning: Mapping[str, Any]) -> Self:
        return self.model_validate(self.model_dump() | dict(tuning)) if tuning else self

    @property
    def probability_columns(self) -> list[str]:
        return [f"probability_{label}" for label in self.classes]

    def columns(self, combined: Combined) -> dict[str, np.ndarray]:
        """The columns that store predictions: `prediction`, then any probabilities."""
        columns = {"prediction": self.format_labels(combined.decisions)}
        if names := self.probability_columns:
            assert combined.probabilities is not None
            columns |= zip(names, combined.probabilities.T, strict=True)  # (rows, classes) -> a column per class
        return columns

    def answers(self, combined: Combined, cells: Sequence[Sequence[str]]) -> dict[str, np.ndarray]:
        """The columns that a user gets for rows with these text cells."""
        return self.columns(combined)

    def read_outputs(self, read: ColumnReader) -> np.ndarray:
        """Read one network's outputs back from the columns that `columns` produced."""
        return read(self.probability_columns)

    @abstractmethod
    def constant_prediction(self, labels: np.ndarray) -> Combined:
        """The best prediction that ignores the text, in the shape of `labels`."""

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

    @property
    def suggested_metric(self) -> str:
        """The metric that suits the training labels' balance."""
        return self.default_metric


def symmetric_kl(first: "Tensor", second: "Tensor") -> "Tensor":
    """The mean of KL(p, q) and KL(q, p), for logits shaped (examples, classes)."""
    p, q = first.log_softmax(dim=1), second.log_softmax(dim=1)
    return ((p.exp() - q.exp()) * (p - q)).sum(dim=1).mean() / 2


def soft_cross_entropy(scores: "Tensor", probabilities: "Tensor") -> "Tensor":
    return -(probabilities * scores.log_softmax(dim=1)).sum(dim=1).mean()


def describe_counts(names: Sequence[str], counts: Sequence[int], total: int, unit: str = "rows") -> str:
    """The commonest few names, each with its share of `total`, and how many more there are."""
    shown = np.sort(np.argsort(np.negative(counts), kind="stable")[:_CLASSES_SHOWN])
    text = ", ".join(f"{names[index]} ({counts[index] / total:.1%})" for index in shown)
    if more := len(names) - len(shown):
        text += f", and {more:,} more, the rarest with {min(counts):,} {unit}"
    return text
