"""Classification, where each row has one class: of a fixed set, or of those in a few-shot episode."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field, model_validator

from model.data.episodes import EpisodeShape, fixed_episodes
from model.data.examples import Examples, list_rows
from model.data.labels import TRUTHS, as_number, class_key, loose_key, plain_number
from model.data.reading import CHECKS_LABELS
from model.errors import InputError, suggest
from model.tasks.base import ROUNDING, UNSEEN_NAME, Task, describe_counts, soft_cross_entropy, symmetric_kl
from model.tasks.calibration import fit_temperature, tempered
from model.tasks.predictions import METHODS, Combined, row_blocks

if TYPE_CHECKING:
    from torch import Tensor

MAX_CLASSES = 10_000
UNSEEN_CLASS = -1
"""The index of a test label that training lacks."""
_COSINE_LOGIT = 5.0
_LOPSIDED = 0.95
_DOMINANT, _RARE, _MANY_RARE = 0.7, 0.1, 1 / 3


class Classification(Task):
    """A classification task. Labels are indices into `classes`, and outputs are probabilities (rows, classes)."""

    type: str = "classification"
    least_confidence: float | None = Field(default=None, ge=0, le=1, exclude_if=lambda value: value is None)
    """A row whose class has a lower probability gets no answer, unless there is an `out_of_scope` class."""
    out_of_scope: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """The class of a row whose own class leads this one's probability by less than `least_confidence`."""

    default_metric = "accuracy"
    loss_key, default_loss = "class_loss", "cross_entropy"
    labels_are_names = scores_constant_outputs = True
    prediction_type = "string"
    confidence_fields = ("temperature", "least_confidence", "out_of_scope")

    @model_validator(mode="after")
    def _check_out_of_scope(self) -> Self:
        if self.out_of_scope not in (None, *self.classes):
            raise ValueError(f"{self.name} has no class {self.out_of_scope!r}")
        return self

    @classmethod
    def from_examples(cls, spelled: Examples, file: Path, column: str) -> tuple[Self, Examples]:
        """A task with the classes that occur in these examples, and the examples parsed by it."""
        task = cls(name=column, text=["text"]).with_label_set(spelled.labels, file, column)
        return task, task.parse_labels(spelled, file)

    def with_label_set(self, spelled: np.ndarray, file: Path, column: str, listed: list[str] | None = None) -> Self:
        spellings: dict[str, str] = {}
        for label in dict.fromkeys(spelled):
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
            return self.model_copy(update={"classes": [spellings[class_key(each)] for each in listed], "ordered": True})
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

    def parse_labels(self, spelled: Examples, file: Path, decimal: str | None = None) -> Examples:
        def problem(label: str) -> str:
            return f"does not occur in the training file. {suggest(label, self.classes[:50])}"

        parsed = spelled.relabelled(self._indices(set(spelled.labels)), file, problem)
        return replace(parsed, labels=parsed.labels.astype(np.int64))

    def parse_test_labels(self, spelled: Examples, file: Path, decimal: str | None) -> tuple[Examples, list[str]]:
        distinct = set(spelled.labels)
        known = self._indices(distinct)
        unseen = sorted(distinct - known.keys())
        if not (
            known and unseen
        ):  # a file with none of the classes is labelled in another way, which `parse_labels` refuses
            return self.parse_labels(spelled, file), []
        labels = np.array([known.get(label, UNSEEN_CLASS) for label in spelled.labels], dtype=np.int64)
        shown = ", ".join(repr(label[:40]) for label in unseen[:5]) + ", ..." * (len(unseen) > 5)
        warning = (
            f"{file} has labels that training lacks ({shown}) in {list_rows(spelled.rows[labels < 0].tolist())}. "
            "Those rows count as wrong in the test score. Add training rows for them, or list them in `skip_labels`."
        )
        return replace(spelled, labels=labels), [warning]

    def _indices(self, spelled: Iterable[str]) -> dict[str, int]:
        """Map each spelled label to its class index, leaving out those that match no class."""
        exact = {class_key(label): index for index, label in enumerate(self.classes)}
        loose = {loose_key(label): index for index, label in enumerate(self.classes)}
        found = {label: exact.get(class_key(label), loose.get(loose_key(label))) for label in spelled}
        return {label: index for label, index in found.items() if index is not None}

    def with_statistics(self, labels: np.ndarray, place: str) -> Self:
        return self.model_copy(update={"class_counts": np.bincount(labels, minlength=len(self.classes)).tolist()})

    def format_labels(self, labels: np.ndarray) -> np.ndarray:
        return np.array(self.classes, dtype=object)[labels]

    def in_users_type(self, labels: np.ndarray) -> np.ndarray:
        """Convert to `label_type`. `UNSEEN_CLASS` becomes an empty text, or a number below every class."""
        classes: list[Any] = list(map(self._typed, self.classes))
        if (labels == UNSEEN_CLASS).any():
            classes.append("" if self.label_type == "text" else min(classes) - 1)
        return np.array(classes)[labels]

    def show_label(self, label: Any, texts: Sequence[str]) -> str:
        return UNSEEN_NAME if label == UNSEEN_CLASS else self.classes[int(label)]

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

    def combine(self, member_outputs: Sequence[np.ndarray], method: str = "vote") -> Combined:
        """Combine the probabilities by `method`, and give each row its likeliest class."""
        rows, classes = member_outputs[0].shape
        decisions = np.empty(rows, np.intp)
        probabilities = np.empty((rows, classes), np.result_type(np.float32, *member_outputs))
        for block in row_blocks(rows, max(classes, 1)):
            stacked = np.stack([each[block] for each in member_outputs])  # (members, rows, classes)
            deciding = METHODS[method](stacked)
            decisions[block] = deciding.argmax(axis=1)
            probabilities[block] = tempered(deciding, self.temperature)
        if self.out_of_scope is not None:
            index = self.classes.index(self.out_of_scope)
            decisions[Combined(decisions, probabilities).lead_over(index) < (self.least_confidence or 0)] = index
        return Combined(decisions, probabilities)

    def fit_calibration(self, member_outputs: Sequence[np.ndarray], labels: np.ndarray, method: str) -> Self:
        deciding = METHODS[method](np.stack(member_outputs))
        return self.with_tuning({"temperature": fit_temperature(deciding, labels)})

    def confidence(self, combined: Combined, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row that is sent out of scope keeps the probabilities that it had, so its likeliest class is judged."""
        if self.out_of_scope is not None and combined.probabilities is not None:
            combined = Combined(combined.probabilities.argmax(axis=1), combined.probabilities)
        return combined.decided_probabilities, combined.decisions == labels

    def always_answering(self) -> Self:
        return self.model_copy(update={"least_confidence": None, "out_of_scope": None})

    @property
    def can_abstain(self) -> bool:
        return self.least_confidence is not None and self.out_of_scope is None

    def abstentions(self, combined: Combined) -> np.ndarray | None:
        return combined.decided_probabilities < (self.least_confidence or 0) if self.can_abstain else None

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
        return "macro_f1" if is_uneven else self.default_metric


class FewShot(Classification):
    """A task whose network outputs a vector per text. It is scored on the queries of fixed episodes.

    The method is prototypical networks (Snell et al., 2017).
    """

    episodes: EpisodeShape = EpisodeShape()

    needs_support = dev_may_add_classes = True

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"type": "few_shot", "ordered": False}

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

    def chance_score(self) -> float:
        return 1 / self.episodes.ways

    def describe_labels(self, most_names: int = 0) -> str:
        return "the classes of your examples" if most_names else super().describe_labels()

    @property
    def is_lopsided(self) -> bool:
        return False  # an episode takes the same number of rows from each class
