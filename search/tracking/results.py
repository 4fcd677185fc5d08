"""Reads what came of a search, finished or not, and adds what is made from it to its parent run."""

import json
import math
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from model.errors import InputError
from search.description import FOLDER, Description
from search.records import TrialRecord
from search.tracking import models
from search.tracking.runs import DESCRIBED, RECORD, WEIGHTS, best_scores, find_runs, local_folder

Item = TypeVar("Item")
Result = TypeVar("Result")
_ENSEMBLE = "ensemble.json"
_FETCHES_AT_ONCE = 8


@dataclass(frozen=True)
class ScoredTrial:
    number: int
    run_id: str
    status: str
    scores: dict[str, float]
    has_weights: bool
    run: Run = field(repr=False, compare=False)

    @property
    def finalist_of(self) -> int | None:
        number = self.run.data.tags.get("trial.finalist_of")
        return None if number is None else int(number)

    def trains(self, task: str) -> bool:
        return float(self.run.data.params.get(f"{task}.weight", 1)) > 0


class SearchResults:
    def __init__(self, client: MlflowClient, experiment: Experiment) -> None:
        self._client = client
        self.name: str = experiment.name
        parent, trials = find_runs(client, experiment)
        if parent is None or parent.data.tags.get(DESCRIBED) in (None, "changing"):
            raise InputError(
                f"MLflow has only part of the search {self.name!r}. Run the search again to send the rest."
            )
        self._parent = parent
        self._trials = {number: run for number, run in sorted(trials.items()) if run.info.lifecycle_stage == "active"}

    @property
    def is_finished(self) -> bool:
        return bool(self._parent.info.status == "FINISHED")

    @cached_property
    def description(self) -> Description:
        def read(folder: Path) -> Description:
            files = (file for file in folder.rglob("*") if file.is_file())
            return Description.from_files({file.relative_to(folder).as_posix(): file.read_bytes() for file in files})

        return _read(self._parent, FOLDER, read)

    def scored_trials(self) -> list[ScoredTrial]:
        """The trials whose dev predictions are stored, best first."""
        trials = [
            ScoredTrial(number, run.info.run_id, tags["trial.status"], best_scores(run), tags[WEIGHTS] == "kept", run)
            for number, run in self._trials.items()
            if (tags := run.data.tags).get(WEIGHTS) in ("kept", "dropped")
        ]
        usable = [trial for trial in trials if math.isfinite(trial.scores.get("mean", math.nan))]
        return sorted(usable, key=lambda trial: (-trial.scores["mean"], trial.number))

    def records(self) -> list[TrialRecord]:
        def record(run: Run) -> TrialRecord:
            return _read(run, RECORD, lambda file: TrialRecord(**json.loads(file.read_bytes())))

        return _each(record, (run for run in self._trials.values() if "trial.status" in run.data.tags))

    def read_dev(self, trials: Iterable[ScoredTrial], read: Callable[[Path], Result]) -> list[Result]:
        """What `read` makes of each trial's `dev` folder."""
        return _each(lambda trial: _read(trial.run, "dev", read), trials)

    def download_model(self, trial: ScoredTrial, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            _download(trial.run, "model", scratch).rename(target)

    def last_ensemble(self) -> dict[str, Any] | None:
        """The summary of the ensemble that was logged last."""
        if _ENSEMBLE not in [entry.path for entry in self._client.list_artifacts(self._parent.info.run_id)]:
            return None
        return _read(self._parent, _ENSEMBLE, lambda file: json.loads(file.read_bytes()))

    def log_text(self, text: str, name: str) -> None:
        with models.explaining(f"{name} could not be logged"):
            self._client.log_text(self._parent.info.run_id, text, name)

    def log_ensemble(self, summary: dict[str, Any], package: Path | None, register_as: str | None) -> str | None:
        """Returns the address to serve `package` from."""
        self.log_text(json.dumps(summary, indent=2), _ENSEMBLE)
        return models.log_model(self._client, self._parent, package, register_as) if package else None


def _each(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(_FETCHES_AT_ONCE) as threads:
        return list(threads.map(work, items))


def _read(run: Run, artifact: str, read: Callable[[Path], Result]) -> Result:
    with models.explaining(f"Could not read {artifact!r} of MLflow run {run.info.run_id}"):
        if folder := local_folder(run.info.artifact_uri):
            return read(folder / artifact)
        with tempfile.TemporaryDirectory() as scratch:
            return read(_download(run, artifact, scratch))


def _download(run: Run, artifact: str, folder: str) -> Path:
    with models.explaining(f"Could not fetch {artifact!r} of MLflow run {run.info.run_id}"):
        return Path(get_artifact_repository(run.info.artifact_uri).download_artifacts(artifact, folder))
