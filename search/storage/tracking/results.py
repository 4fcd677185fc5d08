"""Reads a search's results from MLflow, whether or not it has finished, and logs ensembles and reports to it."""

import json
import logging
import math
import stat
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from model.ensemble.candidates import Outputs
from model.errors import InputError
from search.storage.description import FOLDER, WITH_TEXTS, Description
from search.storage.tracking import models
from search.storage.tracking.artifacts import (
    Moved,
    Result,
    Unreadable,
    artifacts_address,
    check_model,
    download_artifact,
    is_stored,
    read_artifact,
    read_baseline,
    read_dev,
    read_record,
    read_task_best,
)
from search.storage.tracking.pages import REPORT_FILE, link_ensemble, link_report
from search.storage.tracking.runs import (
    DESCRIBED,
    FITTED,
    WEIGHTS,
    artifact_of,
    best_scores,
    find_runs,
    has_weights,
    kept_steps,
    local_folder,
)
from search.trials.candidates import (
    BASELINE_LABELS,
    Baseline,
    Candidate,
    CandidateId,
    Checkpoint,
    Source,
    ranked_baselines,
    task_bests_of,
)
from search.trials.record import TrialRecord
from search.utils.errors import SearchError

_ENSEMBLE = "ensemble.json"
_FETCHES_AT_ONCE = 8

logger = logging.getLogger(__name__)


