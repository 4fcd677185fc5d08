"""Classification, where each row has one class: of a fixed set, or of those in a few-shot episode."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from model.data.episodes import EpisodeShape, fixed_episodes
from model.data.examples import Examples, list_rows
from model.data.labels import TRUTHS, as_number, class_key, loose_key, plain_number
from model.data.reading import CHECKS_LABELS
from model.errors import InputError, suggest
from model.tasks.base import ROUNDING, describe_counts, list_unseen, soft_cross_entropy, symmetric_kl
from model.tasks.capabilities import UNSEEN_CLASS, SingleLabel
from model.tasks.predictions import Combined

if TYPE_CHECKING:
    from torch import Tensor

MAX_CLASSES = 10_000
_COSINE_LOGIT = 5.0
_LOPSIDED = 0.95
_DOMINANT = 0.7
_RARE = 0.1
_MANY_RARE = 1 / 3


class Classification(SingleLabel):
    """A classification task. Labels are indices into `classes`, and outputs are probabilities (rows, classes)."""

    type: str = "classification"

    metric_names = ("accuracy", "f1", "macro_f1", "matthews", "auroc")
    config_keys: ClassVar[tuple[str, ...]] = (
        "pooling",
        "class_loss",
        "label_smoothing",
        "class_balance",
        "contrastive",
        "ranking_weight",
    )

    @classmethod
    def from_examples(cls, raw: Examples, file: Path, column: str) -> tuple[Self, Examples]:
        """A task with the classes that occur in these examples, and the examples parsed by it."""
        task = cls(name=column, text=["text"]).with_classes(raw.labels, raw.labels[:0], file, column)
        return task, task.parse_labels(raw, file)

    def with_classes(
        self, train: np.ndarray, dev: np.ndarray, file: Path, column: str, listed: list[str] | None = None
    ) -> Self:
        spellings: dict[str, str] = {}
        for label in dict.fromkeys(train):
            spellings.setdefault(class_key(label), label)
        if not 2 <= len(spellings) <= MAX_CLASSES:
            raise InputError(
                f"{file}: the column {column!r} has {len(spellings):,} different labels, and a classification task "
                f"takes 2 to {MAX_CLASSES:,}. Check `label` and `type`."
            )
        self._check_label_type(spellings, file)
        if listed:
            if sorted(map(class_key, listed)) != sorted(spellings):
                found = ", ".join(sorted(spellings.values())[:20])
                raise InputError(f"{file}: `classes` of {self.name} must list each of the file's labels once: {found}.")
            classes = [spellings[class_key(label)] for label in listed]
            return self.model_copy(update={"classes": classes, "ordered": True})
        plain = plain_number if self.reading >= CHECKS_LABELS else str
        numbers = {label: as_number(plain(label).replace(",", ".")) for label in spellings.values()}
        numeric = all(map(math.isfinite, numbers.values()))
        classes = sorted(numbers, key=lambda label: (numbers[label] if numeric else 0, label.lower(), label))
        ordered = numeric or (len(classes) == 2 and {label.lower() for label in classes} in TRUTHS)
        return self.model_copy(update={"classes": classes, "ordered": ordered})

    def _check_label_type(self, labels: Iterable[str], file: Path) -> None:
        for label in labels:
            try:
                self._typed(label)
            except (KeyError, ValueError):
                raise InputError(
                    f"{file}: {self.name} has `label_type: {self.label_type}`, and the label {label[:80]!r} is not one."
                ) from None

    def _typed(self, label: str) -> str | int:
        if self.label_type == "boolean":
            return {"false": False, "true": True}[class_key(label)]
        return int(class_key(label)) if self.label_type == "integer" else label

    def parse_labels(self, raw: Examples, file: Path, decimal: str | None = None) -> Examples:
        def problem(label: str) -> str:
            return f"does not occur in the training file. {suggest(label, self.classes[:50])}"

        parsed = raw.relabelled(self._indices(set(raw.labels)), file, problem)
        return replace(parsed, labels=parsed.labels.astype(np.int64))

    def parse_test_labels(self, raw: Examples, file: Path, decimal: str | None) -> tuple[Examples, list[str]]:
        distinct = set(raw.labels)
        known = self._indices(distinct)
        unseen = sorted(distinct - known.keys())
        # A file with none of the classes is labelled in another way, which `parse_labels` refuses.
        if not (known and unseen):
            return self.parse_labels(raw, file), []
        labels = np.array([known.get(label, UNSEEN_CLASS) for label in raw.labels], dtype=np.int64)
        rows = list_rows(raw.rows[labels == UNSEEN_CLASS].tolist())
        warning = (
            f"{file} has labels that training lacks ({list_unseen(unseen)}) in {rows}. "
            "Those rows count as wrong in the test score. Add training rows for them, or list them in `skip_labels`."
        )
        return replace(raw, labels=labels), [warning]

    def _indices(self, raw: Iterable[str]) -> dict[str, int]:
        """Map each raw label to its class index, leaving out those that match no class."""
        exact = {class_key(label): index for index, label in enumerate(self.classes)}
        loose = {loose_key(label): index for index, label in enumerate(self.classes)}
        found = {label: exact.get(class_key(label), loose.get(loose_key(label))) for label in raw}
        return {label: index for label, index in found.items() if index is not None}

    def with_statistics(self, labels: np.ndarray, place: str) -> Self:
        return self.model_copy(update={"class_counts": np.bincount(labels, minlength=len(self.classes)).tolist()})

    def in_users_type(self, labels: np.ndarray) -> np.ndarray:
        """Convert to `label_type`. `UNSEEN_CLASS` becomes an empty text, or a number below every class."""
        classes: list[Any] = list(map(self._typed, self.classes))
        if (labels == UNSEEN_CLASS).any():
            classes.append("" if self.label_type == "text" else min(classes) - 1)
        return np.array(classes)[labels]

    def answers(self, combined: Combined, cells: Sequence[Sequence[str]]) -> dict[str, Any]:
        import pandas as pd  # reading a search's record needs no pandas

        columns: dict[str, Any] = self.columns(combined)
        if self.label_type != "text":  # pandas' own types have room for a missing value
            columns["prediction"] = pd.array(self.in_users_type(combined.decisions))
        return columns

    @property
    def label_range(self) -> tuple[float, float]:
        return 0, len(self.classes) - 1

    def output_size(self, settings: Mapping[str, Any]) -> int:
        return len(self.classes)

    def outputs(self, scores: "Tensor") -> "Tensor":
        return scores.softmax(dim=1)

    def cosine_line(self) -> tuple[np.ndarray, np.ndarray]:
        slopes = np.linspace(-_COSINE_LOGIT, _COSINE_LOGIT, len(self.classes))
        return slopes, -slopes / 2

    def disagreement(self, first: "Tensor", second: "Tensor") -> "Tensor":
        return symmetric_kl(first, second)

    def imitation_loss(self, scores: "Tensor", teacher_outputs: "Tensor") -> "Tensor":
        return soft_cross_entropy(scores, teacher_outputs)

    def constant_prediction(self, labels: np.ndarray) -> Combined:
        """Predict the commonest training class for every row."""
        shares = np.array(self.class_counts) / sum(self.class_counts)
        return Combined(np.full(len(labels), shares.argmax()), np.broadcast_to(shares, (len(labels), len(shares))))

    def is_constant(self, outputs: np.ndarray) -> bool:
        one_class = np.ptp(outputs.argmax(axis=1)) == 0
        return bool(one_class or (np.ptp(outputs, axis=0) <= ROUNDING * outputs.max(axis=0)).all())

    def describe_labels(self, most_names: int = 0) -> str:
        return ", ".join(self.classes) if len(self.classes) <= most_names else f"{len(self.classes):,} classes"

    def describe_balance(self) -> str:
        return describe_counts(self.classes, self.class_counts, sum(self.class_counts))

    @property
    def is_lopsided(self) -> bool:
        return max(self.class_counts) >= _LOPSIDED * sum(self.class_counts)

    @property
    def suggested_metric(self) -> str:
        """Accuracy hides how a model does on rare classes, which matters if one class dominates or many are rare."""
        counts = np.array(self.class_counts)
        is_uneven = counts.max() >= _DOMINANT * counts.sum() or (counts < _RARE * counts.max()).mean() >= _MANY_RARE
        return "macro_f1" if is_uneven else self.metric_names[0]


class FewShot(Classification):
    """A task whose network outputs a vector per text. It is scored on the queries of fixed episodes.

    The method is prototypical networks (Snell et al., 2017).
    """

    episodes: EpisodeShape = EpisodeShape()

    config_keys = ("pooling",)

    def with_classes(
        self, train: np.ndarray, dev: np.ndarray, file: Path, column: str, listed: list[str] | None = None
    ) -> Self:
        """Dev may have other classes than training."""
        return super().with_classes(np.concatenate([train, dev]), dev, file, column, listed)

    def scored_rows(self, labels: np.ndarray) -> np.ndarray:
        return fixed_episodes(labels, self.episodes).queries.ravel()

    def resampling_units(self, predictions: int) -> np.ndarray:
        """Group predictions by episode, since an episode's queries share their support."""
        return np.arange(self.episodes.count).repeat(predictions // self.episodes.count)

    def output_size(self, settings: Mapping[str, Any]) -> int:
        return int(settings["projection_size"])

    def outputs(self, scores: "Tensor") -> "Tensor":
        """Return the vectors unchanged. Turning them into probabilities needs support examples."""
        return scores

    def describe_labels(self, most_names: int = 0) -> str:
        return "the classes of your examples" if most_names else super().describe_labels()

    @property
    def is_lopsided(self) -> bool:
        return False  # an episode takes the same number of rows from each class
