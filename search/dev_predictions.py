"""A trial's dev predictions: a Parquet file per task, with `row`, `label`, `prediction` and class probabilities."""

from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow.parquet import ParquetFile

from model.combine import combine, probability_columns
from model.data.episodes import scored_rows
from model.data.examples import TaskData
from model.data.tasks import Task
from model.selection.pool import Outputs
from model.selection.top_classes import TOP, TopClasses, is_large

_TOP_CLASSES = [f"top_{place}_class" for place in range(1, TOP + 1)]
_TOP_PROBABILITIES = [f"top_{place}_probability" for place in range(1, TOP + 1)]


def write_dev_predictions(folder: Path, data: TaskData, predictions: np.ndarray) -> None:
    task, dev = data.task, data.dev.take(scored_rows(data.task, data.dev.labels))
    labels = np.array(task.classes, dtype=object)[dev.labels] if task.classifies else dev.labels
    if is_large(task, len(predictions)):
        top = TopClasses.of(predictions)
        columns = {"prediction": np.array(task.classes, dtype=object)[top.classes[:, 0]]}
        columns |= zip(_TOP_CLASSES + _TOP_PROBABILITIES, [*top.classes.T, *top.probabilities.T], strict=True)
    else:
        columns = combine(task, [predictions]).columns(task)
    frame = pd.DataFrame({"row": dev.rows, "label": labels, **columns})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{task.name}.parquet").write_bytes(frame.to_parquet(index=False))


def read_dev_predictions(folder: Path, task: Task, rows: int) -> Outputs:
    """As a network gives them, or their top classes. A file that can't be the task's `rows` predictions is an error."""
    with (folder / f"{task.name}.parquet").open("rb") as file:
        parquet = ParquetFile(file)

        def read(names: list[str]) -> np.ndarray:
            values = np.stack([each.to_numpy() for each in parquet.read(names, use_threads=False).columns], axis=1)
            if values.shape != (rows, len(names)) or not np.isfinite(values).all():
                raise ValueError(f"{task.name}.parquet does not hold predictions for {rows:,} rows")
            return values

        if _TOP_CLASSES[0] not in parquet.schema_arrow.names:
            return read(probability_columns(task)) if task.classifies else read(["prediction"])[:, 0]
        top = TopClasses(read(_TOP_CLASSES), read(_TOP_PROBABILITIES), len(task.classes))
    if top.classes.min() < 0 or top.classes.max() >= top.class_count:
        raise ValueError(f"{task.name}.parquet has classes that the task lacks")
    return top
