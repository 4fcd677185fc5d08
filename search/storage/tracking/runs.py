"""Writes one search's runs: a parent, and a child per trial. Every write can be repeated without harm."""

import hashlib
import json
import math
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Experiment, InputTag, Metric, Param, Run, RunTag, ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from model.tasks.base import Task
from model.utils.files import atomic, flush
from search.storage import description
from search.storage.folder import RECORD
from search.storage.tracking.pages import describe_search
from search.storage.trial_log import TrialLog, without_users_words
from search.trials.candidates import BASELINE_LABELS, Baseline, BaselineName, Candidate, Checkpoint, ranked_baselines
from search.trials.record import Point, Trained, TrialRecord, ranked
from search.trials.usage import usage_of

_MLFLOW_STATUS = {"finished": "FINISHED", "stopped early": "FINISHED", "failed": "FAILED", "paused": "KILLED"}

# Tags. One that vouches for files is `changing` while they are written.
_STATE = "trial.revision"
WEIGHTS = "trial.weights"
DESCRIBED = "search.described"
FITTED = "baseline.fitted"
_KEPT_STEPS = "trial.kept_steps"


class TrackedSearch:
    """The writing side of one search's experiment, with a cache of its runs. `SearchResults` is the reading side."""

    def __init__(self, client: MlflowClient, experiment: Experiment) -> None:
        self._client = client
        self._experiment = experiment.experiment_id
        self.name: str = experiment.name
        self._parent, self._trials, self._baselines = find_runs(client, experiment)
        self._tasks: list[Task] = []
        self._datasets: list[DatasetInput] = []
        self._withholds_texts = True
        self._points_sent: dict[int, int] = {}
        """By trial, how many points of its history this object has logged."""

    @property
    def _parent_id(self) -> str:
        assert self._parent
        return str(self._parent.info.run_id)

    @property
    def has_trials(self) -> bool:
        return bool(self._trials)

    @property
    def numbers(self) -> set[int]:
        """The numbers of the trials that have a run, even a deleted one."""
        return set(self._trials)

    def is_gone(self, number: int) -> bool:
        """Whether the trial has no run, or only a deleted one."""
        return number not in self._trials or self._trials[number].info.lifecycle_stage != "active"

    def has_weights(self, number: int) -> bool:
        return not self.is_gone(number) and has_weights(self._trials[number])

    def holds(self, checkpoint: Checkpoint) -> bool:
        """Whether MLflow has the checkpoint's weights."""
        number = checkpoint.trial.number
        if checkpoint.is_task_best:
            return not self.is_gone(number) and checkpoint.point.step in kept_steps(self._trials[number])
        return self.has_weights(number)

    def run_of(self, number: int) -> Run:
        return self._trials[number]

    def start_parent(self) -> Run:
        """Mark the parent run as running, after creating or restoring it if need be, and return it."""
        if self._parent is None:
            self._parent = self._client.create_run(self._experiment, tags={"search.parent": "true"}, run_name=self.name)
        if self._parent.info.lifecycle_stage != "active":  # deleted in the UI
            self._client.restore_run(self._parent_id)
        self._client.update_run(self._parent_id, "RUNNING")
        return self._parent

    def begin(self, about: description.Description, texts_folder: Path | None) -> None:
        """Start the parent run, and upload the search's description and no-text scores if they have changed.

        With a `texts_folder`, the whole description is written there, and the one that is uploaded has no texts.
        """
        parent = self.start_parent()
        self._tasks = about.tasks
        self._withholds_texts = texts_folder is not None
        self._datasets = [_dataset(task, split, digest) for (task, split), digest in about.digests.items()]
        self._log_datasets(parent)
        describe_search(self._client, self._experiment, self._tasks)
        files = about.files()
        digest = hashlib.sha256(b"".join(files.values())).hexdigest()[:12]
        if texts_folder:
            digest += "-withheld"
            if not (texts_folder / digest).is_dir():  # named so that only the record of these very rows finds it
                with atomic(texts_folder) as draft:
                    _write_files(draft / digest, files)
            files = about.without_texts().files()
        if parent.data.tags.get(DESCRIBED) == digest:
            return
        self._client.set_tag(self._parent_id, DESCRIBED, "changing")
        artifacts = get_artifact_repository(parent.info.artifact_uri)
        if artifacts.list_artifacts(description.FOLDER):  # a test file may have been taken out
            artifacts.delete_artifacts(description.FOLDER)
        with tempfile.TemporaryDirectory() as scratch:
            _write_files(Path(scratch), files)
            artifacts.log_artifacts(scratch, description.FOLDER)
        floors = as_metrics("no_text/", about.baselines, time.time())
        self._client.log_batch(self._parent_id, floors, tags=[RunTag(DESCRIBED, digest)])

    def finish(self, records: Sequence[TrialRecord], baselines: Sequence[Baseline], status: str) -> None:
        """Log the cost and the best trial's scores on the parent run, and end that run with MLflow's `status`."""
        trial = next(iter(ranked(records)), None)
        baseline = next(iter(ranked_baselines(baselines)), None)
        if trial:  # not under `best/`, so that sorting the table by that column puts a trial first
            self._client.log_batch(self._parent_id, as_metrics("winner/", trial.scores, time.time()))
        self._client.log_batch(self._parent_id, as_metrics("cost/", asdict(usage_of(records)), time.time()))
        describe_search(self._client, self._experiment, self._tasks, trial, baseline)
        self._client.set_terminated(self._parent_id, status)

    def publish(
        self,
        record: TrialRecord,
        files: Path | None,
        keep: bool,
        live: bool,
        task_bests: Mapping[int, Path] | None = None,
        log: TrialLog | None = None,
    ) -> None:
        """Create the trial's run or bring it up to date. A run that is current or was deleted is left alone.

        Args:
            files: The local folder with the trial's `dev` and `model` folders. It is gone if they were sent before.
            keep: Whether MLflow should hold the trial's weights.
            live: Whether the search is still running. If not, an unfinished trial is shown as paused.
            task_bests: By step, the local folder of each of the record's `task_bests` that MLflow should hold.
            log: Its output may hold texts, so it is sent only to where those are.
        """
        if record.number not in self._trials and record.is_over and files and not files.is_dir():
            return  # it was sent before, and has since been deleted for good
        if record.is_over:
            status: str = record.status
        else:
            status = "running" if live else "paused"
        if status == "running":  # its files are sent once it ends or is paused
            keep = False
            task_bests = None
        task_bests = task_bests or {}
        state = f"{record.revision} {status} kept" if keep else f"{record.revision} {status}"
        state += "".join(f" {step}" for step in sorted(task_bests))
        if log and log.exists and self._withholds_texts:  # so that it is sent if the user asks later
            state += " withheld"
        run = self._trials.get(record.number) or self._create(record)
        if run.data.tags.get(_STATE) == state or run.info.lifecycle_stage != "active":
            return
        if self._withholds_texts:
            record = without_users_words(record)
        run_id = run.info.run_id
        ended = record.ended or time.time()
        tags = {"trial.status": status, "trial.micro_batches": str(record.micro_batches)}
        if log and (attempts := log.attempts()):
            tags |= attempts[-1].environment
        self._log_datasets(run)
        new_points = record.history[self._points_sent.get(record.number, 0) :]
        metrics = [metric for point in new_points for metric in _curve(point)]
        if status != "running":
            tags[WEIGHTS] = self._store_files(run, files, keep)
            self._store_task_bests(run, task_bests)
            metrics += _results(run, record, record.seconds, ended)
            if record.best:
                tags["trial.best_step"] = str(record.best.step)
            if record.error:
                tags["trial.error"] = record.error
            if record.traceback:
                self._client.log_text(run_id, record.traceback, "traceback.txt")
            if log and log.exists and not self._withholds_texts:
                self._client.log_text(run_id, log.text(record), "log.txt")
        self._client.log_text(run_id, json.dumps(record.model_dump()), RECORD)
        self._client.log_batch(run_id, metrics, _new_params(run, record), [RunTag(*tag) for tag in tags.items()])
        self._points_sent[record.number] = len(record.history)
        if status != "running":
            self._client.set_terminated(run_id, _MLFLOW_STATUS[status], _milliseconds(ended))
        elif run.info.status != "RUNNING":
            self._client.update_run(run_id, "RUNNING")
        self._client.set_tag(run_id, _STATE, state)  # last, so that an interrupted update is made again
        self._trials[record.number] = self._client.get_run(run_id)

    def publish_baseline(self, baseline: Baseline, files: Path) -> None:
        """Give a baseline a child run with these files. Its `best/` scores sort it among the trials."""
        run = self._baselines.get(baseline.name)
        if run is None:
            tags = {"baseline": baseline.name, "mlflow.parentRunId": self._parent_id}
            started = _milliseconds(baseline.started)
            run = self._client.create_run(self._experiment, started, tags, f"baseline-{baseline.name}")
        is_current = run.data.tags.get(FITTED) == str(baseline.ended) and best_scores(run)
        if is_current or run.info.lifecycle_stage != "active":
            return
        run_id = run.info.run_id
        self._client.set_tag(run_id, FITTED, "changing")
        get_artifact_repository(run.info.artifact_uri).log_artifacts(str(files))
        metrics = as_metrics("dev/", baseline.scores, baseline.ended)
        metrics += _results(run, baseline, baseline.seconds, baseline.ended)
        self._client.log_batch(run_id, metrics, _new_params(run, baseline))
        self._client.set_terminated(run_id, "FINISHED", _milliseconds(baseline.ended))
        self._client.set_tag(run_id, FITTED, str(baseline.ended))  # last, so that an interrupted update is made again
        self._baselines[baseline.name] = self._client.get_run(run_id)

    def _log_datasets(self, run: Run) -> None:
        if self._datasets and not (run.inputs and run.inputs.dataset_inputs):
            self._client.log_inputs(run.info.run_id, self._datasets)

    def _create(self, record: TrialRecord) -> Run:
        tags = {"trial.number": str(record.number), "mlflow.parentRunId": self._parent_id}
        if record.row:
            tags["trial.row"] = record.row
        if record.finalist_of is not None:
            tags["trial.finalist_of"] = str(record.finalist_of)
        started = _milliseconds(record.started or time.time())
        self._trials[record.number] = self._client.create_run(self._experiment, started, tags, f"trial-{record.number}")
        return self._trials[record.number]

    def _store_files(self, run: Run, files: Path | None, keep: bool) -> str:
        """Upload the dev predictions, and upload or delete the weights. Returns the new `WEIGHTS` tag.

        That is `kept` or `dropped`. In between the tag is `changing`, so that no reader trusts half-written weights.
        """
        artifacts = get_artifact_repository(run.info.artifact_uri)
        before = run.data.tags.get(WEIGHTS)
        sending = keep and files is not None and (files / "model").is_dir()
        if keep and not sending and before == "kept":
            return "kept"
        if sending or before not in (None, "dropped"):
            self._client.set_tag(run.info.run_id, WEIGHTS, "changing")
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

    def _store_task_bests(self, run: Run, wanted: Mapping[int, Path]) -> None:
        """Upload these checkpoints, and delete any others. The tag names a step only while its files are whole."""
        if not wanted and _KEPT_STEPS not in run.data.tags:
            return
        artifacts = get_artifact_repository(run.info.artifact_uri)
        held = kept_steps(run) & wanted.keys()

        def tag() -> None:
            self._client.set_tag(run.info.run_id, _KEPT_STEPS, " ".join(map(str, sorted(held))))

        tag()
        for step, files in wanted.items():
            if step not in held and (files / "model").is_dir():
                artifacts.log_artifacts(str(files), step_folder(step))
                held.add(step)
        if folder := local_folder(run.info.artifact_uri):
            flush(folder)  # the other copies are about to be deleted
        tag()
        for path in {entry.path for entry in artifacts.list_artifacts("steps")} - set(map(step_folder, held)):
            artifacts.delete_artifacts(path)


