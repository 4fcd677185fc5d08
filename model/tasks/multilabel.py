"""Multi-label classification: each row has any number of a fixed set of labels."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from model.data.examples import Examples, list_rows
from model.data.label_lists import SEPARATORS, label_set, separators_in
from model.data.labels import loose_key
from model.data.reading import CHECKS_LABELS
from model.errors import InputError
from model.tasks.base import ROUNDING, describe_counts, list_unseen, on_device
from model.tasks.capabilities import BETWEEN_LABELS, LabelSet
from model.tasks.predictions import Combined

if TYPE_CHECKING:
    from torch import Tensor

MAX_LABELS = 1_000


class MultiLabel(LabelSet):
    """A multi-label task. Labels are booleans and outputs are probabilities, both shaped (rows, classes)."""

    type: str = "multilabel"
    separator: str | None = None
    """What stands between the labels in a cell of its files."""
    row_count: int = 0
    """The number of training rows."""

    metric_names = ("macro_f1", "micro_f1")
    config_keys = ("pooling", "class_balance")

    def with_classes(
        self, train: np.ndarray, dev: np.ndarray, file: Path, column: str, listed: list[str] | None = None
    ) -> Self:
        cells = Counter(np.concatenate([train, dev]))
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
        classes = sorted(usual.values(), key=lambda label: (len(label) if label.isdecimal() else 0, label.lower()))
        return self.model_copy(update={"classes": classes, "separator": separator})

    def parse_labels(self, raw: Examples, file: Path, decimal: str | None = None) -> Examples:
        examples, unseen = self._parsed(raw)
        if unseen:
            label, rows = next(iter(unseen.items()))
            raise InputError(f"{file}, row {rows[0]}: the label {label[:80]!r} does not occur in the training file.")
        return examples

    def parse_test_labels(self, raw: Examples, file: Path, decimal: str | None) -> tuple[Examples, list[str]]:
        examples, unseen = self._parsed(raw)
        if not (unseen and examples.labels.any()):
            return self.parse_labels(raw, file), []
        shown = list_unseen(list(unseen))
        rows = list_rows(sorted({row for rows in unseen.values() for row in rows}))
        return examples, [f"{file} has labels that training lacks ({shown}) in {rows}. The test score leaves them out."]

    def _parsed(self, raw: Examples) -> tuple[Examples, dict[str, list[int]]]:
        """The examples, and the rows of each label that is not one of `classes`."""
        places = {loose_key(label): index for index, label in enumerate(self.classes)}
        separator = self.separator or BETWEEN_LABELS
        found = {
            cell: {label: places.get(loose_key(label)) for label in label_set(cell, separator)}
            for cell in set(raw.labels)
        }
        labels = np.zeros((len(raw), len(self.classes)), dtype=bool)
        unseen: dict[str, list[int]] = {}
        for row, cell in enumerate(raw.labels):
            for label, place in found[cell].items():
                if place is None:
                    unseen.setdefault(label, []).append(raw.rows[row])
                else:
                    labels[row, place] = True
        return replace(raw, labels=labels), unseen

    def with_statistics(self, labels: np.ndarray, place: str) -> Self:
        if not self.can_score(labels):
            raise InputError(f"{place}: every training row has the same labels, so there is nothing to learn.")
        return self.model_copy(update={"class_counts": labels.sum(axis=0).tolist(), "row_count": len(labels)})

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

    def loss(self, scores: "Tensor", labels: "Tensor", settings: Mapping[str, Any]) -> "Tensor":
        """Binary cross-entropy, summed over the labels. `class_balance` weights the rows that have a label."""
        from torch.nn.functional import binary_cross_entropy_with_logits

        weights = on_device(self.odds ** -settings["class_balance"], labels)
        return binary_cross_entropy_with_logits(scores, labels.float(), pos_weight=weights) * len(self.classes)

    def disagreement(self, first: "Tensor", second: "Tensor") -> "Tensor":
        """The symmetric KL divergence, summed over the labels."""
        return ((first.sigmoid() - second.sigmoid()) * (first - second)).sum(dim=1).mean() / 2

    def imitation_loss(self, scores: "Tensor", teacher_outputs: "Tensor") -> "Tensor":
        """Binary cross-entropy against the teacher's probabilities, summed over the labels."""
        return (scores.logaddexp(scores.new_zeros(())) - teacher_outputs * scores).sum(dim=1).mean()

    def constant_prediction(self, labels: np.ndarray) -> Combined:
        """Give every row the commonest labels: as many as make the best F1 on the training rows."""
        shares = np.array(self.class_counts) / self.row_count
        falling = np.sort(shares)[::-1]
        micro_f1 = 2 * falling.cumsum() / (np.arange(1, len(shares) + 1) + shares.sum())
        given = shares >= (falling[micro_f1.argmax()] if self.shares_threshold else 0)
        return Combined(np.broadcast_to(given, labels.shape), np.broadcast_to(shares, labels.shape))

    def is_constant(self, outputs: np.ndarray) -> bool:
        return bool((np.ptp(outputs, axis=0) <= ROUNDING * outputs.max(axis=0)).all())

    def describe_labels(self, most_names: int = 0) -> str:
        count = len(self.classes)
        return "any of " + (", ".join(self.classes) if count <= most_names else f"{count:,} labels")

    def describe_balance(self) -> str:
        per_row = sum(self.class_counts) / self.row_count
        return f"{per_row:.2g} a row; {describe_counts(self.classes, self.class_counts, self.row_count)}"
