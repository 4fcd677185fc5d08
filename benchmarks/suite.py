"""The ten public sets that `benchmarks.quality` runs, and each one's usual metric."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, f1_score

if TYPE_CHECKING:  # a peer's environment lacks what the product needs
    from model.data.examples import Examples
    from model.tasks.base import Task

_RESAMPLES = 200


def _in_scope_accuracy(labels: np.ndarray, predictions: np.ndarray) -> float:
    return float((labels == predictions)[labels != "oos"].mean())


def _pearson(labels: np.ndarray, predictions: np.ndarray) -> float:
    return float(np.corrcoef(labels.astype(float), predictions.astype(float))[0, 1])


@dataclass(frozen=True)
class DataSet:
    name: str
    metric_name: str
    metric: Callable[[np.ndarray, np.ndarray], float]
    """Of the labels and the predictions, both as the files spell them."""
    is_english: bool = True

    def read_predictions(self, file: Path) -> np.ndarray:
        return pd.read_csv(file, dtype=str, keep_default_na=False, skip_blank_lines=False)["prediction"].to_numpy()

    @property
    def is_regression(self) -> bool:
        return self.metric is _pearson

    def file(self, suite: Path, split: str) -> Path:
        return suite / self.name / f"{split}.csv.gz"

    def read(self, suite: Path, split: str) -> pd.DataFrame:
        rows = pd.read_csv(self.file(suite, split), dtype=str, keep_default_na=False)
        return rows.astype({"label": float}) if self.is_regression else rows

    def examples(self, suite: Path) -> "tuple[Task, list[Examples]]":
        """The task as `init` would propose it, and its training, dev and test rows. It needs no DuckDB."""
        from model.data.examples import Examples
        from model.tasks.classification import Classification
        from model.tasks.regression import Regression

        frames = [self.read(suite, split) for split in ("train", "dev", "test")]
        text = list(frames[0].columns.drop("label"))
        classes = sorted(set(frames[0]["label"]))
        splits = []
        for rows in frames:
            labels = rows["label"] if self.is_regression else rows["label"].map(classes.index)
            texts = list(rows[text].itertuples(index=False, name=None))
            splits.append(Examples(texts, np.array(labels), np.arange(1, len(rows) + 1)))
        task = Regression(name="label", text=text)
        task = task if self.is_regression else Classification(name="label", text=text, classes=classes)
        return task.with_statistics(splits[0].labels, self.name), splits

    def score(self, labels: np.ndarray, predictions: np.ndarray) -> tuple[float, float]:
        """The metric, and its standard error over resamples of the rows."""
        resamples = np.random.default_rng(0).integers(len(labels), size=(_RESAMPLES, len(labels)))
        spread = np.std([self.metric(labels[rows], predictions[rows]) for rows in resamples])
        return self.metric(labels, predictions), float(spread)


class MultiLabelSet(DataSet):
    """A label is names joined by `;`."""

    def read(self, suite: Path, split: str) -> pd.DataFrame:
        return super().read(suite, split).rename(columns={"labels": "label"})

    def examples(self, suite: Path) -> "tuple[Task, list[Examples]]":
        from model.data.examples import Examples
        from model.tasks.multilabel import MultiLabel

        frames = [self.read(suite, split) for split in ("train", "dev", "test")]
        classes = list(frames[0]["label"].str.get_dummies(";"))
        splits = []
        for rows in frames:
            flags = rows["label"].str.get_dummies(";").reindex(columns=classes, fill_value=0).to_numpy(bool)
            splits.append(Examples(list(zip(rows["text"])), flags, np.arange(1, len(rows) + 1)))
        task = MultiLabel(name="label", text=["text"], classes=classes, metric="macro_f1")
        return task.with_statistics(splits[0].labels, self.name), splits


class TaggingSet(DataSet):
    """A text is a list of tokens, and a label is a list of BIO tags."""

    def file(self, suite: Path, split: str) -> Path:
        return suite / self.name / f"{split}.conll"

    def read(self, suite: Path, split: str) -> pd.DataFrame:
        from model.data.io.tables import Table

        table = Table(self.file(suite, split))
        return pd.DataFrame({"text": table.column("tokens"), "label": table.column("tags")}).map(json.loads)

    def read_predictions(self, file: Path) -> np.ndarray:
        rows = pd.read_csv(file)
        return rows["tags" if "tags" in rows else "prediction"].map(json.loads).to_numpy()


def _label_macro_f1(labels: np.ndarray, predictions: np.ndarray) -> float:
    matrix = pd.Series([*labels, *predictions]).str.get_dummies(";")
    matrix = matrix.drop(columns="", errors="ignore")  # a row with no label, which is not a label of its own
    return float(_MACRO_F1(*np.split(matrix.to_numpy(), 2)))


def _entity_f1(labels: np.ndarray, predictions: np.ndarray) -> float:
    from seqeval.metrics import f1_score as seqeval_f1

    return float(seqeval_f1(list(labels), list(predictions)))


_MACRO_F1 = partial(f1_score, average="macro")
SETS = {
    entry.name: entry
    for entry in (
        DataSet("clinc150", "in-scope accuracy", _in_scope_accuracy),
        DataSet("tweeteval-emotion", "macro F1", _MACRO_F1),
        DataSet("tweeteval-irony", "F1 of irony", partial(f1_score, pos_label="irony")),
        DataSet("trec", "accuracy", accuracy_score),
        DataSet("bbc-news", "accuracy", accuracy_score),
        DataSet("norec", "macro F1", _MACRO_F1, is_english=False),
        DataSet("emobank-valence", "Pearson r", _pearson),
        DataSet("wiki-nli", "accuracy", accuracy_score),
    )
}
"""Those of classification and regression."""
ALL_SETS = SETS | {
    "goemotions": MultiLabelSet("goemotions", "macro F1", _label_macro_f1),
    "wnut17": TaggingSet("wnut17", "entity F1", _entity_f1),
}
