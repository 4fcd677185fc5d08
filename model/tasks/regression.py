"""Regression: each row has a number."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from model.data.examples import Examples
from model.data.labels import as_number, decimal_mark, has_marks, plain_number
from model.data.reading import CHECKS_LABELS
from model.errors import InputError
from model.tasks.capabilities import Numeric

if TYPE_CHECKING:
    from torch import Tensor


class Regression(Numeric):
    """A regression task. Labels and outputs are in the user's units, and the network's scores are z-scores."""

    type: str = "regression"

    metric_names = ("pearson", "spearman", "rmse", "mae")
    config_keys = ("pooling", "regression_loss", "ranking_weight")

    def parse_labels(self, raw: Examples, file: Path, decimal: str | None = None) -> Examples:
        plain = {label: str(label) for label in set(raw.labels)}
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
        return raw.relabelled(values, file, lambda label: problem)

    def outputs(self, scores: "Tensor") -> "Tensor":
        """Convert z-scores to the user's units, clamped to the range of the training labels."""
        return (scores[:, 0].double() * self.deviation + self.mean).clamp(self.low, self.high)

    def cosine_line(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array([self.high - self.low]) / self.deviation, np.array([self.low - self.mean]) / self.deviation

    def imitation_loss(self, scores: "Tensor", teacher_outputs: "Tensor") -> "Tensor":
        """The mean squared error against the teacher's values, as z-scores."""
        return (scores[:, 0] - ((teacher_outputs - self.mean) / self.deviation).float()).square().mean()
