"""A search as a Python object: what `search.tune` and `search.load` return."""

import logging
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import optuna
import pandas as pd

from model.bundle import check_replaceable
from model.ensemble.choice import DEFAULT_TOP, Rule
from model.ensemble.estimates import Progress
from model.errors import InputError
from model.objectives.losses import LOSSES
from model.predictor import Predictor, load_predictor
from model.utils.files import atomic
from model.utils.user_code import require
from search.results.chosen import Ensemble
from search.results.confidence import Finishing
from search.results.debugging import trial_output
from search.results.ensemble_folder import MISSING_TEXTS, write_ensemble
from search.results.latency import timed_here
from search.results.refitting import wanted_refit
from search.results.rerun import Rerun, RerunScores
from search.results.selection import search_gains, select
from search.results.wording import gain_sentences
from search.space.file import ensemble_settings
from search.space.stored_rows import store_seen_rows
from search.storage import steering
from search.storage.folder import SearchFolder
from search.storage.overview import Outcome
from search.storage.tracking import SearchResults, Tracking, Unreadable, check_registry_name, is_server, mlflow_settings
from search.trials.record import Trained, TrialRecord, ranked
from search.utils.errors import SearchError

if TYPE_CHECKING:
    from search.results.labels import LabelCheck

logger = logging.getLogger(__name__)


