"""One search's runs: a parent, and a child per trial. Every write can be repeated without harm."""

import json
import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag, ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from model.data.tasks import Task
from model.files import flush
from search.cli import SearchError
from search.records import Point, TrialRecord, ranked

_MLFLOW_STATUS = {"finished": "FINISHED", "stopped early": "FINISHED", "failed": "FAILED", "paused": "KILLED"}
_STATE, _WEIGHTS = "trial.revision", "trial.weights"


@dataclass(frozen=True)
class KeptTrial:
    number: int
    run_id: str
    status: str
    scores: dict[str, float]


class TrackedSearch:
    def __init__(self, client: MlflowClient, experiment: Experiment) -> None:
        self._client, self._experiment = client, experiment.experiment_id
        self.name: str = experiment.name
        runs = list(self._all_runs())
        self._parent = next((run for run in runs if "search.parent" in run.data.tags), None)
        self._trials = {int(run.data.tags["trial.number"]): run for run in runs if "trial.number" in run.data.tags}

    @property
    def _parent_id(self) -> str:
        assert self._parent
        return str(self._parent.info.run_id)

    def begin(self, about: dict[str, Any]) -> None:
        """`about` has the search's `space`, `tasks` and `baselines`."""
        if self._parent is None:
            self._parent = self._client.create_run(self._experiment, tags={"search.parent": "true"}, run_name=self.name)
        if self._parent.info.lifecycle_stage != "active":  # deleted in the UI
            self._client.restore_run(self._parent_id)
        self._client.update_run(self._parent_id, "RUNNING")
        self._client.log_dict(self._parent_id, about["space"], "space.yaml")
        if "search.described" not in self._parent.data.tags:
            self._client.log_dict(self._parent_id, {key: about[key] for key in ("tasks", "baselines")}, "tasks.json")
            baselines = _metrics("baseline/", about["baselines"], time.time(), 0)
            self._client.log_batch(self._parent_id, baselines, tags=[RunTag("search.described", "true")])

    def finish(self, records: Sequence[TrialRecord], status: str) -> None:
        if best := ranked(records)[:1]:
            assert best[0].best
            # Not `best/`, so that sorting the table by that column puts a trial first.
            scores = _metrics("winner/", best[0].best.scores, time.time(), 0)
            self._client.log_batch(self._parent_id, scores, tags=[RunTag("search.best_trial", str(best[0].number))])
        self._client.set_terminated(self._parent_id, status)

    def publish(self, record: TrialRecord, files: Path | None, keep: bool, live: bool) -> None:
        """Bring the trial's run up to date. `files` has its `dev` and `model` folders, unless they were sent before."""
        status = record.status if record.is_over else "running" if live else "paused"
        state = f"{record.revision} {status}{' kept' * (keep and status != 'running')}"
        run = self._trials.get(record.number) or self._create(record)
        if run.data.tags.get(_STATE) == state or run.info.lifecycle_stage != "active":
            return
        run_id = run.info.run_id
        tags = {"trial.status": status, "trial.micro_batches": str(record.micro_batches)}
        params = [Param(key, str(value)) for key, value in record.values.items() if key not in run.data.params]
        metrics = [metric for point in record.history for metric in _curve(point)]
        if status != "running":
            tags[_WEIGHTS] = self._store_files(run, files, keep)
            tags |= {"trial.error": record.error} if record.error else {}
            metrics += _metrics("", {"seconds": record.seconds}, record.ended or time.time(), 0)
            if record.best:
                tags["trial.best_step"] = str(record.best.step)
                metrics += _metrics("best/", record.best.scores, record.best.time, 0)
            else:  # it may have had a score when it was paused, and a metric can't be deleted
                metrics += [
                    Metric(f"best/{name}", math.nan, _milliseconds(time.time()), 0) for name in _best_scores(run)
                ]
            if record.traceback:
                self._client.log_text(run_id, record.traceback, "traceback.txt")
        self._client.log_batch(run_id, metrics, params, [RunTag(key, value) for key, value in tags.items()])
        if status != "running":
            self._client.set_terminated(run_id, _MLFLOW_STATUS[status], _milliseconds(record.ended or time.time()))
        elif run.info.status != "RUNNING":
            self._client.update_run(run_id, "RUNNING")
        self._client.set_tag(run_id, _STATE, state)  # last, so that it vouches for all the rest
        self._trials[record.number] = self._client.get_run(run_id)

    def _create(self, record: TrialRecord) -> Run:
        tags = {"trial.number": str(record.number), "mlflow.parentRunId": self._parent_id}
        tags |= {"trial.row": record.row} if record.row else {}
        started = _milliseconds(record.started or time.time())
        self._trials[record.number] = self._client.create_run(self._experiment, started, tags, record.name)
        return self._trials[record.number]

    def _store_files(self, run: Run, files: Path | None, keep: bool) -> str:
        """Send or delete the weights, and say which. The tag reads `kept` only while they are whole."""
        artifacts = get_artifact_repository(run.info.artifact_uri)
        before = run.data.tags.get(_WEIGHTS)
        sending = keep and files is not None and (files / "model").is_dir()
        if keep and not sending and before == "kept":
            return "kept"
        if sending or before not in (None, "dropped"):
            self._client.set_tag(run.info.run_id, _WEIGHTS, "changing")
        if files and files.is_dir():
            artifacts.log_artifacts(str(files / "dev"), "dev")
        if sending and files:
            artifacts.log_artifacts(str(files / "model"), "model")
            if folder := local_folder(run.info.artifact_uri):
                flush(folder)  # the other copy is about to be deleted
            return "kept"
        if before not in (None, "dropped") and artifacts.list_artifacts("model"):
            artifacts.delete_artifacts("model")
        return "dropped"

    def kept_trials(self) -> list[KeptTrial]:
        """The trials that have weights, best first."""
        kept = [
            KeptTrial(number, run.info.run_id, run.data.tags["trial.status"], _best_scores(run))
            for number, run in self._trials.items()
            if run.data.tags.get(_WEIGHTS) == "kept" and run.info.lifecycle_stage == "active"
        ]
        usable = [trial for trial in kept if math.isfinite(trial.scores.get("mean", math.nan))]
        return sorted(usable, key=lambda trial: (-trial.scores["mean"], trial.number))

    def tasks_and_baselines(self) -> tuple[list[Task], dict[str, float]]:
        with tempfile.TemporaryDirectory() as scratch:
            about = json.loads(self._fetch(self._parent_id, "tasks.json", Path(scratch)).read_bytes())
        return [Task(**task) for task in about["tasks"]], about["baselines"]

    def download(self, trial: KeptTrial, artifact: str, target: Path) -> Path:
        """Fetch the trial's `dev` or `model` folder as `target`."""
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            return self._fetch(trial.run_id, artifact, Path(scratch)).rename(target)

    def _fetch(self, run_id: str, artifact: str, folder: Path) -> Path:
        try:
            return Path(self._client.download_artifacts(run_id, artifact, str(folder)))
        except Exception as error:  # each artifact store has its own errors
            raise SearchError(f"Could not fetch {artifact!r} of MLflow run {run_id}: {str(error)[:400]}") from error

    def _all_runs(self) -> Iterator[Run]:
        """Deleted runs too: a trial that the user deleted must not come back."""
        token = None
        while True:
            page = self._client.search_runs([self._experiment], run_view_type=ViewType.ALL, page_token=token)
            yield from page
            if not (token := page.token):
                return


def local_folder(uri: str) -> Path | None:
    return Path(url2pathname(urlsplit(uri).path)) if uri.startswith("file:") else None


def _best_scores(run: Run) -> dict[str, float]:
    return {key.removeprefix("best/"): value for key, value in run.data.metrics.items() if key.startswith("best/")}


def _curve(point: Point) -> list[Metric]:
    series = {
        "dev/": point.scores,
        "loss/": point.losses,
        "": {"lr": point.lr, "steps_per_second": point.steps_per_second},
    }
    return [metric for prefix, values in series.items() for metric in _metrics(prefix, values, point.time, point.step)]


def _metrics(prefix: str, values: dict[str, float], when: float, step: int) -> list[Metric]:
    """MLflow drops a metric that repeats another in value, time and step."""
    finite = {name: value for name, value in values.items() if math.isfinite(value)}
    return [Metric(prefix + name, value, _milliseconds(when), step) for name, value in finite.items()]


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
