"""Multi-label classification: each row has any number of a fixed set of labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field, model_validator

from model.data.examples import Examples, list_rows
from model.data.label_lists import SEPARATORS, label_set, separators_in
from model.data.labels import loose_key
from model.data.ragged import ragged
from model.data.reading import CHECKS_LABELS
from model.errors import InputError
from model.tasks.base import ROUNDING, Task, describe_counts
from model.tasks.calibration import fit_platt, platt_scaled
from model.tasks.predictions import Combined
from model.tasks.thresholds import tuned_thresholds

if TYPE_CHECKING:
    from torch import Tensor

MAX_LABELS = 1_000
BETWEEN_LABELS = ";"


class MultiLabel(Task):
    """A multi-label task. Labels are booleans and outputs are probabilities, both shaped (rows, classes)."""

    type: str = "multilabel"
    separator: str | None = None
    """What stands between the labels in a cell of its files."""
    row_count: int = 0
    """The number of training rows."""
    thresholds: list[float] = Field(default_factory=list)
    """The uncalibrated probability from which each label is given. Until they are tuned, it is a half."""
    shift: float = Field(default=0.0, exclude_if=lambda value: not value)
    """With `temperature`, it calibrates the probabilities. It is added to their log-odds."""

    default_metric, prediction_type = "macro_f1", "string"
    loss_key, default_loss = None, "binary_cross_entropy"
    labels_are_names = False
    scores_constant_outputs = dev_may_add_classes = True
    tuned_fields, confidence_fields = ("thresholds",), ("temperature", "shift")

    @model_validator(mode="after")
    def _check_thresholds(self) -> Self:
        if len(self.thresholds) not in (0, len(self.classes)):
            raise ValueError(f"{self.name} needs a threshold for each of its {len(self.classes)} labels")
        return self

    def with_label_set(self, spelled: np.ndarray, file: Path, column: str, listed: list[str] | None = None) -> Self:
        cells = Counter(spelled)
        found = [self.separator] if self.separator else separators_in(cells, any_sign=self.reading >= CHECKS_LABELS)
        separator, *others = found or SEPARATORS[:1]
        if others:
            raise InputError(
                f"{file}: the labels in {column!r} have both {separator!r} and {others[0]!r}. Say which stands "
                "between labels with `label_separator`."
            )
        spellings: Counter[str] = Counter()
        for cell, count in cells.items():
            spellings.update(dict.fromkeys(label_set(cell, separator), count))
        usual = {loose_key(label): label for label, _ in reversed(spellings.most_common())}
        if not 1 <= len(usual) <= MAX_LABELS:
            raise InputError(
                f"{file}: the column {column!r} has {len(usual):,} different labels, and a multi-label task takes 1 to "
                f"{MAX_LABELS:,}. Check `label`, and that `label_separator` is what stands between them."
            )
        classes = sorted(usual.values(), key=lambda label: (len(label) * label.isdecimal(), label.lower()))
        return self.model_copy(update={"classes": classes, "separator": separator})

    def parse_labels(self, spelled: Examples, file: Path, decimal: str | None = None) -> Examples:
        examples, unseen = self._parsed(spelled)
        for label, rows in unseen.items():
            raise InputError(f"{file}, row {rows[0]}: the label {label[:80]!r} does not occur in the training file.")
        return examples

    def parse_test_labels(self, spelled: Examples, file: Path, decimal: str | None) -> tuple[Examples, list[str]]:
        examples, unseen = self._parsed(spelled)
        if not (unseen and examples.labels.any()):
            return self.parse_labels(spelled, file), []
        shown = ", ".join(repr(label[:40]) for label in list(unseen)[:5]) + ", ..." * (len(unseen) > 5)
        rows = list_rows(sorted({row for rows in unseen.values() for row in rows}))
        return examples, [f"{file} has labels that training lacks ({shown}) in {rows}. The test score leaves them out."]

    def _parsed(self, spelled: Examples) -> tuple[Examples, dict[str, list[int]]]:
        """The examples, and the rows of each label that is not one of `classes`."""
        places = {loose_key(label): index for index, label in enumerate(self.classes)}
        separator = self.separator or BETWEEN_LABELS
        found = {
            cell: {label: places.get(loose_key(label)) for label in label_set(cell, separator)}
            for cell in set(spelled.labels)
        }
        labels = np.zeros((len(spelled), len(self.classes)), dtype=bool)
        unseen: dict[str, list[int]] = {}
        for row, cell in enumerate(spelled.labels):
            for label, place in found[cell].items():
                if place is None:
                    unseen.setdefault(label, []).append(spelled.rows[row])
                else:
                    labels[row, place] = True
        return replace(spelled, labels=labels), unseen

    def with_statistics(self, labels: np.ndarray, place: str) -> Self:
        if not self.can_score(labels):
            raise InputError(f"{place}: every training row has the same labels, so there is nothing to learn.")
        return self.model_copy(update={"class_counts": labels.sum(axis=0).tolist(), "row_count": len(labels)})

    def format_labels(self, labels: np.ndarray) -> np.ndarray:
        names = np.array(self.classes, dtype=object)
        return ragged(BETWEEN_LABELS.join(names[row]) for row in labels)

    def in_users_type(self, labels: np.ndarray) -> np.ndarray:
        """A matrix of 0 and 1, as scikit-learn's metrics take it."""
        return labels.astype(int)

    def show_label(self, label: Any, texts: Sequence[str]) -> str:
        return ", ".join(self.classes[index] for index in np.flatnonzero(label)) or "none"

    def can_score(self, labels: np.ndarray) -> bool:
        return bool((labels != labels[:1]).any())

    def has_answers(self, labels: np.ndarray) -> bool:
        return bool(labels.any())

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Each row's rarest label, or -1."""
        rarest_first = np.argsort(labels.sum(axis=0), kind="stable")
        return np.where(labels.any(axis=1), rarest_first[labels[:, rarest_first].argmax(axis=1)], -1)

    def tallies(self, decisions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.stack([decisions & labels, decisions, labels])

    @property
    def odds(self) -> np.ndarray:
        """For each label, the training rows that have it over those that don't, smoothed."""
        counts = np.array(self.class_counts)
        return (counts + 1) / (self.row_count - counts + 1)

    def output_size(self, settings: Mapping[str, Any]) -> int:
        return len(self.classes)

    def outputs(self, scores: "Tensor") -> "Tensor":
        return scores.sigmoid()

    def initial_bias(self, settings: Mapping[str, Any]) -> np.ndarray:
        """The log-odds that minimise the loss without reading the text (Lin et al., 2017)."""
        return np.log(self.odds) * (1 - settings["class_balance"])

    def disagreement(self, first: "Tensor", second: "Tensor") -> "Tensor":
        """The symmetric KL divergence, summed over the labels."""
        return ((first.sigmoid() - second.sigmoid()) * (first - second)).sum(dim=1).mean() / 2

    def imitation_loss(self, scores: "Tensor", teacher_outputs: "Tensor") -> "Tensor":
        """Binary cross-entropy against the teacher's probabilities, summed over the labels."""
        return (scores.logaddexp(scores.new_zeros(())) - teacher_outputs * scores).sum(dim=1).mean()

    def combine(self, member_outputs: Sequence[np.ndarray], method: str = "vote") -> Combined:
        """The labels whose mean probability reaches their threshold, whatever the `method`."""
        means = np.mean(member_outputs, axis=0)
        return Combined(means >= np.array(self.thresholds or 0.5), platt_scaled(means, self.temperature, self.shift))

    def fit_calibration(self, member_outputs: Sequence[np.ndarray], labels: np.ndarray, method: str) -> Self:
        temperature, shift = fit_platt(np.mean(member_outputs, axis=0), labels)
        return self.with_tuning({"temperature": temperature, "shift": shift})

    def confidence(self, combined: Combined, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every label of every row counts, whether or not it was given."""
        assert combined.probabilities is not None
        return combined.probabilities.ravel(), labels.ravel()

    def tuned(self, member_outputs: Sequence[np.ndarray], labels: np.ndarray) -> Self:
        thresholds = tuned_thresholds(np.mean(member_outputs, axis=0), labels, self.shares_threshold)
        return self.model_copy(update={"thresholds": thresholds})

    @property
    def shares_threshold(self) -> bool:
        """Only macro F1 gains from a threshold for each label (Lipton, Elkan and Naryanaswamy, 2014)."""
        return self.metric_name != "macro_f1"

    def constant_prediction(self, labels: np.ndarray) -> Combined:
        """Give every row the commonest labels: as many as make the best F1 on the training rows."""
        shares = np.array(self.class_counts) / self.row_count
        falling = np.sort(shares)[::-1]
        micro_f1 = 2 * falling.cumsum() / (np.arange(1, len(shares) + 1) + shares.sum())
        given = shares >= (falling[micro_f1.argmax()] if self.shares_threshold else 0)
        return Combined(*(np.broadcast_to(each, labels.shape) for each in (given, shares)))

    def is_constant(self, outputs: np.ndarray) -> bool:
        return bool((np.ptp(outputs, axis=0) <= ROUNDING * outputs.max(axis=0)).all())

    def describe_labels(self, most_names: int = 0) -> str:
        count = len(self.classes)
        return "any of " + (", ".join(self.classes) if count <= most_names else f"{count:,} labels")

    def describe_balance(self) -> str:
        per_row = sum(self.class_counts) / self.row_count
        return f"{per_row:.2g} a row; {describe_counts(self.classes, self.class_counts, self.row_count)}"
