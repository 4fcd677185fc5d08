"""The shapes that a row's label can have: a number, one class, a set of classes, or a tag for each word.

A task type takes on one. It gets the methods that follow from the shape, and with them the file reader, baselines,
report and exports that suit it. Code elsewhere may ask for a capability, and never for a task type.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field, model_validator

from model.data.labels import as_numbers
from model.data.ragged import cut, flat, ragged, sizes
from model.data.words import WORD, Words
from model.errors import InputError
from model.tasks.base import ROUNDING, UNSEEN_NAME, ColumnReader, Task
from model.tasks.calibration import Calibratable, fit_platt, fit_temperature, platt_scaled, tempered, tuned_thresholds
from model.tasks.predictions import METHODS, Combined, row_blocks

if TYPE_CHECKING:
    from torch import Tensor

UNSEEN_CLASS = -1
"""The index of a test label that training lacks."""
BETWEEN_LABELS = ";"
_HALF_ROUNDING = 2**-6
_FEW_VALUES = 4


class Numeric(Task):
    """A row's label and its output are each a number in the user's units."""

    def with_statistics(self, labels: np.ndarray, place: str) -> Self:
        if not np.ptp(labels):
            raise InputError(f"{place}: every training label is {labels[0]:g}, so there is nothing to learn.")
        scale = {"mean": labels.mean(), "deviation": labels.std(), "low": labels.min(), "high": labels.max()}
        return self.model_copy(update={key: float(value) for key, value in scale.items()})

    def describe_labels(self, most_names: int = 0) -> str:
        return f"{self.low:g} to {self.high:g}"

    def describe_balance(self) -> str:
        return f"mean {self.mean:.4g}, deviation {self.deviation:.4g}"

    def new_marks(self, raw: np.ndarray) -> list[str]:
        numbers = as_numbers(set(raw))
        return [mark for mark in super().new_marks(raw) if not self.low <= numbers.get(mark, np.nan) <= self.high]

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"ordered": True}

    def output_size(self, settings: Mapping[str, Any]) -> int:
        return 1

    def disagreement(self, first: "Tensor", second: "Tensor") -> "Tensor":
        """The mean squared difference between the two passes' scores."""
        return (first - second).square().mean()

    def combine(self, member_outputs: Sequence[np.ndarray], method: str = "vote") -> Combined:
        """The members' mean, whatever the `method`."""
        return Combined(np.stack(member_outputs).mean(axis=0), None)

    def squared_errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.square((outputs - labels) / self.deviation)

    def uncertainty(self, member_outputs: Sequence[np.ndarray]) -> np.ndarray:
        """How far the members disagree, which one alone never does."""
        return np.std(member_outputs, axis=0) / self.deviation

    def constant_prediction(self, labels: np.ndarray) -> Combined:
        """Predict the training labels' mean for every row."""
        return Combined(np.full(len(labels), self.mean), None)

    def is_constant(self, outputs: np.ndarray) -> bool:
        """Whether the outputs differ only by rounding, which can correlate with the labels and pass for a score."""
        spread = np.ptp(outputs)
        if spread <= ROUNDING * self.deviation + 2 * np.spacing(np.abs(outputs).max()):
            return True
        # Half precision rounds coarsely, before the labels' mean is added, and leaves a few neighbouring values.
        is_coarse = len(np.unique(outputs)) <= min(_FEW_VALUES, len(outputs) / 2)
        return bool(is_coarse and spread <= _HALF_ROUNDING * np.abs(outputs - self.mean).max())

    def format_labels(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def show_label(self, label: Any, texts: Sequence[str]) -> str:
        return f"{label:.6g}"

    @property
    def column_types(self) -> dict[str, str]:
        return {"prediction": "double"}

    def read_outputs(self, read: ColumnReader) -> np.ndarray:
        return read(["prediction"])[:, 0]


class ClassProbabilities(Calibratable):
    """What `SingleLabel` and `LabelSet` share: outputs are probabilities shaped (rows, classes)."""

    @property
    def probability_columns(self) -> list[str]:
        return [f"probability_{label}" for label in self.classes]

    @property
    def column_types(self) -> dict[str, str]:
        return {"prediction": "string"} | dict.fromkeys(self.probability_columns, "double")

    def columns(self, combined: Combined) -> dict[str, np.ndarray]:
        assert combined.probabilities is not None
        return super().columns(combined) | dict(zip(self.probability_columns, combined.probabilities.T, strict=True))

    def read_outputs(self, read: ColumnReader) -> np.ndarray:
        return read(self.probability_columns)

    def in_label_order(self, probabilities: np.ndarray) -> np.ndarray:
        """The probabilities as scikit-learn's metrics take them."""
        return probabilities


class SingleLabel(ClassProbabilities):
    """A row's label is an index into `classes`. A file names the class, in any letter case or spacing."""

    least_confidence: float | None = Field(default=None, ge=0, le=1, exclude_if=lambda value: value is None)
    """A row whose class has a lower probability gets no answer, unless there is an `out_of_scope` class."""
    out_of_scope: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """The class of a row whose own class leads this one's probability by less than `least_confidence`."""

    @model_validator(mode="after")
    def _check_out_of_scope(self) -> Self:
        if self.out_of_scope not in (None, *self.classes):
            raise ValueError(f"{self.name} has no class {self.out_of_scope!r}")
        return self

    def combine(self, member_outputs: Sequence[np.ndarray], method: str = "vote") -> Combined:
        """Combine the probabilities by `method`, and give each row its likeliest class."""
        rows, classes = member_outputs[0].shape
        decisions = np.empty(rows, np.intp)
        probabilities = np.empty((rows, classes), np.result_type(np.float32, *member_outputs))
        for block in row_blocks(rows, max(classes, 1)):
            stacked = np.stack([outputs[block] for outputs in member_outputs])  # (members, rows, classes)
            deciding = METHODS[method](stacked)
            decisions[block] = deciding.argmax(axis=1)
            probabilities[block] = tempered(deciding, self.temperature)
        if self.out_of_scope is not None:
            index = self.classes.index(self.out_of_scope)
            decisions[Combined(decisions, probabilities).lead_over(index) < (self.least_confidence or 0)] = index
        return Combined(decisions, probabilities)

    def squared_errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return _brier_scores(outputs, labels)

    def doubt(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The probability of any other class."""
        return 1 - outputs[np.arange(len(labels)), labels].astype(float)

    def uncertainty(self, member_outputs: Sequence[np.ndarray]) -> np.ndarray:
        return _closeness(np.mean(member_outputs, axis=0))

    def support(self, combined: Combined, decision: Any) -> np.ndarray:
        assert combined.probabilities is not None
        return combined.probabilities[:, decision]

    def fit_calibration(self, member_outputs: Sequence[np.ndarray], labels: np.ndarray, method: str) -> Self:
        deciding = METHODS[method](np.stack(member_outputs))
        return self.with_tuning({"temperature": fit_temperature(deciding, labels)})

    def confidence(self, combined: Combined, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row that is sent out of scope keeps the probabilities that it had, so its likeliest class is judged."""
        if self.out_of_scope is not None and combined.probabilities is not None:
            combined = Combined(combined.probabilities.argmax(axis=1), combined.probabilities)
        return combined.decided_probabilities, combined.decisions == labels

    @property
    def tuning(self) -> dict[str, Any]:
        return super().tuning | self.model_dump(include={"least_confidence", "out_of_scope"})

    @property
    def _abstains(self) -> bool:
        return self.least_confidence is not None and self.out_of_scope is None

    def abstentions(self, combined: Combined) -> np.ndarray | None:
        return combined.decided_probabilities < (self.least_confidence or 0) if self._abstains else None

    def format_labels(self, labels: np.ndarray) -> np.ndarray:
        return np.array(self.classes, dtype=object)[labels]

    def show_label(self, label: Any, texts: Sequence[str]) -> str:
        return UNSEEN_NAME if label == UNSEEN_CLASS else self.classes[int(label)]

    @property
    def column_types(self) -> dict[str, str]:
        return super().column_types | ({"abstained": "boolean"} if self._abstains else {})

    def in_label_order(self, probabilities: np.ndarray) -> np.ndarray:
        """Sorted by label. Two classes give a vector, for the later label."""
        order = np.argsort(self.in_users_type(np.arange(len(self.classes))))
        return probabilities[:, order[1] if len(order) == 2 else order]

    def export_entry(self) -> dict[str, Any]:
        return super().export_entry() | {"labels": self.in_users_type(np.arange(len(self.classes))).tolist()}


class LabelSet(ClassProbabilities):
    """A row's label is a boolean for each class. A class is given where its probability reaches a threshold."""

    thresholds: list[float] = Field(default_factory=list)
    """The uncalibrated probability from which each label is given. Until they are tuned, it is a half."""
    shift: float = Field(default=0.0, exclude_if=lambda value: not value)
    """With `temperature`, it calibrates the probabilities. It is added to their log-odds."""

    @model_validator(mode="after")
    def _check_thresholds(self) -> Self:
        if len(self.thresholds) not in (0, len(self.classes)):
            raise ValueError(f"{self.name} needs a threshold for each of its {len(self.classes)} labels")
        return self

    def has_answers(self, labels: np.ndarray) -> bool:
        return bool(labels.any())

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Each row's rarest label, or -1."""
        rarest_first = np.argsort(labels.sum(axis=0), kind="stable")
        return np.where(labels.any(axis=1), rarest_first[labels[:, rarest_first].argmax(axis=1)], -1)

    def can_score(self, labels: np.ndarray) -> bool:
        return bool((labels != labels[:1]).any())

    def tallies(self, decisions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.stack([decisions & labels, decisions, labels])

    def combine(self, member_outputs: Sequence[np.ndarray], method: str = "vote") -> Combined:
        """The labels whose mean probability reaches their threshold, whatever the `method`."""
        means = np.mean(member_outputs, axis=0)
        return Combined(means >= np.array(self.thresholds or 0.5), platt_scaled(means, self.temperature, self.shift))

    def squared_errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.square(outputs - labels).sum(axis=1)

    def uncertainty(self, member_outputs: Sequence[np.ndarray]) -> np.ndarray:
        """The squared error to expect."""
        means = np.mean(member_outputs, axis=0)
        return (means * (1 - means)).sum(axis=1)

    def support(self, combined: Combined, decision: Any) -> np.ndarray:
        """The mean probability of the labels that were given. If none was, that of having no label."""
        assert combined.probabilities is not None
        if decision.any():
            return combined.probabilities[:, decision].mean(axis=1)
        return (1 - combined.probabilities).prod(axis=1)

    def tuned(self, member_outputs: Sequence[np.ndarray], labels: np.ndarray) -> Self:
        thresholds = tuned_thresholds(np.mean(member_outputs, axis=0), labels, self.shares_threshold)
        return self.model_copy(update={"thresholds": thresholds})

    @property
    def shares_threshold(self) -> bool:
        """Only macro F1 gains from a threshold for each label (Lipton, Elkan and Naryanaswamy, 2014)."""
        return self.metric_name != "macro_f1"

    def fit_calibration(self, member_outputs: Sequence[np.ndarray], labels: np.ndarray, method: str) -> Self:
        temperature, shift = fit_platt(np.mean(member_outputs, axis=0), labels)
        return self.with_tuning({"temperature": temperature, "shift": shift})

    def confidence(self, combined: Combined, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every label of every row counts, whether or not it was given."""
        assert combined.probabilities is not None
        return combined.probabilities.ravel(), labels.ravel()

    @property
    def tuning(self) -> dict[str, Any]:
        return super().tuning | self.model_dump(include={"thresholds", "shift"})

    def format_labels(self, labels: np.ndarray) -> np.ndarray:
        names = np.array(self.classes, dtype=object)
        return ragged(BETWEEN_LABELS.join(names[row]) for row in labels)

    def in_users_type(self, labels: np.ndarray) -> np.ndarray:
        """A matrix of 0 and 1, as scikit-learn's metrics take it."""
        return labels.astype(int)

    def show_label(self, label: Any, texts: Sequence[str]) -> str:
        return ", ".join(self.classes[index] for index in np.flatnonzero(label)) or "none"


class WordLevel(Task):
    """A row is a text or a list of tokens, and is read whole. Its label and its output have an entry for each word."""

    @property
    @abstractmethod
    def tags(self) -> list[str]:
        """The name of each of a word's scores."""

    @staticmethod
    def texts_of(cells: Sequence[str]) -> tuple[str, ...]:
        return (Words.of(cells[0]).spaced,)

    @property
    def text_aliases(self) -> list[str]:
        """The names that its one text column may have. A model that learned from tokens also reads raw text."""
        return [*self.text, "tokens", "text"]

    def text_columns(self, has_column: Callable[[str], object]) -> list[str]:
        return [next(filter(has_column, self.text_aliases), self.text[0])]

    def new_marks(self, raw: np.ndarray) -> list[str]:
        return []

    def squared_errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.array([row.sum() for row in cut(_brier_scores(flat(outputs), flat(labels)), sizes(labels))])

    def doubt(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For the row's worst word, the probability of any other tag."""
        return np.array(
            [1 - given[np.arange(len(tags)), tags].min() for given, tags in zip(outputs, labels, strict=True)]
        )

    def uncertainty(self, member_outputs: Sequence[np.ndarray]) -> np.ndarray:
        """That of the row's least sure word."""
        return np.array([_closeness(np.mean(words, axis=0)).max() for words in zip(*member_outputs, strict=True)])

    def lengths_read(self, lengths: np.ndarray, max_length: int) -> np.ndarray:
        return lengths

    def export_entry(self) -> dict[str, Any]:
        return super().export_entry() | {"word": WORD}


def _closeness(probabilities: np.ndarray) -> np.ndarray:
    """1 less the margin between each row's two likeliest classes (Scheffer, Decomain and Wrobel, 2001).

    >>> _closeness(np.array([[0.5, 0.25, 0.25]])).tolist()
    [0.75]
    """
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return 1 - first + second


def _brier_scores(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """
    >>> _brier_scores(np.array([[0.75, 0.25], [1.0, 0.0]]), np.array([0, 1])).tolist()
    [0.125, 2.0]
    """
    return np.square(probabilities).sum(axis=1) - 2 * probabilities[np.arange(len(classes)), classes] + 1
