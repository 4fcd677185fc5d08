"""Writes one search's runs: a parent, and a child per trial. Every write can be repeated without harm."""

import hashlib
import json
import math
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag, ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from model.tasks import Task
from model.utils.files import atomic, flush
from search.storage import description
from search.storage.baselines import RECORD
from search.storage.tracking.pages import describe_search
from search.trials.record import BASELINES, Point, TrialRecord, ranked

_MLFLOW_STATUS = {"finished": "FINISHED", "stopped early": "FINISHED", "failed": "FAILED", "paused": "KILLED"}
_STATE, WEIGHTS, DESCRIBED = "trial.revision", "trial.weights", "search.described"
BASELINE, FITTED = "baseline", "baseline.fitted"
_KEPT_STEPS = "trial.kept_steps"


class TrackedSearch:
    """The writing side of one search's experiment, with a cache of its runs. `SearchResults` is the reading side."""

    def __init__(self, client: MlflowClient, experiment: Experiment) -> None:
        self._client, self._experiment = client, experiment.experiment_id
        self.name: str = experiment.name
        self._parent, self._trials, self._baselines = find_runs(client, experiment)
        self._tasks: list[Task] = []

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

    def holds(self, checkpoint: TrialRecord) -> bool:
        """Whether MLflow has the weights of this one of a trial's `checkpoints`."""
        if not (checkpoint.is_task_best and checkpoint.best):
            return self.has_weights(checkpoint.number)
        return not self.is_gone(checkpoint.number) and checkpoint.best.step in kept_steps(
            self.run_of(checkpoint.number)
        )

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
        parent, self._tasks = self.start_parent(), about.tasks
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
        floors = _metrics("no_text/", about.baselines, time.time(), 0)
        self._client.log_batch(self._parent_id, floors, tags=[RunTag(DESCRIBED, digest)])

    def finish(self, records: Sequence[TrialRecord], baselines: Sequence[TrialRecord], status: str) -> None:
        """Log the best trial's scores on the parent run, and end that run with MLflow's `status`."""
        if best := ranked(records)[:1]:
            assert best[0].best
            # Not `best/`, so that sorting the table by that column puts a trial first.
            scores = _metrics("winner/", best[0].best.scores, time.time(), 0)
            self._client.log_batch(self._parent_id, scores)
        describe_search(self._client, self._experiment, self._tasks, ranked([*records, *baselines]))
        self._client.set_terminated(self._parent_id, status)

    def publish(
        self,
        record: TrialRecord,
        files: Path | None,
        keep: bool,
        live: bool,
        task_bests: Mapping[int, Path] | None = None,
    ) -> None:
        """Create the trial's run or bring it up to date. A run that is current or was deleted is left alone.

        Args:
            files: The local folder with the trial's `dev` and `model` folders. It is gone if they were sent before.
            keep: Whether MLflow should hold the trial's weights.
            live: Whether the search is still running. If not, an unfinished trial is shown as paused.
            task_bests: By step, the local folder of each of the record's `task_bests` that MLflow should hold.
        """
        if record.number not in self._trials and record.is_over and files and not files.is_dir():
            return  # it was sent before, and has since been deleted for good
        status = record.status if record.is_over else "running" if live else "paused"
        task_bests = task_bests if task_bests and status != "running" else {}
        state = f"{record.revision} {status}{' kept' * (keep and status != 'running')}"
        state += "".join(f" {step}" for step in sorted(task_bests))
        run = self._trials.get(record.number) or self._create(record)
        if run.data.tags.get(_STATE) == state or run.info.lifecycle_stage != "active":
            return
        run_id = run.info.run_id
        tags = {"trial.status": status, "trial.micro_batches": str(record.micro_batches)}
        params = [Param(key, str(value)) for key, value in record.values.items() if key not in run.data.params]
        metrics = [metric for point in record.history for metric in _curve(point)]
        if status != "running":
            tags[WEIGHTS] = self._store_files(run, files, keep)
            self._store_task_bests(run, task_bests)
            tags |= {"trial.error": record.error} if record.error else {}
            metrics += _metrics("", {"seconds": record.seconds} | record.cost, record.ended or time.time(), 0)
            if record.best:
                tags["trial.best_step"] = str(record.best.step)
                metrics += _metrics("best/", record.best.scores, record.best.time, 0)
            else:  # it may have had a score when it was paused, and a metric can't be deleted
                metrics += [
                    Metric(f"best/{name}", math.nan, _milliseconds(time.time()), 0) for name in best_scores(run)
                ]
            if record.traceback:
                self._client.log_text(run_id, record.traceback, "traceback.txt")
        self._client.log_text(run_id, json.dumps(record.model_dump()), RECORD)
        self._client.log_batch(run_id, metrics, params, [RunTag(key, value) for key, value in tags.items()])
        if status != "running":
            self._client.set_terminated(run_id, _MLFLOW_STATUS[status], _milliseconds(record.ended or time.time()))
        elif run.info.status != "RUNNING":
            self._client.update_run(run_id, "RUNNING")
        self._client.set_tag(run_id, _STATE, state)  # last, so that an interrupted update is made again
        self._trials[record.number] = self._client.get_run(run_id)

    def publish_baseline(self, record: TrialRecord, files: Path) -> None:
        """Give a baseline a child run with these files. Its `best/` scores sort it among the trials."""
        assert record.best and record.started
        run, name, fitted = self._baselines.get(record.number), str(record.key), str(record.ended)
        is_current = run and run.data.tags.get(FITTED) == fitted and best_scores(run)
        if is_current or (run and run.info.lifecycle_stage != "active"):
            return
        tags = {BASELINE: name, "mlflow.parentRunId": self._parent_id}
        run = run or self._client.create_run(self._experiment, _milliseconds(record.started), tags, f"baseline-{name}")
        run_id = run.info.run_id
        self._client.set_tag(run_id, FITTED, "changing")
        get_artifact_repository(run.info.artifact_uri).log_artifacts(str(files))
        params = [Param(key, str(value)) for key, value in record.values.items() if key not in run.data.params]
        series = {"dev/": record.scores, "best/": record.scores, "": {"seconds": record.seconds} | record.cost}
        when = record.best.time
        metrics = [metric for prefix, values in series.items() for metric in _metrics(prefix, values, when, 0)]
        self._client.log_batch(run_id, metrics, params)
        self._client.set_terminated(run_id, "FINISHED", _milliseconds(record.best.time))
        self._client.set_tag(run_id, FITTED, fitted)  # last, so that an interrupted update is made again
        self._baselines[record.number] = self._client.get_run(run_id)

    def _create(self, record: TrialRecord) -> Run:
        tags = {"trial.number": str(record.number), "mlflow.parentRunId": self._parent_id}
        tags |= {"trial.row": record.row} if record.row else {}
        tags |= {} if record.finalist_of is None else {"trial.finalist_of": str(record.finalist_of)}
        started = _milliseconds(record.started or time.time())
        self._trials[record.number] = self._client.create_run(self._experiment, started, tags, record.name)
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
        artifacts, held = get_artifact_repository(run.info.artifact_uri), kept_steps(run) & wanted.keys()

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
        for path in {each.path for each in artifacts.list_artifacts("steps")} - set(map(step_folder, held)):
            artifacts.delete_artifacts(path)


