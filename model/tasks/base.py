"""What every task type provides, in a class for each kind of caller: labels, training, scoring and output."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from model.data.episodes import EpisodeShape
from model.data.examples import Examples, folded
from model.data.label_marks import likely_marks
from model.data.labels import loose_key
from model.data.reading import FIRST_READING, SPLIT_BY_CONTENT
from model.data.side_columns import SideColumns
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
_UNSEEN_SHOWN = 5

ColumnReader = Callable[[list[str]], np.ndarray]
"""From column names to their values, shaped (rows, columns)."""


class TaskFields(Settings):
    """What a model must remember about a task to predict in the user's own terms.

    Three words recur in this package. *Scores* are what a network's last layer gives. *Outputs* are those as class
    probabilities, or as values in the user's units. *Labels* are class indices or values, unless they are called
    *raw*, which means as a file writes them.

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
    side: SideColumns | None = Field(default=None, exclude_if=lambda value: value is None)

    metric_names: ClassVar[tuple[str, ...]]
    """The built-in metrics that can score the type. The first is its default."""

    @property
    def paired(self) -> bool:
        return len(self.text) > 1

    @property
    def metric_name(self) -> str:
        return self.metric or self.metric_names[0]

    @staticmethod
    def texts_of(cells: Sequence[str]) -> tuple[str, ...]:
        """The one or two texts that the encoder reads of a row's text cells."""
        return folded([cell.strip() for cell in cells])

    @property
    def side_names(self) -> list[str]:
        return [column.name for column in self.side.columns] if self.side else []

    def input_of(self, cells: Sequence[str]) -> tuple[str, ...]:
        """From a row's text cells and then its side cells to its *input*: `texts_of` the former, and the latter."""
        return (*self.texts_of(cells[: len(self.text)]), *(cell.strip() for cell in cells[len(self.text) :]))

    def texts_in(self, inputs: Sequence[tuple[str, ...]]) -> Sequence[tuple[str, ...]]:
        return [row[: self._text_count] for row in inputs] if self.side else inputs

    @property
    def _text_count(self) -> int:
        return 2 if self.paired else 1

    def offsets(self, inputs: Sequence[tuple[str, ...]], folds: np.ndarray | None = None) -> np.ndarray | None:
        """What the side columns add to each row's scores. Rows that the trees saw need their `side_folds`."""
        if self.side is None:
            return None
        return self.side.offsets([row[self._text_count :] for row in inputs], folds)

    def can_read(self, row: Sequence[str]) -> bool:
        """Whether a row with this input gets a prediction."""
        texts = row[: self._text_count]
        return any(texts) if self.allows_empty else all(texts)

    def text_columns(self, has_column: Callable[[str], object]) -> list[str]:
        """The columns to predict from, in a table that has these."""
        return self.text

    @property
    def tuning(self) -> dict[str, Any]:
        """The fields that were fitted on dev after training."""
        return {}

    def with_tuning(self, tuning: Mapping[str, Any]) -> Self:
        return self.model_validate(self.model_dump() | dict(tuning)) if tuning else self


class TaskLabels(TaskFields):
    """What loading a task's files needs: to parse its labels, split by them and describe them."""

    def with_classes(
        self, train: np.ndarray, dev: np.ndarray, file: Path, column: str, listed: list[str] | None = None
    ) -> Self:
        """A copy that knows its classes, if it has any, from the raw labels. `listed` is the user's order."""
        return self

    @abstractmethod
    def parse_labels(self, raw: Examples, file: Path, decimal: str | None = None) -> Examples:
        """The examples with their labels parsed. An invalid label raises an `InputError` that names its row."""

    def parse_test_labels(self, raw: Examples, file: Path, decimal: str | None) -> tuple[Examples, list[str]]:
        """As `parse_labels`, for rows that may have labels which training lacks. Also returns warnings about those."""
        return self.parse_labels(raw, file, decimal), []

    @abstractmethod
    def with_statistics(self, labels: np.ndarray, place: str) -> Self:
        """A copy with the training labels' statistics, such as class counts. `place` names the task in an error."""

    def has_answers(self, labels: np.ndarray) -> bool:
        """False for the labels of a test file that only stand in for withheld ones."""
        return True

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """One number to stand for each row's label in a split."""
        return labels

    def new_marks(self, raw: np.ndarray) -> list[str]:
        """The likely marks for "no label" among a file's labels, less those that training had as real labels."""
        known = set(map(loose_key, self.classes))
        marks = likely_marks(dict.fromkeys(self.classes, 1) | Counter(raw))
        return [mark for mark in marks if loose_key(mark) not in known]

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
        return self.metric_names[0]


