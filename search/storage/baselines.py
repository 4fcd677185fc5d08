"""The baselines in a search's folder. Each has a record, dev predictions and, for a probe that is kept, a model."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from model.tasks_file.task_data import TaskData
from model.utils.files import atomic
from search.storage.dev_predictions import write_dev_predictions
from search.storage.folder import SearchFolder
from search.trials.record import BASELINES, TrialRecord

RECORD = "record.json"


def write_baseline(
    folder: SearchFolder,
    record: TrialRecord,
    data: Sequence[TaskData],
    predictions: Mapping[str, np.ndarray],
    write_model: Callable[[Path], None] | None = None,
) -> None:
    with atomic(folder.baseline(record.number)) as draft:
        for item in data:
            write_dev_predictions(draft / "dev", item, predictions[item.task.name])
        if write_model:
            write_model(draft / "model")
        (draft / RECORD).write_text(json.dumps(record.model_dump()), encoding="utf-8")


def read_baselines(folder: SearchFolder) -> dict[int, TrialRecord]:
    """The stored baselines' records by number. One that is missing or damaged is left out, to be fitted again."""
    records = {}
    for number in BASELINES:
        with suppress(FileNotFoundError, ValueError):
            records[number] = TrialRecord(**json.loads((folder.baseline(number) / RECORD).read_bytes()))
    return records
