"""Predicts many rows with a loaded model, within a bound on memory."""

from collections.abc import Sequence

import numpy as np

from model.ensemble.estimates import Progress, silent
from model.ensemble.top_classes import is_large
from model.predictor import Predictor
from model.tasks import Task
from model.tasks.predictions import Combined, row_blocks


def predict_rows(
    predictor: Predictor, task: Task, texts: Sequence[tuple[str, ...]], progress: Progress = silent
) -> Combined:
    """The model's predictions. With very many classes, it works in blocks and keeps one probability a row."""
    if not is_large(task, len(texts)):
        return predictor.combined(task, texts)
    decisions, confidence = np.empty(len(texts), np.intp), np.empty(len(texts), np.float32)
    for block in row_blocks(len(texts), len(task.classes)):
        progress(f"Predicting {task.name}, rows", block.start, len(texts))
        combined = predictor.combined(task, texts[block])
        decisions[block], confidence[block] = combined.decisions, combined.decided_probabilities
    return Combined(decisions, None, confidence)
