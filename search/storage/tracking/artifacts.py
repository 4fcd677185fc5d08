"""Fetches one of a run's artifacts, and tells a missing or damaged one from a store that does not answer."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from mlflow.entities import Run
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from search.storage.tracking import models
from search.storage.tracking.address import brief
from search.storage.tracking.runs import local_folder
from search.utils.errors import SearchError

Result = TypeVar("Result")
Moved = tuple[str, str] | None
"""The recorded and the current prefix of the artifacts' addresses, if they have moved since they were recorded."""


class Unreadable(SearchError):
    """The store answered, and an artifact is missing from it or damaged."""

    def __init__(self, run: Run, artifact: str, damage: Exception | None = None) -> None:
        state = f"damaged ({brief(damage)})" if damage else "missing"
        super().__init__(f"The artifact {artifact!r} of MLflow run {run.info.run_id} is {state}.")
        self.run = run


def artifacts_address(run: Run, moved: Moved) -> str:
    """Where the run's artifacts are now. Every artifact is reached through this."""
    recorded: str = run.info.artifact_uri
    return moved[1] + recorded.removeprefix(moved[0]) if moved and recorded.startswith(moved[0]) else recorded


def read_artifact(run: Run, moved: Moved, artifact: str, read: Callable[[Path], Result]) -> Result:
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


def download_artifact(run: Run, moved: Moved, artifact: str, folder: str) -> Path:
    with models.explaining(f"Could not fetch {artifact!r} of MLflow run {run.info.run_id}"):
        try:
            return Path(get_artifact_repository(artifacts_address(run, moved)).download_artifacts(artifact, folder))
        except Exception as error:  # stores differ in how they say "no such file", so a listing decides
            if is_stored(run, moved, artifact):
                raise
            raise Unreadable(run, artifact) from error


def is_stored(run: Run, moved: Moved, artifact: str) -> bool:
    with models.explaining(f"Could not list the artifacts of MLflow run {run.info.run_id}"):
        entries = get_artifact_repository(artifacts_address(run, moved)).list_artifacts(
            artifact.rpartition("/")[0] or None
        )
    return artifact in [entry.path for entry in entries]
