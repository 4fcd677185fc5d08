"""Estimates what more labels would gain, from how TF-IDF's score grows with its training rows."""

from dataclasses import dataclass

import numpy as np

from model.audit.folds import FOLDS, dealt_folds, sampled_rows
from model.baselines.tfidf import fit_tfidf, tfidf_rows
from model.data.examples import Examples
from model.objectives import metrics
from model.tasks.base import Task

_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
_FEWEST_ROWS = 80
_MOST_FOLDED_ROWS = 2_000
_SECONDS = 3


@dataclass(frozen=True)
class LearningCurve:
    scores: dict[int, float]
    """On held-out rows, by the number of training rows."""
    closed: float
    """The share of the gap to a perfect score that each doubling closes, by a power law (Hestness et al., 2017)."""


def learning_curve(task: Task, examples: Examples) -> LearningCurve | None:
    """None for too few rows, or for a metric whose perfect score is not known. It reads no side column."""
    if len(examples) < _FEWEST_ROWS or task.episodes or task.metric_name not in task.metric_names:
        return None
    task = task.model_copy(update={"side": None})
    rows = examples.take(sampled_rows(examples, tfidf_rows(task, examples, _SECONDS)))
    if len(folds := dealt_folds(task, rows)) < FOLDS:
        return None
    folds = folds if len(rows) <= _MOST_FOLDED_ROWS else folds[:1]
    orders = [np.random.default_rng(0).permutation(fold.train) for fold in folds]
    labels = np.concatenate([rows.labels[fold.dev] for fold in folds])
    scores = {}
    for size in (max(round(share * len(orders[0])), 1) for share in _SHARES):
        parts = zip(orders, folds, strict=True)
        outputs = [fit_tfidf(task, rows.take(order[:size]), rows.take(fold.dev))[1] for order, fold in parts]
        scores[size] = metrics.score_outputs(task, np.concatenate(outputs), labels)
    gaps = 1 - metrics.normalised_score(task, np.array(list(scores.values())))
    if len(scores) < len(_SHARES) or not np.isfinite(gaps).all():
        return None
    slope = np.polyfit(np.log2(list(scores)), np.log2(gaps.clip(1 / len(labels))), 1)[0]
    return LearningCurve(scores, max(1 - 2**slope, 0.0))
