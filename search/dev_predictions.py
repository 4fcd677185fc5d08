"""A trial's dev predictions: a Parquet file per task, with `row`, `label`, `prediction` and class probabilities."""

from pathlib import Path

import numpy as np
import pandas as pd

from model.combine import combine, probability_columns
from model.data.examples import TaskData
from model.data.tasks import Task


def write_dev_predictions(folder: Path, data: TaskData, predictions: np.ndarray) -> None:
    task = data.task
    labels = np.array(task.classes, dtype=object)[data.dev.labels] if task.classifies else data.dev.labels
    frame = pd.DataFrame({"row": data.dev.rows, "label": labels, **combine(task, [predictions]).columns(task)})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{task.name}.parquet").write_bytes(frame.to_parquet(index=False))


def read_dev_predictions(folder: Path, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """The predictions as a network gives them, and the labels as class indices or values."""
    with (folder / f"{task.name}.parquet").open("rb") as file:
        frame = pd.read_parquet(file)
    if task.classifies:
        return frame[probability_columns(task)].to_numpy(), pd.Index(task.classes).get_indexer(frame["label"])
    return frame["prediction"].to_numpy(), frame["label"].to_numpy()
