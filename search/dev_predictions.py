"""A trial's dev predictions: a Parquet file per task, with `row`, `label`, `prediction` and class probabilities."""

from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow.parquet import ParquetFile

from model.combine import combine, probability_columns
from model.data.episodes import scored_rows
from model.data.examples import TaskData
from model.data.tasks import Task


def write_dev_predictions(folder: Path, data: TaskData, predictions: np.ndarray) -> None:
    task, dev = data.task, data.dev.take(scored_rows(data.task, data.dev.labels))
    labels = np.array(task.classes, dtype=object)[dev.labels] if task.classifies else dev.labels
    frame = pd.DataFrame({"row": dev.rows, "label": labels, **combine(task, [predictions]).columns(task)})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{task.name}.parquet").write_bytes(frame.to_parquet(index=False))


def read_dev_predictions(folder: Path, task: Task) -> np.ndarray:
    """As a network gives them."""
    columns = probability_columns(task) if task.classifies else ["prediction"]
    with (folder / f"{task.name}.parquet").open("rb") as file:
        table = ParquetFile(file).read(columns, use_threads=False)
    values = np.stack([column.to_numpy() for column in table.columns], axis=1)
    return values if task.classifies else values[:, 0]