class Search:
    """A search's results. Each call reads MLflow afresh, so it also follows a search that is still running.

    Attributes:
        name: The search's name, which `search.load` and the commands take.
        outcome: How the call to `search.tune` that returned this ended. It is None after `search.load`.
    """

    def __init__(
        self,
        name: str,
        runs_dir: Path,
        tracking_uri: str,
        progress: Progress,
        outcome: Outcome | None = None,
    ) -> None:
        """`progress` is told of slow work."""
        self.name = name
        self.outcome = outcome
        self._runs_dir = runs_dir.absolute()  # a notebook may change its folder
        self._tracking_uri = tracking_uri
        self._progress = progress

    def __repr__(self) -> str:
        return f"<Search {self.name!r}: see .trials, .ensemble() and .report()>"

    @property
    def trials(self) -> pd.DataFrame:
        """A row per trial, best first.

        The columns are `trial`, `status`, `dev/mean`, `dev/<task>`, `best_step` and `seconds`; then each setting
        that had an effect, as `lr` or `<task>.pooling`; then `latency_ms`, `size_mb`, `error` and MLflow's `run_id`.
        With several objectives, `on_front` follows `status`, and says whether the trial is on their Pareto front.
        """
        with self._results() as results:
            records = results.records()
            names = ["mean", *(task.name for task in results.description.tasks)]
            objectives = results.description.objectives
        ordered = ranked(records) + [record for record in records if not record.best]
        first = ["trial", "status", *(f"dev/{name}" for name in names), "best_step", "seconds"]
        settings = dict.fromkeys(key for record in ordered for key in record.values)
        rows = [_trial_row(record) | {"status": results.status(record.number)} for record in ordered]
        trials = pd.DataFrame(rows, columns=[*first, *settings, "latency_ms", "size_mb", "error", "run_id"])
        if len(objectives.names) > 1:
            trials.insert(2, "on_front", trials["trial"].isin([record.number for record in objectives.front(records)]))
        return trials

    @property
    def baselines(self) -> pd.DataFrame:
        """A row each for TF-IDF and the frozen probe, best first, with `baseline`, `dev/mean` and `dev/<task>`."""
        with self._results() as results:
            names = ["mean", *(task.name for task in results.description.tasks)]
            rows = [
                _row(baseline) | {"baseline": baseline.name, "seconds": baseline.seconds}
                for baseline in results.baselines()
            ]
        return pd.DataFrame(rows, columns=["baseline", *(f"dev/{name}" for name in names), "seconds", "run_id"])

    @property
    def study(self) -> optuna.Study:
        """The search's Optuna study, for Optuna's plots and importances. `enqueue_trial` on it is like `add_trial`."""
        return steering.study_of(self._folder)

    def add_trial(self, values: Mapping[str, Any]) -> int:
        """Queue a trial, and return its number. It runs next, or when the search is next run.

        Args:
            values: Such as `{"lr": 3e-4, "intent.pooling": "cls"}`, in the space or not. The sampler draws the rest.
        """
        return steering.add_trial(self._folder, values, self._tracking_uri)

    def clone_trial(self, number: int, values: Mapping[str, Any] | None = None) -> int:
        """Queue a copy of a trial, with its seed and these `values` changed, and return the copy's number."""
        return steering.add_trial(self._folder, values or {}, self._tracking_uri, like=number)

    def stop_trial(self, number: int) -> None:
        """Have a trial stop within a few seconds. It keeps its best checkpoint so far, or with folds, none."""
        steering.stop_trial(self._folder, number)

    @property
    def _folder(self) -> SearchFolder:
        return SearchFolder(self._runs_dir, self.name)

    @property
    def runs_page(self) -> str:
        """The address of MLflow's table of the trials, best first. With no server, `mlflow ui` serves it."""
        with mlflow_settings():
            return Tracking(self._tracking_uri, create=False).runs_page(self.name)

    def describe_gains(self) -> list[str]:
        """Sentences on what the search gained over its first trial and its best baseline, with 95% intervals."""
        with self._results(needs_code=True) as results:
            return gain_sentences(search_gains(results), results.description)

    def logs(self, number: int) -> str:
        """A trial's state, and its output and traceback so far."""
        return trial_output(SearchFolder(self._runs_dir, self.name), number)

    def rerun(self, number: int) -> RerunScores:
        """Train a trial again in this process, where a debugger works. Its errors pass through, and nothing is stored.

        Returns:
            The `recorded` and the `new` dev scores, at the step that the trial kept.
        """
        return Rerun(SearchFolder(self._runs_dir, self.name), number, self._tracking_uri).train()

    def ensemble(
        self,
        top: int | None = None,
        method: str | None = None,
        per_task: bool = False,
        *,
        out: str | Path | None = None,
        test: bool = True,
        register: str | None = None,
        device: str | None = None,
        max_latency: float | None = None,
        max_size: float | None = None,
        calibrate: bool = True,
        precision: float | None = None,
        out_of_scope: str | None = None,
        out_of_scope_texts: str | Path | None = None,
        out_of_scope_share: float | None = None,
        refit: bool | None = None,
    ) -> Predictor:
        """Combine the best trials into one model, write it to a folder and log it to MLflow.

        With none of `top`, `method` and `per_task`, the rule is the one under the space's `ensemble` key, if any.
        Failing that, it is a `stack` of up to three, which is never worse on dev than the best trial or baseline.

        Args:
            top: The most members. Left out, it is 3, or no limit for `greedy` and `stack`.
            method: `vote` (of trials; the default beside `top`), `mean`, or weights fitted by `greedy` or `stack`.
            per_task: Choose each task's members separately.
            out: The model folder. Left out, it is `runs/NAME/ensemble`.
            test: Score the labelled test rows. Turn it off while you compare rules.
            register: A name for the model in MLflow's registry.
            device: As for `model.load`.
            max_latency: The most milliseconds for one row, timed here on `device` or else on the search's `serve_on`.
            max_size: The most megabytes of weights.
            calibrate: Fit the probabilities to how often the model is right on dev. No prediction changes.
            precision: Abstain on the least sure rows, so that this share of the answers is right on dev.
            out_of_scope: The class for texts that fit no other. Unsure rows get it too, where that raises its dev F1.
            out_of_scope_texts: A file of texts that fit no class. The model abstains on texts like them.
            out_of_scope_share: For those two, the share of texts in use that fit no class, if dev's is not typical.
            refit: Train the chosen trials again, on the training and dev rows together. Left out, it is
                the space's `ensemble.refit` under the space's rule, and false under any other.

        Returns:
            What `model.load` returns. Its `about` has the `dev`, `corrected` and `test` scores, with `intervals`.
        """
        folder = Path(out).expanduser() if out else default_out(self._runs_dir, self.name, "ensemble")
        texts = Path(out_of_scope_texts).expanduser() if out_of_scope_texts else None
        finishing = Finishing(calibrate, precision, out_of_scope, texts, out_of_scope_share, refit)
        rule = given_rule(method, top, per_task)
        ensemble = self.write_ensemble(rule, folder, test, register, finishing, max_latency, max_size, device)
        self.log_ensemble(ensemble, folder, register)
        return load_predictor(folder, device)

    def write_ensemble(
        self,
        rule: Rule | None,
        folder: Path,
        test: bool = True,
        register: str | None = None,
        finishing: Finishing | None = None,
        max_latency: float | None = None,
        max_size: float | None = None,
        device: str | None = None,
    ) -> Ensemble:
        """The first half of `ensemble`: choose the members and write the folder. `register` is only checked."""
        if register is not None:
            check_registry_name(register)
        check_replaceable(folder)
        finishing = finishing or Finishing()
        has_budget = max_latency or max_size
        own_folder = SearchFolder(self._runs_dir, self.name)
        if max_latency and own_folder.is_running:
            raise InputError("A latency budget can't be timed while the search is running. Pause it, or let it end.")
        with self._results(needs_code=True) as stored:
            results = stored.with_texts(own_folder.artifacts)
            settings = ensemble_settings(results.description.space)
            is_planned = settings.refit and rule is None
            refit_on = wanted_refit(own_folder, results.search_id, self._tracking_uri, finishing.refit, is_planned)
            rule = replace(rule or settings.rule, max_latency=max_latency, max_size=max_size)
            if register and all(task.episodes for task in results.description.tasks):
                raise InputError(
                    "--register: a few-shot model has no classes to serve. Use it with `python -m search.fewshot`."
                )
            timed = partial(timed_here, search=results, device=device, progress=self._progress)
            while True:  # some damage to weights shows only once they are loaded
                try:
                    chosen = select(results, rule, self._progress, timed=timed)
                    ensemble = write_ensemble(results, chosen, folder, test, self._progress, finishing, refit_on)
                    break
                except Unreadable as damage:
                    results.leave_out(damage)
        if refit_on and ensemble.is_refitted:
            seen = refit_on.seen_rows(trains_on_dev=True)
            with suppress(OSError):  # a read-only search can be refitted, and `evaluate` says what it can't check
                store_seen_rows(own_folder.path, results.search_id, seen, is_refitted=True)
        if not rule.fits_weights and not has_budget and len(ensemble.members) < (asked := rule.top or DEFAULT_TOP):
            logger.warning(f"Only {len(ensemble.members)} of the {asked} trials asked for have weights.")
        return ensemble

    def log_ensemble(self, ensemble: Ensemble, folder: Path, register: str | None = None) -> str | None:
        """The second half of `ensemble`: give MLflow a copy. Returns the address to serve it from, if it has one."""
        with mlflow_settings(), tempfile.TemporaryDirectory() as scratch:
            from search.results.package import write_package  # MLflow's pyfunc takes a second to import

            tasks = (task.with_tuning(ensemble.tuning.get(task.name, {})) for task in ensemble.tasks)
            servable = [task for task in tasks if not task.episodes]
            written = {"folder": _shown(folder), "time": time.time()}
            package = Path(scratch, "package") if servable else None
            if package:
                write_package(folder, servable, package)
            try:
                with self._results() as results:
                    return results.log_ensemble(ensemble.summary() | written, package, register)
            except SearchError as error:
                problem = f"The model folder is written, but {error}"
                if register:
                    raise SearchError(problem) from error
                logger.warning(problem)
                return None

    def labels(self, task: str | None = None) -> pd.DataFrame:
        """Every labelled row of a task's training files, as they are now, with the most probably wrong first.

        The columns are `row` (counted from 0), `label`, `suggested`, `score` (higher is more suspect), `conflict`
        (whether a copy of the text has another label), any `file`, and those that the task reads. `attrs["notes"]`
        has sentences on such copies, and on classes that the data does not tell apart.
        """
        with self._results(needs_code=True) as stored:
            check = self._label_check(stored.with_texts(self._folder.artifacts))
            found = check.suspects(check.read(task))
        found.rows.attrs["notes"] = found.notes
        return found.rows

    def _label_check(self, results: SearchResults) -> "LabelCheck":
        from search.results.labels import LabelCheck  # scikit-learn takes a second to import

        return LabelCheck(self._folder, results, self._tracking_uri, self._progress)

    def report(self, out: str | Path | None = None) -> Path:
        """Write the HTML report, by default to `runs/NAME/report.html`, and log it to MLflow. Returns its path."""
        path = Path(out).expanduser() if out else default_out(self._runs_dir, self.name, "report.html")
        with self._results(needs_code=True) as stored:
            from search.results.report.page import render  # matplotlib is slow to import

            results = stored.with_texts(SearchFolder(self._runs_dir, self.name).artifacts)
            labels = None
            with suppress(InputError):  # the search's folder is elsewhere
                labels = self._label_check(results)
            page = render(results, self._progress, labels)
            with atomic(path) as draft:
                draft.write_text(page, encoding="utf-8")
            if not results.description.has_texts:
                logger.warning(f"The report has no examples. {MISSING_TEXTS}")
            try:
                # MLflow's copy is made from what MLflow holds, so it can't show a text that was kept from it.
                # No setting sends training rows to another machine.
                is_local = results is stored and stored.has_local_artifacts and not is_server(self._tracking_uri)
                stored.log_report(page if is_local else render(stored, self._progress))
            except SearchError as error:
                logger.warning(f"The report is written, but {error}")
        return path

    @contextmanager
    def _results(self, needs_code: bool = False) -> Iterator[SearchResults]:
        with mlflow_settings():
            results = Tracking(self._tracking_uri, create=False).find_search(self.name)
            if needs_code:
                # Nothing is trained, so the user's losses are not needed.
                needed = [component for component in results.description.code if component["key"] not in LOSSES]
                require(needed, f"The search {self.name!r}")
            yield results


def given_rule(method: str | None, top: int | None, per_task: bool) -> Rule | None:
    """The rule that a caller asked for. None if they gave no part of one, which leaves it to the space."""
    if method is None and top is None and not per_task:
        return None
    return Rule("vote" if method is None else method, top, per_task)


def _shown(folder: Path) -> str:
    """The folder as seen from the working one, if it is inside that, since the two may be moved together."""
    whole = folder.absolute()
    return str(whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole)


def _row(trained: Trained) -> dict[str, object]:
    scores = {f"dev/{name}": score for name, score in trained.scores.items()}
    return trained.values | scores | trained.cost | {"run_id": trained.run_id}


def _trial_row(record: TrialRecord) -> dict[str, object]:
    best_step = record.best.step if record.best else None
    return _row(record) | {
        "trial": record.number,
        "best_step": best_step,
        "seconds": record.seconds,
        "error": record.error,
    }


def default_out(runs_dir: Path, search: str, name: str) -> Path:
    """The path `name` in the search's own folder. Raises `InputError` if that is read-only, before any work is done."""
    path = runs_dir / search / name
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{path} can't be written, since {nearest} is read-only. Give --out a place elsewhere.")
    return path