def has_weights(run: Run) -> bool:
    """Whether MLflow holds the weights of the trial's best step."""
    return bool(run.data.tags.get(WEIGHTS) == "kept")


def kept_steps(run: Run) -> set[int]:
    """The steps of the trial's `task_bests` that MLflow holds."""
    return set(map(int, run.data.tags.get(_KEPT_STEPS, "").split()))


def artifact_of(candidate: Candidate, name: str = "") -> str:
    """The path of a candidate's artifact `name` within its run."""
    if isinstance(candidate, Checkpoint) and candidate.is_task_best:
        return f"{step_folder(candidate.point.step)}/{name}"
    return name


def step_folder(step: int) -> str:
    """The artifact with the `dev` and `model` folders of one of a trial's `task_bests`."""
    return f"steps/{step}"


def find_runs(
    client: MlflowClient, experiment: Experiment
) -> tuple[Run | None, dict[int, Run], dict[BaselineName, Run]]:
    """The parent run, the trials' runs by number, and the baselines' by name.

    Deleted runs are included, so that none is created again.
    """
    page = client.search_runs([experiment.experiment_id], run_view_type=ViewType.ALL)
    runs = list(page)
    while page.token:
        page = client.search_runs([experiment.experiment_id], run_view_type=ViewType.ALL, page_token=page.token)
        runs += page
    parent = next((run for run in runs if "search.parent" in run.data.tags), None)
    trials = {int(run.data.tags["trial.number"]): run for run in runs if "trial.number" in run.data.tags}
    baselines = {name: run for run in runs for name in BASELINE_LABELS if run.data.tags.get("baseline") == name}
    return parent, trials, baselines


