"""Scores a network on the dev rows of its labelled tasks, as it trains."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from model.network import Network
from model.objectives import metrics
from model.tasks import Task
from model.tasks_file.tokenised import TaskTokens
from model.training.episodic import score_episodes
from model.training.trainer import DevResult

_TRAIN_ROWS_SCORED, _TRAIN_EPISODES_SCORED = 256, 4


@dataclass(frozen=True)
class Scoring:
    """What an evaluation may leave out to save time."""

    skips_untrained: bool = False
    """A task of weight 0 gets one answer for every row, in place of the noise of a random head."""
    sample_rows: int = 0
    """Before the last step, a dev set of over twice this many rows is scored on this many, evenly spaced."""


FULL_SCORING = Scoring()


def evaluate(
    network: Network, data: Sequence[TaskTokens], sample_rows: int = 0, only_samples: bool = False
) -> DevResult:
    """Score the network on dev. Its `tasks` get any thresholds that were tuned there, and are stored with those."""
    predictions, scores, on_sample, on_train, tuned, skipped = {}, {}, {}, {}, {}, set()
    for item in data:
        name, dev = item.task.name, item.dev
        if shape := item.task.episodes:
            predictions[name], scores[name] = score_episodes(network, item.task, dev, shape)
            few = shape.model_copy(update={"count": _TRAIN_EPISODES_SCORED})
            _, on_train[name] = score_episodes(network, item.task, item.train, few)
            continue
        is_skipped = network.head(name).constant_scores is not None
        has_sample = 0 < 2 * sample_rows < len(dev.labels) and not is_skipped
        if has_sample and only_samples:
            dev = dev.take(_evenly(sample_rows, len(dev.labels)))
        outputs = predictions[name] = network.predict(name, dev.tokens)
        task = tuned[name] = item.task.tuned([outputs], dev.labels)
        if has_sample:
            rows = _evenly(sample_rows, len(dev.labels))
            on_sample[name] = _score_part(
                item.task.tuned([outputs[rows]], dev.labels[rows]), outputs[rows], dev.labels[rows]
            )
        if is_skipped:
            scores[name] = float(np.nan_to_num(_score_part(task, outputs, dev.labels)))
            skipped.add(name)
        elif has_sample and only_samples:
            scores[name] = on_sample[name]
        else:
            scores[name] = metrics.score(task, task.combine([outputs], "mean"), dev.labels)
        train = item.train.take(_evenly(min(_TRAIN_ROWS_SCORED, len(dev.labels), item.own_rows), item.own_rows))
        on_train[name] = _score_part(task, network.predict(name, train.tokens), train.labels)
        on_train[name] = float(np.nan_to_num(on_train[name])) if is_skipped else on_train[name]
    tasks = network.tasks = [tuned.get(task.name, task) for task in network.tasks]
    judged = [task for task in tasks if task.name not in skipped]
    has_samples = on_sample and all(map(math.isfinite, (scores | on_sample).values()))
    return DevResult(
        metrics.with_means(tasks, scores),
        predictions,
        metrics.defect(judged, predictions) or metrics.undefined_score(scores),
        metrics.with_means(tasks, on_train),
        metrics.with_means(tasks, scores | on_sample) if has_samples else {},
        frozenset(on_sample if only_samples else ()),
    )


def _evenly(count: int, rows: int) -> np.ndarray:
    """Even intervals keep every class of a sorted file."""
    return np.arange(count) * rows // count


def _score_part(task: Task, outputs: np.ndarray, labels: np.ndarray) -> float:
    return metrics.score_sample(task, task.combine([outputs], "mean"), labels)
