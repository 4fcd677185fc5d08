"""Reads a run's artifacts, and tells a missing or damaged one from a store that does not answer."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from mlflow.entities import Run
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from safetensors import safe_open

from model.ensemble.candidates import Outputs
from model.utils import model_files
from search.storage.description import Description
from search.storage.dev_predictions import read_dev_predictions
from search.storage.folder import RECORD
from search.storage.tracking import models
from search.storage.tracking.address import brief
from search.storage.tracking.runs import artifact_of, has_weights, local_folder
from search.trials.candidates import Baseline, BaselineName, Checkpoint
from search.trials.record import TrialRecord
from search.utils.errors import SearchError

Result = TypeVar("Result")


class Moved(NamedTuple):
    """Where MLflow says that a search's artifacts are, and where they are now."""

    recorded: str
    current: str


class Unreadable(SearchError):
    """The store answered, and an artifact is missing from it or damaged."""

    def __init__(self, run: Run, artifact: str, damage: Exception | None = None) -> None:
        state = f"damaged ({brief(damage)})" if damage else "missing"
        super().__init__(f"The artifact {artifact!r} of MLflow run {run.info.run_id} is {state}.")
        self.run = run


def artifacts_address(run: Run, moved: Moved | None) -> str:
    """Where the run's artifacts are now. Every artifact is reached through this."""
    address: str = run.info.artifact_uri
    if moved and address.startswith(moved.recorded):
        return moved.current + address.removeprefix(moved.recorded)
    return address


def read_artifact(run: Run, moved: Moved | None, artifact: str, read: Callable[[Path], Result]) -> Result:
    """Call `read` on a local path to the artifact, which is downloaded if need be, and return its result.

    Raises `Unreadable` if the artifact is missing or damaged, and `SearchError` for any other failure.
    """

    def parse(path: Path) -> Result:
        if not path.exists():
            raise Unreadable(run, artifact)
        try:
            return read(path)
        except FileNotFoundError as error:
            raise Unreadable(run, f"{artifact}/{Path(error.filename).name}") from error
        except Exception as error:  # each format has its own errors
            if isinstance(error, MemoryError) or getattr(error, "errno", None):  # this machine's fault, not the file's
                raise
            raise Unreadable(run, artifact, error) from error

    with models.explaining(f"Could not read {artifact!r} of MLflow run {run.info.run_id}"):
        if folder := local_folder(artifacts_address(run, moved)):
            return parse(folder / artifact)
        with tempfile.TemporaryDirectory() as scratch:
            return parse(download_artifact(run, moved, artifact, scratch))


def download_artifact(run: Run, moved: Moved | None, artifact: str, folder: str) -> Path:
    with models.explaining(f"Could not fetch {artifact!r} of MLflow run {run.info.run_id}"):
        try:
            return Path(get_artifact_repository(artifacts_address(run, moved)).download_artifacts(artifact, folder))
        except Exception as error:  # stores differ in how they say "no such file", so a listing decides
            if is_stored(run, moved, artifact):
                raise
            raise Unreadable(run, artifact) from error


def is_stored(run: Run, moved: Moved | None, artifact: str) -> bool:
    with models.explaining(f"Could not list the artifacts of MLflow run {run.info.run_id}"):
        parent = artifact.rpartition("/")[0] or None
        entries = get_artifact_repository(artifacts_address(run, moved)).list_artifacts(parent)
    return artifact in [entry.path for entry in entries]


_MODEL_FILES = model_files.MANIFEST, model_files.TOKENIZER, model_files.WEIGHTS


def read_record(run: Run, moved: Moved | None) -> TrialRecord:
    record = read_artifact(run, moved, RECORD, lambda file: TrialRecord(**json.loads(file.read_bytes())))
    return record.changed(run_id=run.info.run_id)


def read_baseline(run: Run, moved: Moved | None) -> Baseline:
    name = cast(BaselineName, run.data.tags["baseline"])
    baseline = read_artifact(run, moved, RECORD, lambda file: Baseline.from_stored(name, json.loads(file.read_bytes())))
    return baseline.changed(run_id=run.info.run_id)


def read_dev(run: Run, moved: Moved | None, about: Description, artifact: str = "dev") -> dict[str, Outputs]:
    """The stored dev outputs, by task."""
    counts = about.dev_prediction_counts

    def read(folder: Path) -> dict[str, Outputs]:
        return {task.name: read_dev_predictions(folder, task, counts[task.name]) for task in about.tasks}

    return read_artifact(run, moved, artifact, read)


def read_task_best(run: Run, moved: Moved | None, about: Description, checkpoint: Checkpoint) -> dict[str, Outputs]:
    """The dev outputs of a checkpoint that is kept for one task's sake, once its model has been checked."""
    check_model(run, moved, artifact_of(checkpoint, "model"))
    return read_dev(run, moved, about, artifact_of(checkpoint, "dev"))


def check_model(run: Run, moved: Moved | None, model: str = "model") -> None:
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
