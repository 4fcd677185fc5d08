"""Regression: each row has a number."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from model.data.examples import Examples
from model.data.labels import as_number, decimal_mark, has_marks, plain_number
from model.data.reading import CHECKS_LABELS
from model.errors import InputError
from model.tasks.base import ROUNDING, ColumnReader, Task
from model.tasks.predictions import Combined

if TYPE_CHECKING:
    from torch import Tensor

_HALF_ROUNDING, _FEW_VALUES = 2**-6, 4


class Regression(Task):
    """A regression task. Labels and outputs are in the user's units, and the network's scores are z-scores."""

    type: str = "regression"

    default_metric = "pearson"
    loss_key, default_loss = "regression_loss", "mse"
    labels_are_names = scores_constant_outputs = False
    prediction_type = "double"

    def parse_labels(self, spelled: Examples, file: Path, decimal: str | None = None) -> Examples:
        plain = {label: str(label) for label in set(spelled.labels)}
        if self.reading >= CHECKS_LABELS:
            if len({"%" in label for label in plain.values() if any(map(str.isdecimal, label))}) > 1:
                raise InputError(f"{file}: only some labels have a percent sign. Write them all on one scale.")
            plain = {label: plain_number(written) for label, written in plain.items()}
        if decimal := decimal or decimal_mark(set(plain.values())):
            values = {label: as_number(number, decimal) for label, number in plain.items()}
            problem = (
                f"is not a number such as 3{decimal}5. Correct it, list it in `skip_labels`, "
                "or make the task a classification."
            )
        else:  # this ends in the error below, at the first row that leaves doubt
            values = {label: 0.0 for label, number in plain.items() if not has_marks(number)}
            problem = 'may have decimals or thousands. Set `decimal` to "," or ".".'
        return spelled.relabelled(values, file, lambda label: problem)

    def with_statistics(self, labels: np.ndarray, place: str) -> Self:
        if not np.ptp(labels):
            raise InputError(f"{place}: every training label is {labels[0]:g}, so there is nothing to learn.")
        scale = {"mean": labels.mean(), "deviation": labels.std(), "low": labels.min(), "high": labels.max()}
        return self.model_copy(update={key: float(value) for key, value in scale.items()})

    def format_labels(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def show_label(self, label: Any, texts: Sequence[str]) -> str:
        return f"{label:.6g}"

    def output_size(self, settings: Mapping[str, Any]) -> int:
        return 1

    def outputs(self, scores: "Tensor") -> "Tensor":
        """Convert z-scores to the user's units, clamped to the range of the training labels."""
        return (scores[:, 0].double() * self.deviation + self.mean).clamp(self.low, self.high)

    def cosine_line(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array([self.high - self.low]) / self.deviation, np.array([self.low - self.mean]) / self.deviation

    def disagreement(self, first: "Tensor", second: "Tensor") -> "Tensor":
        """The mean squared difference between the two passes' scores."""
        return (first - second).square().mean()

    def imitation_loss(self, scores: "Tensor", teacher_outputs: "Tensor") -> "Tensor":
        """The mean squared error against the teacher's values, as z-scores."""
        return (scores[:, 0] - ((teacher_outputs - self.mean) / self.deviation).float()).square().mean()

    def combine(self, member_outputs: Sequence[np.ndarray], method: str = "vote") -> Combined:
        """The members' mean, whatever the `method`."""
        return Combined(np.stack(member_outputs).mean(axis=0), None)

    def read_outputs(self, read: ColumnReader) -> np.ndarray:
        return read(["prediction"])[:, 0]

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

    def describe_labels(self, most_names: int = 0) -> str:
        return f"{self.low:g} to {self.high:g}"

    def describe_balance(self) -> str:
        return f"mean {self.mean:.4g}, deviation {self.deviation:.4g}"