class TaskTraining(TaskFields):
    """What a network and a trainer need: the last layer, and the losses."""

    config_keys: ClassVar[tuple[str, ...]] = ("pooling",)
    """The keys of `TaskConfig` that this type takes and others may not.

    They are among `pooling`, `regression_loss`, `class_loss`, `label_smoothing`, `class_balance`, `contrastive` and
    `ranking_weight`.
    """

    def facts(self) -> dict[str, Any]:
        """The properties of the task that decide which keys of `TaskConfig` apply to it."""
        return {
            "config_keys": self.config_keys,
            "paired": self.paired,
            "symmetric": self.symmetric,
            "ordered": self.ordered,
            "class_count": len(self.classes),
            "has_extra": bool(self.extra),
            "has_episodes": self.episodes is not None,
        }

    @abstractmethod
    def output_size(self, settings: Mapping[str, Any]) -> int:
        """The width of the last layer, given the task's settings. 0 leaves that layer out."""

    @abstractmethod
    def outputs(self, scores: "Tensor") -> "Tensor":
        """Convert scores shaped (examples, output size) to probabilities, or to values in the user's units."""

    def loss(self, scores: "Tensor", labels: "Tensor", settings: Mapping[str, Any]) -> "Tensor":
        """A batch's mean loss, for a type that takes neither `regression_loss` nor `class_loss`."""
        raise NotImplementedError(f"{type(self).__name__} needs a `loss`, or a choice of loss in `config_keys`.")

    @abstractmethod
    def disagreement(self, first: "Tensor", second: "Tensor") -> "Tensor":
        """The R-Drop penalty (Liang et al., 2021): how far the scores of two dropout passes over a batch differ."""

    @abstractmethod
    def imitation_loss(self, scores: "Tensor", teacher_outputs: "Tensor") -> "Tensor":
        """The loss of a student in distillation (Hinton et al., 2015)."""

    def loss_scale(self, labels: np.ndarray) -> float:
        """What a batch's mean loss is multiplied by, so that it is a mean over rows however the batch is split."""
        return 1.0

    def initial_bias(self, settings: Mapping[str, Any]) -> np.ndarray | None:
        """The last layer's biases, where some answers are so rare that a short run could not learn how rare."""
        return None

    def cosine_line(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The last layer's weights and biases that map a cosine of 0 to the lowest label and 1 to the highest."""
        return None

    @property
    def label_range(self) -> tuple[float, float]:
        """The lowest label and the highest."""
        return self.low, self.high

    def lengths_read(self, lengths: np.ndarray, max_length: int) -> np.ndarray:
        """How many tokens the encoder reads of examples of these lengths."""
        return np.minimum(lengths, max_length)

    def in_pieces(self, examples: Examples) -> Examples:
        """The training examples, with any that would overfill a batch cut into several."""
        return examples


class TaskScoring(TaskFields):
    """What metrics and ensembles need: decisions from outputs, and which of them count."""

    @abstractmethod
    def combine(self, member_outputs: Sequence[np.ndarray], method: str = "vote") -> Combined:
        """One prediction per row from the outputs of an ensemble's members."""

    @abstractmethod
    def squared_errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's, on a scale near 1. For probabilities, their mean is the Brier score."""

    def doubt(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For each row, how strongly the outputs speak against its label, from 0 up."""
        return self.squared_errors(outputs, labels)

    @abstractmethod
    def uncertainty(self, member_outputs: Sequence[np.ndarray]) -> np.ndarray:
        """For each row, how unsure the members are of its answer, from 0 up."""

    def support(self, combined: Combined, decision: Any) -> np.ndarray:
        """For each row, the probability of this one answer. A type with no probabilities gives its own values."""
        return combined.decisions

    def tuned(self, member_outputs: Sequence[np.ndarray], labels: np.ndarray) -> Self:
        """A copy whose `combine` decides as well as it can on these dev rows."""
        return self

    @abstractmethod
    def constant_prediction(self, labels: np.ndarray) -> Combined:
        """The best prediction that ignores the text, in the shape of `labels`."""

    @abstractmethod
    def is_constant(self, outputs: np.ndarray) -> bool:
        """Whether these outputs give every row the same answer, but for rounding."""

    def can_score(self, labels: np.ndarray) -> bool:
        """Whether rows with these labels can tell a good model from a bad one."""
        return len(np.unique(labels, axis=0)) > 1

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


class TaskOutput(TaskFields):
    """What users and stored files get: predictions as columns, in the user's own terms."""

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
    @abstractmethod
    def column_types(self) -> dict[str, str]:
        """The columns that a user gets, each as `string`, `double`, `boolean` or `any`."""

    def columns(self, combined: Combined) -> dict[str, np.ndarray]:
        """The columns that store predictions: `prediction`, then any probabilities."""
        return {"prediction": self.format_labels(combined.decisions)}

    @abstractmethod
    def read_outputs(self, read: ColumnReader) -> np.ndarray:
        """Read one network's outputs back from the columns that `columns` produced."""

    def answers(self, combined: Combined, cells: Sequence[Sequence[str]]) -> dict[str, Any]:
        """The columns that a user gets for rows with these text cells."""
        return self.columns(combined)

    def abstentions(self, combined: Combined) -> np.ndarray | None:
        """Which rows get no answer. None for a task that always answers."""
        return None

    def export_entry(self) -> dict[str, Any]:
        """What an ONNX export's runner must know to turn outputs into answers."""
        side = {"side": self.side.export_entry()} if self.side else {}
        return {"type": self.type, "text": self.text, "classes": self.classes, **side, **self.tuning}


class Task(TaskLabels, TaskTraining, TaskScoring, TaskOutput):
    """A task, in all four of its roles. A task type derives from it through a class of `capabilities.py`."""


def on_device(values: np.ndarray, like: "Tensor") -> "Tensor":
    from model.hardware.devices import to_device  # reading a search's record needs no PyTorch

    return to_device(values.astype(np.float32), like.device)


def symmetric_kl(first: "Tensor", second: "Tensor") -> "Tensor":
    """The mean of KL(p, q) and KL(q, p), for logits shaped (examples, classes)."""
    p = first.log_softmax(dim=1)
    q = second.log_softmax(dim=1)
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


def list_unseen(labels: Sequence[str]) -> str:
    """The first few of a test file's labels that training lacks, for a warning."""
    shown = [repr(label[:40]) for label in labels[:_UNSEEN_SHOWN]]
    if len(labels) > _UNSEEN_SHOWN:
        shown.append("...")
    return ", ".join(shown)