def has_weights(run: Run) -> bool:
    """Whether MLflow holds the weights of the trial's best step."""
    return bool(run.data.tags.get(WEIGHTS) == "kept")


def kept_steps(run: Run) -> set[int]:
    """The steps of the trial's `task_bests` that MLflow holds."""
    return set(map(int, run.data.tags.get(_KEPT_STEPS, "").split()))


def artifact_of(checkpoint: TrialRecord, name: str = "") -> str:
    """The path of a checkpoint's artifact `name` within its run."""
    return f"{step_folder(checkpoint.best.step)}/{name}" if checkpoint.is_task_best and checkpoint.best else name


def step_folder(step: int) -> str:
    """The artifact with the `dev` and `model` folders of one of a trial's `task_bests`."""
    return f"steps/{step}"


def find_runs(client: MlflowClient, experiment: Experiment) -> tuple[Run | None, dict[int, Run], dict[int, Run]]:
    """The parent run, then the trials' and the baselines' runs by number.

    Deleted runs are included, so that none is created again.
    """

    def pages() -> Iterator[Run]:
        token = None
        while True:
            page = client.search_runs([experiment.experiment_id], run_view_type=ViewType.ALL, page_token=token)
            yield from page
            if not (token := page.token):
                return

    runs = list(pages())
    parent = next((run for run in runs if "search.parent" in run.data.tags), None)
    trials = {int(run.data.tags["trial.number"]): run for run in runs if "trial.number" in run.data.tags}
    named = {run.data.tags.get(BASELINE): run for run in runs}
    return parent, trials, {number: named[each.name] for number, each in BASELINES.items() if each.name in named}


def local_folder(uri: str) -> Path | None:
    """The folder that a `file:` address names, or None for any other address."""
    return Path(url2pathname(urlsplit(uri).path)) if uri.startswith("file:") else None


def best_scores(run: Run) -> dict[str, float]:
    """The run's `best/` metrics, without that prefix."""
    return {key.removeprefix("best/"): value for key, value in run.data.metrics.items() if key.startswith("best/")}


def _curve(point: Point) -> list[Metric]:
    """The metrics that one evaluation adds to the run's curves."""
    series = {
        "dev/": point.scores,
        "train/": point.train_scores,
        "loss/": point.losses,
        "": {"lr": point.lr, "steps_per_second": point.steps_per_second},
    }
    return [metric for prefix, values in series.items() for metric in _metrics(prefix, values, point.time, point.step)]


def _metrics(prefix: str, values: dict[str, float], when: float, step: int) -> list[Metric]:
    """The finite `values` as metrics. Sending them twice is safe: MLflow drops a repeat of value, time and step."""
    finite = {name: value for name, value in values.items() if math.isfinite(value)}
    return [Metric(prefix + name, value, _milliseconds(when), step) for name, value in finite.items()]


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)


def _write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
