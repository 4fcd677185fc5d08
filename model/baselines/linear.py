"""What both baselines do with a linear model: choose its penalty on held-out rows, and calibrate its scores there."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from model.data.folds import Fold, in_row_order
from model.data.ragged import cut, flat, sizes
from model.objectives import metrics
from model.tasks.base import Task
from model.tasks.calibration import Calibratable


class Linear(NamedTuple):
    weight: np.ndarray
    """Shaped (features, outputs)."""
    bias: np.ndarray


class Fit(NamedTuple):
    model: Linear
    outputs: np.ndarray
    """On the dev rows. With folds, each row's are from the model that did not train on it."""
    score: float
    """The normalised dev score, or -inf if there is none."""
    scores: np.ndarray
    """What `outputs` were made from."""


Path = Callable[[Fold], Iterator[tuple[Linear, np.ndarray]]]
"""Fits a fold's training rows at each penalty, from the strongest. Each model comes with its dev scores."""


_TEXT_SHARES = np.linspace(0.1, 1.2, 12)


def best_fit(task: Task, labels: np.ndarray, rows: int, folds: Sequence[Fold], path: Path, stops_early: bool) -> Fit:
    """The fit to all `rows` training rows, at the penalty that is best on the dev `labels`.

    If it `stops_early`, no weaker penalty is tried once the score has fallen. With `folds`, all are tried.
    """
    splits = folds or [Fold(np.arange(rows), np.arange(len(labels)))]
    tried = []
    for place, by_fold in enumerate(zip(*map(path, splits), strict=True)):
        models, parts = zip(*by_fold, strict=True)
        scores = in_row_order(parts, splits)
        score = metrics.normalised_score(task, metrics.score_outputs(task, _outputs(task, scores), labels))
        tried.append((-math.inf if math.isnan(score) else score, place, models[0], scores))
        if stops_early and not folds and place and tried[-1][0] < tried[-2][0]:
            break
    score, place, model, scores = max(tried, key=lambda entry: entry[0])
    if folds:
        model, _ = next(islice(path(Fold(np.arange(rows), splits[0].dev)), place, None))
    scale, shift = _calibration(task, _outputs(task, scores), labels)
    weight, bias = (array.astype(np.float32) for array in (model.weight * scale, model.bias * scale + shift))
    scores = scores * scale + shift
    return Fit(Linear(np.ascontiguousarray(weight), bias), _outputs(task, scores), score, scores)


def with_offsets(task: Task, fit: Fit, offsets: np.ndarray | None, labels: np.ndarray) -> Fit:
    """A fit to the text alone, scaled to go with the dev rows' `offsets`, which may say some of the same."""
    if offsets is None or not offsets.any():
        return fit
    centre = fit.scores.mean(axis=0)

    def scores_at(share: float) -> np.ndarray:
        return centre + share * (fit.scores - centre) + offsets

    share = float(
        min(_TEXT_SHARES, key=lambda share: task.squared_errors(_outputs(task, scores_at(share)), labels).sum())
    )
    model = Linear(share * fit.model.weight, (centre + share * (fit.model.bias - centre)).astype(np.float32))
    return Fit(model, _outputs(task, scores_at(share)), fit.score, scores_at(share))


def _outputs(task: Task, scores: np.ndarray) -> np.ndarray:
    outputs = task.outputs(torch.from_numpy(flat(scores).astype(np.float32))).numpy()
    return cut(outputs, sizes(scores)) if scores.dtype == object else outputs


def _calibration(task: Task, outputs: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """A scale and a shift for the scores. A penalty flattens probabilities, which would then count little in a mean."""
    if not isinstance(task, Calibratable):
        return 1.0, 0.0
    tuning = task.fit_calibration([outputs], labels, "mean").tuning
    return 1 / tuning.get("temperature", 1.0), tuning.get("shift", 0.0)