def local_folder(uri: str) -> Path | None:
    """The folder that a `file:` address names, or None for any other address."""
    return Path(url2pathname(urlsplit(uri).path)) if uri.startswith("file:") else None


def best_scores(run: Run) -> dict[str, float]:
    """The run's `best/` metrics, without that prefix."""
    return {key.removeprefix("best/"): value for key, value in run.data.metrics.items() if key.startswith("best/")}


def as_metrics(
    prefix: str, values: Mapping[str, float], when: float, step: int = 0, model_id: str | None = None
) -> list[Metric]:
    """The finite `values` as metrics. Sending them twice is safe: MLflow drops a repeat of value, time and step."""
    return [
        Metric(prefix + name, value, _milliseconds(when), step, model_id=model_id)
        for name, value in values.items()
        if math.isfinite(value)
    ]


def replacing_metrics(
    run: Run, prefix: str, values: Mapping[str, float], when: float, model_id: str | None = None
) -> list[Metric]:
    """`as_metrics`, with NaN for any other metric that the run has under `prefix`, since none can be deleted."""
    metrics = as_metrics(prefix, values, when, model_id=model_id)
    stale = {key for key in run.data.metrics if key.startswith(prefix)} - {metric.key for metric in metrics}
    return metrics + [Metric(key, math.nan, _milliseconds(when), 0) for key in stale]


