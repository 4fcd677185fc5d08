"""Ranks labelled rows by how much models that never saw them doubt their labels.

This is the self-confidence of confident learning (Northcutt, Jiang and Chuang, 2021), from a blend of models.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, count

import numpy as np

from model.audit.folds import FOLDS, dealt_folds, sampled_rows
from model.baselines.probe import TEXTS_AT_ONCE, fit_probe
from model.baselines.tfidf import fit_tfidf
from model.batching.tokens import LabelledTokens
from model.bundle import Member
from model.data.examples import Examples, text_keys
from model.data.ragged import flat
from model.encoder.pretrained import Pretrained
from model.ensemble.estimates import Progress, silent
from model.errors import InputError
from model.predictor import Predictor
from model.tasks.base import Task
from model.tasks.capabilities import SingleLabel
from model.tasks_file.task_data import TaskTokens
from model.tfidf import Tfidf

MAX_LENGTH = 256
_MOST_CLASSES = 1_000
MOST_ROWS = 20_000
_MOST_ANSWERS = 100_000
_MOST_PROBABILITIES = 3_000_000
_ROWS_AT_ONCE = 2_000
_SHARES = 10
_FEWEST_OF_CLASS = 10
_TELLING_AUROC = 0.7

Outputs = Mapping[tuple[str, ...], np.ndarray]
"""A model's outputs, by the row's input."""


@dataclass(frozen=True)
class Doubts:
    """An entry for each row."""

    scores: np.ndarray
    """Higher is more suspect: see `Task.doubt`."""
    suggested: np.ndarray
    """The label that the models would give, as a file writes it."""
    alike: list[tuple[str, str, float]]
    """The pairs of classes that the models can't tell apart, each with its AUROC."""


def doubt_labels(
    task: Task,
    examples: Examples,
    encoder: Pretrained,
    known: Outputs | None = None,
    progress: Progress = silent,
) -> Doubts:
    """Cross-validate a frozen probe and TF-IDF on a sample, and judge any other rows by their fits to all of it.

    `known` has the out-of-fold outputs of a cross-validated search, which join the blend if the sample has every row.
    """
    if task.episodes or len(task.classes) > _MOST_CLASSES:
        raise InputError(f"Labels are checked for up to {_MOST_CLASSES:,} fixed classes, which {task.name} hasn't.")
    answers = len(flat(examples.labels)) / len(examples)  # a row's words, for tagging
    most = min(MOST_ROWS, _MOST_ANSWERS / answers, _MOST_PROBABILITIES / answers / max(len(task.classes), 1))
    chosen = sampled_rows(examples, max(int(most), FOLDS))
    sample = examples.take(chosen)
    members, outputs = _cross_validated(task, sample, encoder, progress)
    blend = _best_blend(task, outputs, sample.labels)
    predictor = Predictor(members, "mean", {task.name: blend})
    if known and len(sample) == len(examples):
        searched = np.mean([outputs[index] for index in blend], axis=0)
        for place, row in enumerate(sample.inputs):
            searched[place] = known.get(row, searched[place])
        outputs.append(searched)
        blend = _best_blend(task, outputs, sample.labels)
    blended = np.mean([outputs[index] for index in blend], axis=0)
    task = task.tuned([blended], sample.labels)

    def judged() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield chosen, blended
        others = np.delete(np.arange(len(examples)), chosen)
        for start in range(0, len(others), _ROWS_AT_ONCE):
            progress(f"Checking {task.name}, rows", len(chosen) + start, len(examples))
            rows = others[start : start + _ROWS_AT_ONCE]
            yield rows, np.mean(predictor.outputs(task, examples.take(rows).inputs), axis=0)

    scores = np.empty(len(examples))
    suggested = np.empty(len(examples), object)
    for rows, given in judged():
        scores[rows] = task.doubt(given, examples.labels[rows])
        suggested[rows] = task.format_labels(task.combine([given], "mean").decisions)
    return Doubts(scores, suggested, _alike(task, blended, sample.labels))


def _cross_validated(
    task: Task, rows: Examples, encoder: Pretrained, progress: Progress
) -> tuple[list[Member | Tfidf], list[np.ndarray]]:
    """Both models, fitted to all the rows, and their out-of-fold outputs."""
    folds = dealt_folds(task, rows)
    if len(folds) < FOLDS:
        raise InputError(f"{task.name} has fewer than {FOLDS} different texts, which is too few to check its labels.")
    parts = count()
    texts = len(rows) * len(rows.texts[0])

    def between_parts() -> None:
        progress(f"Cross-validating {task.name}, texts read", min(next(parts) * TEXTS_AT_ONCE, texts), texts)

    tokens = LabelledTokens(encoder.vocabulary.encode_for(task, rows.inputs, MAX_LENGTH, rows.side_folds), rows.labels)
    data = TaskTokens(task, tokens, len(rows), tokens, folds)
    probe, by_task = fit_probe(encoder, "the probe", [data], MAX_LENGTH, between_parts=between_parts)
    weights, outputs = fit_tfidf(task, rows, rows, folds, between_parts)
    return [Member(probe, encoder.vocabulary), Tfidf([task], {task.name: weights})], [by_task[task.name], outputs]


def _best_blend(task: Task, outputs: Sequence[np.ndarray], labels: np.ndarray) -> tuple[int, ...]:
    """Indices into `outputs`, with repeats, whose mean has the least squared error."""

    def error(blend: tuple[int, ...]) -> float:
        mean = sum(own * (blend.count(index) / _SHARES) for index, own in enumerate(outputs))
        return float(task.squared_errors(np.asarray(mean), labels).sum())

    return min(combinations_with_replacement(range(len(outputs)), _SHARES), key=error)


def _alike(task: Task, probabilities: np.ndarray, labels: np.ndarray) -> list[tuple[str, str, float]]:
    """Each class is compared with the one that it is most taken for."""
    from sklearn.metrics import roc_auc_score

    if not isinstance(task, SingleLabel):
        return []
    common = np.flatnonzero(np.bincount(labels) >= _FEWEST_OF_CLASS)
    usual = probabilities.mean(axis=0)
    found = {}
    for own in common if len(common) > 1 else ():
        rivals = common[common != own]
        rival = rivals[(probabilities[labels == own].mean(axis=0) / usual.clip(1e-9))[rivals].argmax()]
        rows = np.isin(labels, [own, rival])
        share = probabilities[rows, own] / (probabilities[rows, own] + probabilities[rows, rival]).clip(1e-30)
        found[min(own, rival), max(own, rival)] = float(roc_auc_score(labels[rows] == own, share))
    pairs = sorted((pair for pair in found if found[pair] < _TELLING_AUROC), key=found.__getitem__)
    return [(task.classes[first], task.classes[second], found[first, second]) for first, second in pairs]


def conflicts(examples: Examples) -> list[list[int]]:
    """The indices of each set of rows that have one text and the same side cells, but more than one label."""
    keys = text_keys(examples.texts)
    copies: dict[object, list[int]] = {}
    for index, key in enumerate(zip(keys, examples.side, strict=True) if examples.side else keys):
        copies.setdefault(key, []).append(index)
    repeated = (rows for rows in copies.values() if len(rows) > 1)
    return [rows for rows in repeated if len({np.asarray(examples.labels[row]).tobytes() for row in rows}) > 1]
