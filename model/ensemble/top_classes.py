"""For tasks with too many classes to keep every probability: stores each row's top ones, and predicts in blocks."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from model.objectives.metrics import METRICS
from model.predictor import Predictor
from model.tasks.base import Task
from model.tasks.capabilities import SingleLabel
from model.tasks.predictions import MANY_PROBABILITIES, Combined, row_blocks

TOP = 20
_MANY_CLASSES = 200


def is_large(task: Task, rows: int) -> bool:
    """Whether the task has too many probabilities to hold, and can be scored without them."""
    many = len(task.classes) > _MANY_CLASSES and rows * len(task.classes) > MANY_PROBABILITIES
    return (
        many
        and isinstance(task, SingleLabel)
        and not METRICS[task.metric_name].uses_probabilities
        and not task.episodes
    )


@dataclass(frozen=True)
class TopClasses:
    """Each row's `TOP` most probable classes and their probabilities, in descending order."""

    classes: np.ndarray
    """Class indices shaped (rows, TOP). The first is the prediction."""
    probabilities: np.ndarray
    class_count: int

    @classmethod
    def of(cls, probabilities: np.ndarray) -> "TopClasses":
        """Keep the top classes of probabilities shaped (rows, classes)."""
        rows, count = probabilities.shape
        classes = np.empty((rows, TOP), np.int32)
        for block in row_blocks(rows, count):
            costs = -probabilities[block]
            costs[np.arange(len(costs)), costs.argmin(axis=1)] = -np.inf  # break ties as `predict` does
            best = np.argpartition(costs, TOP, axis=1)[:, :TOP]
            classes[block] = np.take_along_axis(best, np.take_along_axis(costs, best, axis=1).argsort(axis=1), axis=1)
        return cls(classes, np.take_along_axis(probabilities, classes, axis=1), count)

    def __len__(self) -> int:
        return len(self.classes)

    @cached_property
    def rest(self) -> np.ndarray:
        """The mean probability of each row's other classes."""
        mean = (1 - self.probabilities.sum(axis=1)) / (self.class_count - self.classes.shape[1])
        return np.clip(mean, 0, self.probabilities[:, -1])


def combine_top(tops: Sequence[TopClasses], members: Sequence[int], method: str) -> Combined:
    """Approximate `Task.combine` from top classes. A class that a member does not list gets that member's `rest`.

    Vote counts are exact.
    """
    shares = [(tops[index], count / len(members)) for index, count in Counter(members).items()]
    rows = len(tops[0])
    count = tops[0].class_count
    decisions = np.empty(rows, np.intp)
    confidence = np.empty(rows, np.float32)
    blocks = row_blocks(rows, count)
    totals = np.zeros(blocks[0].stop * count, np.float32)  # (block rows, classes), flattened
    for block in blocks:
        starts = np.arange(block.stop - block.start)[:, None] * count
        listed = [starts + member.classes[block] for member, _ in shares]
        for places, (member, share) in zip(listed, shares, strict=True):
            totals[places] += share * (member.probabilities[block] - member.rest[block, None])
        if method == "vote":
            ballots = starts + np.stack([tops[index].classes[block, 0] for index in members], axis=1)
            votes = (ballots[:, :, None] == ballots[:, None, :]).sum(axis=2)
            candidates = ballots
            means = np.where(votes == votes.max(axis=1, keepdims=True), totals[ballots], -1)
        else:
            candidates = np.concatenate(listed, axis=1)
            means = totals[candidates]
        winners = np.take_along_axis(candidates, means.argmax(axis=1)[:, None], axis=1)
        decisions[block] = (winners - starts)[:, 0]
        confidence[block] = means.max(axis=1) + sum(share * member.rest[block] for member, share in shares)
        if method == "vote":  # where it overrules the mean, the members that won it give the probability
            overruled = means.max(axis=1) < totals[np.concatenate(listed, axis=1)].max(axis=1)
            firsts = np.stack([tops[index].probabilities[block, 0] for index in members], axis=1)
            confidence[block][overruled] = firsts.mean(axis=1, where=ballots == winners)[overruled]
        for places in listed:
            totals[places] = 0
    return Combined(decisions, None, confidence)


def predict_rows(
    predictor: Predictor,
    task: Task,
    texts: Sequence[tuple[str, ...]],
    progress: Callable[[str, int, int], None] | None = None,
) -> Combined:
    """The model's predictions. With very many classes, it works in blocks and keeps one probability a row."""
    if not is_large(task, len(texts)):
        return predictor.combined(task, texts)
    decisions = np.empty(len(texts), np.intp)
    confidence = np.empty(len(texts), np.float32)
    for block in row_blocks(len(texts), len(task.classes)):
        if progress:
            progress(f"Predicting {task.name}, rows", block.start, len(texts))
        combined = predictor.combined(task, texts[block])
        decisions[block] = combined.decisions
        confidence[block] = combined.decided_probabilities
    return Combined(decisions, None, confidence)
