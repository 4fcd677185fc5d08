"""Reads and checks the files of a trial's run: its record, its dev predictions and its models."""

import json
from pathlib import Path

from mlflow.entities import Run
from safetensors import safe_open

from model.ensemble.candidates import Outputs
from model.utils import model_files
from search.storage.baselines import RECORD
from search.storage.description import Description
from search.storage.dev_predictions import read_dev_predictions
from search.storage.tracking.artifacts import Moved, Unreadable, artifacts_address, is_stored, read_artifact
from search.storage.tracking.runs import artifact_of, has_weights, local_folder
from search.trials.record import TrialRecord

_MODEL_FILES = model_files.MANIFEST, model_files.TOKENIZER, model_files.WEIGHTS


def read_record(run: Run, moved: Moved) -> TrialRecord:
    record = read_artifact(run, moved, RECORD, lambda file: TrialRecord(**json.loads(file.read_bytes())))
    return record.changed(run_id=run.info.run_id)


def read_dev(run: Run, moved: Moved, about: Description, artifact: str = "dev") -> dict[str, Outputs]:
    """The stored dev outputs, by task."""
    counts = about.dev_prediction_counts

    def read(folder: Path) -> dict[str, Outputs]:
        return {task.name: read_dev_predictions(folder, task, counts[task.name]) for task in about.tasks}

    return read_artifact(run, moved, artifact, read)


def read_task_best(run: Run, moved: Moved, about: Description, checkpoint: TrialRecord) -> dict[str, Outputs]:
    """The dev outputs of a checkpoint that is kept for one task's sake, once its model has been checked."""
    check_model(run, moved, artifact_of(checkpoint, "model"))
    return read_dev(run, moved, about, artifact_of(checkpoint, "dev"))


def check_model(run: Run, moved: Moved, model: str = "model") -> None:
    """Raise `Unreadable` if a model file is missing or, in a local store, does not parse. Nothing is downloaded."""
    for name in _MODEL_FILES:
        if not is_stored(run, moved, f"{model}/{name}"):
            raise Unreadable(run, f"{model}/{name}")
    if local_folder(artifacts_address(run, moved)):
        read_artifact(run, moved, model, _open_model_files)


def is_damaged(run: Run, about: Description) -> bool:
    """Whether a trial has a missing or damaged artifact. A store that does not answer is a `SearchError`."""
    try:
        read_record(run, None)
        read_dev(run, None, about)
        if has_weights(run):
            check_model(run, None)
    except Unreadable:
        return True
    return False


def _open_model_files(folder: Path) -> None:
    """Parse the JSON files and the weights' header, so that a damaged one raises an error."""
    *texts, weights = (folder / name for name in _MODEL_FILES)
    for file in texts:
        json.loads(file.read_bytes())
    with weights.open("rb"), safe_open(weights, "numpy"):  # safe_open alone can't tell denied access from damage
        pass
