"""Scores an exported folder as its users will run it: through `transformers.pipeline`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from model.data.examples import Examples
from model.data.ragged import ragged
from model.objectives import metrics
from model.tasks import Task
from model.tasks.predictions import Combined

_BATCH_SIZE = 16


def pipeline_score(folder: Path, task: Task, rows: Examples) -> float:
    examples = rows.take(np.argsort([sum(map(len, texts)) for texts in rows.texts], kind="stable"))  # pads less
    predict = _tag if task.per_word else _classify
    return metrics.score(task, predict(folder, task, examples.texts), examples.labels)


def _classify(folder: Path, task: Task, texts: Sequence[tuple[str, ...]]) -> Combined:
    classify: Any = transformers.pipeline("text-classification", str(folder), device="cpu")
    inputs = [dict(zip(("text", "text_pair"), each, strict=False)) for each in texts]
    answers = classify(inputs, top_k=None, truncation=True, batch_size=_BATCH_SIZE)
    by_label = ({each["label"]: each["score"] for each in answer} for answer in answers)
    scores = np.array([[row[label] for label in task.classes or [task.name]] for row in by_label])
    if not task.classes:
        return Combined(scores[:, 0], None)
    return Combined(scores.argmax(axis=1) if task.labels_are_names else scores >= 0.5, scores)


def _tag(folder: Path, task: Task, texts: Sequence[tuple[str, ...]]) -> Combined:
    """A word has the tag of its first token. An inner tag that follows no part of its entity begins one."""
    tag: Any = transformers.pipeline("token-classification", str(folder), device="cpu", ignore_labels=[])
    numbers, rows = tag.model.config.label2id, []
    for (text,), tokens in zip(texts, tag([text for (text,) in texts], batch_size=_BATCH_SIZE), strict=True):
        starts = np.cumsum([0, *(len(word) + 1 for word in text.split(" ")[:-1])])
        firsts = np.searchsorted([token["end"] for token in tokens], starts, "right")
        tags = np.array([*(numbers[token["entity"]] for token in tokens), 0])[firsts]  # a word that was cut is outside
        before = np.append(0, tags[:-1])
        rows.append(tags - ((tags > 0) & (tags % 2 == 0) & (before != tags) & (before != tags - 1)))
    return Combined(ragged(rows), None)
