"""Tagging: each row has entities, which are runs of its words with a type each.

BIO tags are numbers here: 0 is outside, and the entity type t begins with 2t + 1 and goes on with 2t + 2.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field

from model.data.examples import Examples
from model.data.labels import loose_key
from model.data.ragged import cut, flat, ragged, sizes
from model.data.reading import CHECKS_LABELS
from model.data.tags import BETWEEN_TAGS, OUTSIDE
from model.data.words import Words
from model.errors import InputError
from model.tasks.base import (
    UNSEEN_NAME,
    ColumnReader,
    describe_counts,
    on_device,
    soft_cross_entropy,
    symmetric_kl,
)
from model.tasks.calibration import Calibratable, fit_temperature, tempered
from model.tasks.capabilities import WordLevel
from model.tasks.predictions import Combined
from model.wording import counted

if TYPE_CHECKING:
    from torch import Tensor

MAX_TYPES = 200
_PIECE_WORDS = 256


class Tagging(WordLevel, Calibratable):
    """A tagging task, whose `classes` are the entity types.

    Labels and outputs are ragged arrays. A row's label has a BIO tag for each word, numbered as in `tags`, and its
    output has probabilities shaped (words, tags).
    """

    type: str = "tagging"
    row_count: int = 0
    """The number of training rows."""
    tag_counts: list[int] = Field(default_factory=list)
    """The number of training words with each tag."""

    metric_names = ("entity_f1", "macro_f1")
    config_keys = ("class_balance",)

    @property
    def tags(self) -> list[str]:
        return _tags_of(self.classes)

    def with_classes(
        self, train: np.ndarray, dev: np.ndarray, file: Path, column: str, listed: list[str] | None = None
    ) -> Self:
        counts = _types_in(np.concatenate([train, dev]))
        usual = {self._key(kind): kind for kind, _ in reversed(counts.most_common())}
        types = sorted(usual.values(), key=lambda kind: (kind.lower(), kind))
        if not 1 <= len(types) <= MAX_TYPES:
            raise InputError(
                f"{file}: the column {column!r} has {len(types):,} entity types, and a tagging task takes 1 to "
                f"{MAX_TYPES}. Check `label` and `type`."
            )
        return self.model_copy(update={"classes": types})

    def _key(self, kind: str) -> str:
        """What the spellings of one entity type share."""
        return loose_key(kind) if self.reading >= CHECKS_LABELS else kind

    def parse_labels(self, raw: Examples, file: Path, decimal: str | None = None) -> Examples:
        examples, warnings = self.parse_test_labels(raw, file, decimal)
        if warnings:
            raise InputError(f"{file} has entity types that training lacks: {self._unseen(raw)}.")
        return examples

    def parse_test_labels(self, raw: Examples, file: Path, decimal: str | None) -> tuple[Examples, list[str]]:
        places = {self._key(kind): place for place, kind in enumerate(self.classes)}
        numbers = {OUTSIDE: 0}
        for kind in _types_in(raw.labels):
            place = places.get(self._key(kind), len(places))
            numbers |= {f"B-{kind}": 2 * place + 1, f"I-{kind}": 2 * place + 2}
        labels = ragged(np.array([numbers[tag] for tag in row.split(BETWEEN_TAGS)]) for row in raw.labels)
        warnings = []
        if max(numbers.values()) >= len(self.tags):
            warnings.append(
                f"{file} has entity types that training lacks ({self._unseen(raw)}). They count as missed in the "
                "test score."
            )
        return replace(raw, labels=labels), warnings

    def _unseen(self, raw: Examples) -> str:
        known = set(map(self._key, self.classes))
        unseen = [kind for kind in sorted(_types_in(raw.labels), key=str.lower) if self._key(kind) not in known]
        return ", ".join(repr(kind[:40]) for kind in unseen[:5])

    def in_pieces(self, examples: Examples) -> Examples:
        """Cut long texts into even pieces, between entities."""
        texts: list[tuple[str, ...]] = []
        sources = []
        labels = []
        for index, ((text,), tags) in enumerate(zip(examples.texts, examples.labels, strict=True)):
            words = text.split(" ")
            starts = [0]
            if len(tags) > _PIECE_WORDS:
                allowed = np.flatnonzero((tags == 0) | (tags % 2 == 1))
                even = np.linspace(0, len(tags), math.ceil(len(tags) / _PIECE_WORDS), endpoint=False)
                starts = np.unique(allowed[allowed.searchsorted(even, "right") - 1]).tolist()
            for start, end in pairwise([*starts, len(tags)]):
                sources.append(index)
                texts.append((" ".join(words[start:end]),))
                labels.append(tags[start:end])
        return replace(examples.take(np.array(sources)), texts=texts, labels=ragged(labels))

    def with_statistics(self, labels: np.ndarray, place: str) -> Self:
        if not self.can_score(labels):
            raise InputError(f"{place}: no training row has an entity, so there is nothing to learn.")
        counts = np.bincount(flat(labels), minlength=len(self.tags)).tolist()
        return self.model_copy(update={"tag_counts": counts, "class_counts": counts[1::2], "row_count": len(labels)})

    def format_labels(self, labels: np.ndarray) -> np.ndarray:
        return ragged(map(" ".join, self.in_users_type(labels)))

    def in_users_type(self, labels: np.ndarray) -> np.ndarray:
        """A list of BIO tags for each row, as seqeval's metrics take them."""
        names = np.array(_tags_of([*self.classes, UNSEEN_NAME]), dtype=object)
        return ragged(names[row].tolist() for row in labels)

    def show_label(self, label: Any, texts: Sequence[str]) -> str:
        words = texts[0].split(" ")
        entities = zip(*entity_bounds(label), strict=True)
        types = [*self.classes, UNSEEN_NAME]
        return "; ".join(f"{' '.join(words[start:end])} ({types[kind]})" for start, end, kind in entities) or "none"

    def can_score(self, labels: np.ndarray) -> bool:
        return bool(flat(labels).any())

    def has_answers(self, labels: np.ndarray) -> bool:
        return self.can_score(labels)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Each row's rarest tag."""
        counts = np.bincount(flat(labels))
        return np.array([row[counts[row].argmin()] for row in labels])

    def tallies(self, decisions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The last class stands for the types that training lacks."""
        return entity_tallies(decisions, labels, len(self.classes) + 1)

    def tag_weights(self, balance: float) -> np.ndarray:
        """Each tag's loss weight under `class_balance`, scaled to average 1 over the training words."""
        counts = np.array(self.tag_counts).clip(1)
        weights = counts ** -float(balance)
        return weights * counts.sum() / (weights @ counts)

    def output_size(self, settings: Mapping[str, Any]) -> int:
        return len(self.tags)

    def outputs(self, scores: "Tensor") -> "Tensor":
        return scores.softmax(dim=1)

    def initial_bias(self, settings: Mapping[str, Any]) -> np.ndarray:
        logits = np.log(np.array(self.tag_counts) + 1.0) * (1 - settings["class_balance"])
        return logits - logits.mean()

    def loss(self, scores: "Tensor", labels: "Tensor", settings: Mapping[str, Any]) -> "Tensor":
        """The mean over words of the negative log-probability of the true tag."""
        from torch.nn.functional import cross_entropy

        weights = on_device(self.tag_weights(settings["class_balance"]), labels)
        return cross_entropy(scores, labels, weights, reduction="none").mean()

    def loss_scale(self, labels: np.ndarray) -> float:
        """Every word counts alike, so a batch of long rows counts for more."""
        return float(sizes(labels).mean() * self.row_count / sum(self.tag_counts))

    def disagreement(self, first: "Tensor", second: "Tensor") -> "Tensor":
        return symmetric_kl(first, second)

    def imitation_loss(self, scores: "Tensor", teacher_outputs: "Tensor") -> "Tensor":
        return soft_cross_entropy(scores, teacher_outputs)

    def combine(self, member_outputs: Sequence[np.ndarray], method: str = "vote") -> Combined:
        """The likeliest valid tags under each word's mean probabilities, whatever the `method`."""
        if not len(lengths := sizes(member_outputs[0])):
            return Combined(ragged([]), ragged([]))
        means = np.mean([flat(outputs) for outputs in member_outputs], axis=0)
        return Combined(cut(likeliest_tags(means, lengths), lengths), cut(tempered(means, self.temperature), lengths))

    def fit_calibration(self, member_outputs: Sequence[np.ndarray], labels: np.ndarray, method: str) -> Self:
        means = np.mean([flat(outputs) for outputs in member_outputs], axis=0)
        return self.with_tuning({"temperature": fit_temperature(means, flat(labels))})

    def confidence(self, combined: Combined, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Word by word."""
        assert combined.probabilities is not None
        words = Combined(flat(combined.decisions), flat(combined.probabilities))
        return words.decided_probabilities, words.decisions == flat(labels)

    @property
    def column_types(self) -> dict[str, str]:
        return dict.fromkeys(["prediction", "tokens", "tags"], "any")

    def columns(self, combined: Combined) -> dict[str, np.ndarray]:
        assert combined.probabilities is not None
        return super().columns(combined) | {"probabilities": ragged(map(np.ravel, combined.probabilities))}

    def answers(self, combined: Combined, cells: Sequence[Sequence[str]]) -> dict[str, np.ndarray]:
        """`prediction` is a list of spans. `tokens` and `tags` say the same word by word."""
        assert combined.probabilities is not None
        words = [Words.of(cell) for (cell,) in cells]
        return {
            "prediction": ragged(map(self._spans, words, combined.decisions, combined.probabilities)),
            "tokens": ragged(row.tokens for row in words),
            "tags": self.in_users_type(combined.decisions),
        }

    def _spans(self, words: Words, tags: np.ndarray, probabilities: np.ndarray) -> list[dict[str, Any]]:
        spans = []
        chosen = probabilities[np.arange(len(tags)), tags]
        for first, stop, kind in zip(*entity_bounds(tags), strict=True):
            start, end = words.offsets[first][0], words.offsets[stop - 1][1]
            span = {"start": start, "end": end, "label": self.classes[kind], "text": words.text[start:end]}
            spans.append(span | {"probability": round(float(chosen[first:stop].mean()), 4)})
        return spans

    def read_outputs(self, read: ColumnReader) -> np.ndarray:
        return ragged(row.reshape(-1, len(self.tags)) for row in read(["probabilities"])[:, 0])

    def constant_prediction(self, labels: np.ndarray) -> Combined:
        """Find no entity."""
        shares = np.array(self.tag_counts) / sum(self.tag_counts)
        return Combined(
            ragged(map(np.zeros_like, labels)),
            ragged(np.broadcast_to(shares, (len(row), len(shares))) for row in labels),
        )

    def is_constant(self, outputs: np.ndarray) -> bool:
        return not flat(outputs).argmax(axis=1).any()

    def describe_labels(self, most_names: int = 0) -> str:
        count = len(self.classes)
        return "spans of " + (", ".join(self.classes) if count <= most_names else counted(count, "type"))

    def describe_balance(self) -> str:
        total = sum(self.class_counts)
        return f"{total:,} entities; {describe_counts(self.classes, self.class_counts, total, 'entities')}"


def _tags_of(types: Sequence[str]) -> list[str]:
    return [OUTSIDE, *(f"{prefix}-{kind}" for kind in types for prefix in "BI")]


def _types_in(raw: np.ndarray) -> Counter[str]:
    """The number of words of each type."""
    types: Counter[str] = Counter()
    for tag, count in Counter(chain.from_iterable(row.split(BETWEEN_TAGS) for row in raw)).items():
        if tag != OUTSIDE:
            types[tag[2:]] += count
    return types


def entity_bounds(tags: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The start, end and type of each entity in a valid sequence, or in several that are joined end to end.

    >>> [column.tolist() for column in entity_bounds(np.array([1, 2, 1, 0, 3]))]
    [[0, 2, 4], [2, 3, 5], [0, 0, 1]]
    """
    starts = np.flatnonzero(tags % 2)
    breaks = np.append(np.flatnonzero(~_goes_on(tags)), len(tags))
    return starts, breaks[breaks.searchsorted(starts, "right")], tags[starts] // 2


def likeliest_tags(probabilities: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The likeliest valid tags of sentences of these lengths, from probabilities shaped (words, tags).

    >>> likeliest_tags(np.array([[0.5, 0.4, 0.1], [0.1, 0.1, 0.8]]), np.array([2])).tolist()
    [1, 2]
    """
    tags = probabilities.argmax(axis=1)
    firsts = lengths.cumsum() - lengths
    before = np.roll(tags, 1)
    before[firsts] = 0
    is_stray = _goes_on(tags) & (before != tags) & (before != tags - 1)
    # Where each word's own likeliest tag makes a valid sequence, no other can beat it.
    if len(broken := np.unique(firsts.searchsorted(np.flatnonzero(is_stray), "right") - 1)):
        _viterbi(np.log(probabilities.clip(1e-30)), firsts[broken], lengths[broken], tags)
    return tags


def entity_tallies(decisions: np.ndarray, labels: np.ndarray, types: int) -> np.ndarray:
    """For ragged arrays of tags: the right, given and true entities, shaped (3, rows, types)."""
    row_of = np.repeat(np.arange(len(labels)), sizes(labels))
    given, true = (np.stack(entity_bounds(np.concatenate(rows)), axis=1) for rows in (decisions, labels))
    _, in_given, in_true = np.intersect1d(given[:, 0], true[:, 0], assume_unique=True, return_indices=True)
    right = given[in_given][(given[in_given] == true[in_true]).all(axis=1)]
    counts = np.zeros((3, len(labels), types), dtype=np.int32)
    for table, entities in zip(counts, (right, given, true), strict=True):
        np.add.at(table, (row_of[entities[:, 0]], entities[:, 2]), 1)
    return counts


def _goes_on(tags: np.ndarray) -> np.ndarray:
    return (tags > 0) & (tags % 2 == 0)


def _viterbi(scores: np.ndarray, firsts: np.ndarray, lengths: np.ndarray, tags: np.ndarray) -> None:
    """Write the best valid path of each of these sentences into `tags`. All of them advance a word at a time."""
    inner = np.arange(2, scores.shape[1], 2)
    totals = scores[firsts]
    came_from = np.zeros(scores.shape, dtype=np.int32)
    totals[:, inner] = -np.inf
    for place in range(1, lengths.max()):
        rows = np.flatnonzero(lengths > place)
        so_far = totals[rows]
        words = firsts[rows] + place
        came_from[words] = so_far.argmax(axis=1)[:, None]
        came_from[words[:, None], inner] = np.where(so_far[:, inner - 1] >= so_far[:, inner], inner - 1, inner)
        totals[rows] = np.take_along_axis(so_far, came_from[words], axis=1) + scores[words]
    tags[firsts + lengths - 1] = totals.argmax(axis=1)
    for place in range(lengths.max() - 1, 0, -1):
        words = firsts[lengths > place] + place
        tags[words - 1] = came_from[words, tags[words]]
