"""A trial's dev predictions: a Parquet file per task, with `row`, `label`, `prediction` and class probabilities."""

from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow.parquet import ParquetFile

from model.data.ragged import flat
from model.ensemble.candidates import Outputs
from model.ensemble.top_classes import TOP, TopClasses, is_large
from model.tasks.base import Task
from model.tasks_file.task_data import TaskData

_TOP_CLASSES = [f"top_{place}_class" for place in range(1, TOP + 1)]
_TOP_PROBABILITIES = [f"top_{place}_probability" for place in range(1, TOP + 1)]


def write_dev_predictions(folder: Path, data: TaskData, predictions: np.ndarray) -> None:
    """Write one task's network outputs to `<task>.parquet` in `folder`.

    A task with very many classes stores only each row's likeliest ones.
    """
    task = data.task
    dev = data.dev.take(task.scored_rows(data.dev.labels))
    if is_large(task, len(predictions)):
        top = TopClasses.of(predictions)
        columns = {"prediction": task.format_labels(top.classes[:, 0])}
        columns |= zip(_TOP_CLASSES + _TOP_PROBABILITIES, [*top.classes.T, *top.probabilities.T], strict=True)
    else:
        columns = task.columns(task.tuned([predictions], dev.labels).combine([predictions]))
    frame = pd.DataFrame({"row": dev.rows, "label": task.format_labels(dev.labels), **columns})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{task.name}.parquet").write_bytes(frame.to_parquet(index=False))


def read_dev_predictions(folder: Path, task: Task, rows: int) -> Outputs:
    """Read back one task's network outputs, or its `TopClasses` if only those were stored.

    Raises `ValueError` unless the file holds exactly `rows` valid predictions for the task.
    """
    with (folder / f"{task.name}.parquet").open("rb") as file:
        parquet = ParquetFile(file)

        def read(names: list[str]) -> np.ndarray:
            columns = parquet.read(names, use_threads=False).columns
            values = np.stack([column.to_numpy() for column in columns], axis=1)
            if values.shape != (rows, len(names)) or not np.isfinite(flat(values.ravel())).all():
                raise ValueError(f"{task.name}.parquet does not hold predictions for {rows:,} rows")
            return values

        if _TOP_CLASSES[0] not in parquet.schema_arrow.names:
            return task.read_outputs(read)
        top = TopClasses(read(_TOP_CLASSES), read(_TOP_PROBABILITIES), len(task.classes))
    if top.classes.min() < 0 or top.classes.max() >= top.class_count:
        raise ValueError(f"{task.name}.parquet has classes that the task lacks")
    return top