class SearchResults:
    """One search's description, trial records, dev predictions and weights, as MLflow holds them.

    The runs are listed once, when this is made, and artifacts are read on first use. A trial with a missing or damaged
    artifact is left out of everything, with a warning.
    """

    def __init__(self, client: MlflowClient, experiment: Experiment, moved: Moved | None) -> None:
        self._client = client
        self._moved = moved
        self._left_out: dict[Source, str] = {}
        self.name: str = experiment.name
        self.search_id: str = experiment.tags["search.id"]
        parent, trials, baselines = find_runs(client, experiment)
        if parent is None or parent.data.tags.get(DESCRIBED) in (None, "changing"):
            raise InputError(
                f"MLflow has only part of the search {self.name!r}. Run the search again to send the rest."
            )
        self._parent = parent
        self._trials = {number: run for number, run in sorted(trials.items()) if run.info.lifecycle_stage == "active"}
        self._baselines = {
            name: run
            for name, run in sorted(baselines.items())
            if run.info.lifecycle_stage == "active" and run.data.tags.get(FITTED, "changing") != "changing"
        }
        self._runs: dict[Source, Run] = dict([*self._baselines.items(), *self._trials.items()])
        self._sources = {run.info.run_id: source for source, run in self._runs.items()}

    @property
    def is_finished(self) -> bool:
        return bool(self._parent.info.status == "FINISHED")

    @cached_property
    def description(self) -> Description:
        try:
            return self.read_description(Description.from_folder)
        except Unreadable as error:
            raise SearchError(f"{error} It describes the search: restore it, or its folder, from a copy.") from error

    @property
    def has_local_artifacts(self) -> bool:
        return local_folder(self._parent.info.artifact_uri) is not None

    def with_texts(self, local_artifacts: Path) -> "SearchResults":
        """These results, with any texts that MLflow was not sent, if the search's `local_artifacts` have them."""
        folder = local_artifacts / WITH_TEXTS / self._parent.data.tags[DESCRIBED]
        if not folder.is_dir():
            return self
        results = copy(self)
        try:
            results.description = Description.from_folder(folder)
        except (ValueError, KeyError) as error:
            raise SearchError(f"{folder} is damaged: {error}. Delete it, and run the search again.") from error
        return results

    def read_description(self, read: Callable[[Path], Result]) -> Result:
        """Call `read` on a local folder with the description's files, and return its result."""
        return read_artifact(self._parent, self._moved, FOLDER, read)

    @property
    def left_out(self) -> list[str]:
        """A sentence on each baseline and trial that has been left out so far."""
        return [self._left_out[source] for source in self._runs if source in self._left_out]

    def leave_out(self, damage: Unreadable) -> None:
        """Leave the trial or baseline that has this damage out of all later results, and tell the user."""
        source = self._sources[damage.run.info.run_id]
        name = f"Trial {source}" if isinstance(source, int) else f"The baseline {BASELINE_LABELS[source]}"
        self._left_out[source] = f"{name} is left out. {damage}"
        logger.warning(self._left_out[source])

    def records(self) -> list[TrialRecord]:
        """The record of every trial that has started and is not left out, in order of number."""
        records, _ = self._trial_files
        return [record for number, record in records.items() if number not in self._left_out]

    def status(self, number: int) -> str:
        """The trial's status as MLflow shows it, which tells a `running` trial from a `paused` one."""
        return str(self._trials[number].data.tags["trial.status"])

    def best_checkpoints(self) -> list[Checkpoint]:
        """The best checkpoint of each trial whose dev predictions are stored, best first."""
        _, predictions = self._trial_files
        scored = [record for record in self.records() if record.best and record.number in predictions]
        checkpoints = [_stored_best(record, self._trials[record.number]) for record in scored]
        return sorted(checkpoints, key=lambda checkpoint: -checkpoint.objective)

    def task_bests(self) -> list[Checkpoint]:
        """The checkpoints that are kept for one task's sake."""
        checkpoints = [checkpoint for record in self.records() for checkpoint in task_bests_of(record)]
        return [checkpoint for checkpoint in checkpoints if checkpoint.id in self._task_best_predictions]

    def baselines(self) -> list[Baseline]:
        """TF-IDF and the frozen probe, best first. A search may have neither."""
        stored = [baseline for baseline, _ in self._baseline_files.values()]
        return ranked_baselines(baseline for baseline in stored if baseline.name not in self._left_out)

    def dev_predictions(self, candidate: Candidate) -> dict[str, Outputs]:
        """The stored dev predictions of one of `best_checkpoints`, `task_bests` or `baselines`, by task."""
        if not isinstance(candidate, Checkpoint):
            _, predictions = self._baseline_files[candidate.source]
            return predictions
        if candidate.is_task_best:
            return self._task_best_predictions[candidate.id]
        _, by_trial = self._trial_files
        return by_trial[candidate.source]

    @cached_property
    def _trial_files(self) -> tuple[dict[Source, TrialRecord], dict[Source, dict[str, Outputs]]]:
        """Records and dev predictions are read together, so that every command leaves out the same trials."""
        about = self.description
        started = [run for run in self._trials.values() if "trial.status" in run.data.tags]
        scored = self._scored_runs()
        records = self._read_all(started, lambda run: read_record(run, self._moved))
        self._read_all(filter(has_weights, scored), lambda run: check_model(run, self._moved))
        return records, self._read_all(scored, lambda run: read_dev(run, self._moved, about))

    @cached_property
    def _task_best_predictions(self) -> dict[CandidateId, dict[str, Outputs]]:
        found = {}
        for record in self.records():
            run = self._trials[record.number]
            for checkpoint in task_bests_of(record):
                try:
                    if checkpoint.point.step in kept_steps(run):
                        found[checkpoint.id] = read_task_best(run, self._moved, self.description, checkpoint)
                except Unreadable as damage:
                    logger.warning(f"The checkpoint of {checkpoint.label} is left out. {damage}")
        return found

    @cached_property
    def _baseline_files(self) -> dict[Source, tuple[Baseline, dict[str, Outputs]]]:
        about = self.description
        return self._read_all(
            self._baselines.values(), lambda run: (read_baseline(run, self._moved), read_dev(run, self._moved, about))
        )

    def _read_all(self, runs: Iterable[Run], read: Callable[[Run], Result]) -> dict[Source, Result]:
        """Call `read` on each run, in threads, and return the results by source. Damaged runs are left out."""
        by_source = {self._sources[run.info.run_id]: run for run in runs}
        found = {}
        with ThreadPoolExecutor(_FETCHES_AT_ONCE) as threads:
            futures = {
                source: threads.submit(read, run) for source, run in by_source.items() if source not in self._left_out
            }
            try:
                for source, future in futures.items():
                    try:
                        found[source] = future.result()
                    except Unreadable as damage:
                        self.leave_out(damage)
            finally:
                threads.shutdown(cancel_futures=True)  # a server that is down would time out once for every trial
        return found

    def _scored_runs(self) -> list[Run]:
        """The runs of trials that have ended or were paused, and have a score."""
        stored = (run for run in self._trials.values() if run.data.tags.get(WEIGHTS) in ("kept", "dropped"))
        return [run for run in stored if math.isfinite(best_scores(run).get("mean", math.nan))]

    def download_model(self, candidate: Candidate, target: Path, check: Callable[[Path], Exception | None]) -> None:
        """Copy the candidate's model folder to `target`.

        `check` is called on the copy, and returns the damage that it finds, if any. That is raised as `Unreadable`.
        """
        run = self._runs[candidate.source]
        artifact = artifact_of(candidate, "model")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            download_artifact(run, self._moved, artifact, scratch).rename(target)
        for file in target.iterdir():  # copies of a read-only store's files are read-only too
            file.chmod(file.stat().st_mode | stat.S_IWUSR)
        if damage := check(target):
            raise Unreadable(run, artifact, damage) from damage

    def last_ensemble(self) -> dict[str, Any] | None:
        """The summary of the ensemble that was logged last. None if there is none, or if it is damaged."""
        if not is_stored(self._parent, self._moved, _ENSEMBLE):
            return None
        try:
            return read_artifact(self._parent, self._moved, _ENSEMBLE, lambda file: json.loads(file.read_bytes()))
        except Unreadable as damage:
            logger.warning(f"{damage} `python -m search.ensemble` writes it again.")
            return None

    def log_text(self, text: str, name: str) -> None:
        """Store `text` as the parent run's artifact `name`."""
        with models.explaining(models.NO_COPY), tempfile.TemporaryDirectory() as scratch:
            Path(scratch, name).write_text(text, encoding="utf-8")
            get_artifact_repository(artifacts_address(self._parent, self._moved)).log_artifact(str(Path(scratch, name)))

    def log_report(self, page: str) -> None:
        self.log_text(page, REPORT_FILE)
        with models.explaining(models.NO_COPY):
            link_report(self._client, self._parent.info.experiment_id, self._parent.info.run_id)

    def log_ensemble(self, summary: dict[str, Any], package: Path | None, register_as: str | None) -> str | None:
        """Log an ensemble's summary and any MLflow model `package`. Returns the address to serve that from, or None."""
        self.log_text(json.dumps(summary, indent=2), _ENSEMBLE)
        if not package:
            return None
        if self._moved:  # MLflow would write to the old place, among the original's files
            raise SearchError(f"{models.NO_COPY}: it keeps this search's models where the search first ran.")
        model_id, address = models.log_model(self._client, self._parent, package, summary, register_as)
        with models.explaining(models.NO_COPY):
            link_ensemble(self._client, self._parent.info.experiment_id, model_id)
        return address


def _stored_best(record: TrialRecord, run: Run) -> Checkpoint:
    """The trial's best checkpoint, with the step, scores and `has_weights` that match the run's artifacts.

    A resumed trial's record can be ahead of its artifacts, which date from its pause until it ends.
    """
    assert record.best
    step = int(run.data.tags["trial.best_step"])
    point = record.best.model_copy(update={"scores": best_scores(run), "step": step})
    return Checkpoint.of(record, point).changed(has_weights=has_weights(run))