def _dataset(task: str, split: str, digest: str) -> DatasetInput:
    """An `Examples.digest` as an MLflow data set. It has the hash and the number of rows, and no text or path."""
    rows, *_, checksum = digest.split()
    profile = json.dumps({"num_rows": int(rows)})
    dataset = Dataset(f"{task}/{split}", checksum, "code", json.dumps({"tags": {}}), profile=profile)
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "eval" if split == "dev" else "train")])


def _curve(point: Point) -> list[Metric]:
    """The metrics that one evaluation adds to the run's curves."""
    series = {
        "dev/": point.scores,
        "train/": point.train_scores,
        "loss/": point.losses,
        "": {"lr": point.lr, "steps_per_second": point.steps_per_second},
    }
    return [
        metric for prefix, values in series.items() for metric in as_metrics(prefix, values, point.time, point.step)
    ]


def _results(run: Run, trained: Trained, seconds: float, when: float) -> list[Metric]:
    """The final metrics of a trial or a baseline. They replace any scores that a trial had when it was paused."""
    costs = as_metrics("", {"seconds": seconds} | trained.cost, when)
    return costs + replacing_metrics(run, "best/", trained.scores, when)


def _new_params(run: Run, trained: Trained) -> list[Param]:
    """The settings that the run lacks. MLflow lets none be changed."""
    return [Param(key, str(value)) for key, value in trained.values.items() if key not in run.data.params]


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)


def _write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
