"""What `transformers.Trainer` needs for each kind of set: its rows, its model, and how its outputs are read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import transformers

from benchmarks.suite import DataSet, MultiLabelSet, TaggingSet
from model.data.ragged import ragged

_MAX_LENGTH = 128
_NO_LOSS = -100
_SPLITS = ("train", "dev", "test")
_THRESHOLDS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Job:
    splits: list[Rows]
    """The training, dev and test rows."""
    size: int
    spell: Callable[[Any, Any], tuple[np.ndarray, np.ndarray]]
    """From Trainer's results on some rows and on dev, to those rows' labels and predictions as the files spell them."""
    parts: dict[str, Any] = field(default_factory=dict)
    """Arguments of `Trainer` that differ from a classifier's."""


def job_for(data: DataSet, suite: Path, encoder: str) -> Job:
    make = _tagging if isinstance(data, TaggingSet) else _multilabel if isinstance(data, MultiLabelSet) else _one_label
    return make(data, suite, encoder)


def _rows(encoder: str, texts: list[list[str]], labels: np.ndarray) -> Rows:
    tokens = transformers.AutoTokenizer.from_pretrained(encoder)(*texts, truncation=True, max_length=_MAX_LENGTH)
    return [{key: tokens[key][row] for key in tokens} | {"labels": label} for row, label in enumerate(labels.tolist())]


def _one_label(data: DataSet, suite: Path, encoder: str) -> Job:
    task, splits = data.examples(suite)
    rows = [
        _rows(
            encoder,
            list(map(list, zip(*split.texts, strict=True))),
            split.labels if task.classes else (split.labels - task.mean) / task.deviation,
        )
        for split in splits
    ]

    def spell(result: Any, dev: Any) -> tuple[np.ndarray, np.ndarray]:
        if task.classes:
            return task.format_labels(result.label_ids), task.format_labels(result.predictions.argmax(axis=1))
        return result.label_ids, result.predictions.ravel() * task.deviation + task.mean

    return Job(rows, len(task.classes) or 1, spell)


def _multilabel(data: DataSet, suite: Path, encoder: str) -> Job:
    """One threshold for all labels is chosen on dev. At the usual 0.5, a short run gives no rare label at all."""
    frames = [data.read(suite, split) for split in _SPLITS]
    matrix = pd.concat(frames, keys=_SPLITS)["label"].str.get_dummies(";").astype(float)
    names = matrix.columns.to_numpy(object)
    rows = [
        _rows(encoder, [frame["text"].tolist()], matrix.loc[split].to_numpy())
        for split, frame in zip(_SPLITS, frames, strict=True)
    ]

    def at(result: Any, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        both = result.label_ids > 0, 1 / (1 + np.exp(-result.predictions)) >= threshold
        true, given = (ragged(";".join(names[row]) for row in matrix) for matrix in both)
        return true, given

    def spell(result: Any, dev: Any) -> tuple[np.ndarray, np.ndarray]:
        return at(result, max(_THRESHOLDS, key=lambda threshold: data.metric(*at(dev, threshold))))

    return Job(rows, matrix.shape[1], spell)


def _tagging(data: DataSet, suite: Path, encoder: str) -> Job:
    """Each word's tag is on its first token."""
    frames = [data.read(suite, split) for split in _SPLITS]
    tags = sorted({tag for row in frames[0]["label"] for tag in row})
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder, add_prefix_space=True)

    def as_row(words: list[str], own: list[str]) -> dict[str, Any]:
        known = [word if tokenizer.tokenize(word) else tokenizer.unk_token for word in words]
        tokens = tokenizer(known, is_split_into_words=True)
        places = pairwise([None, *tokens.word_ids()])
        return {
            **tokens,
            "labels": [_NO_LOSS if word in (None, last) else tags.index(own[word]) for last, word in places],
        }

    def spell(result: Any, dev: Any) -> tuple[np.ndarray, np.ndarray]:
        firsts = result.label_ids != _NO_LOSS
        both = (result.label_ids, result.predictions.argmax(axis=2))
        true, given = (
            ragged([tags[n] for n in row[own]] for row, own in zip(matrix, firsts, strict=True)) for matrix in both
        )
        return true, given

    parts = {
        "model_init": lambda: transformers.AutoModelForTokenClassification.from_pretrained(
            encoder, num_labels=len(tags)
        ),
        "data_collator": transformers.DataCollatorForTokenClassification(tokenizer),
    }
    return Job([list(map(as_row, frame["text"], frame["label"])) for frame in frames], len(tags), spell, parts)
