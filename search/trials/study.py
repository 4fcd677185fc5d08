"""The Optuna study: the record of what was tried. This is the only module that opens its storage."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from filelock import FileLock
from optuna.distributions import BaseDistribution
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.pool import NullPool

from model.utils.files import atomic
from search.space.distributions import Distribution
from search.trials.flat_space import as_optuna
from search.trials.objectives import Objectives
from search.trials.pruner import curve_value
from search.trials.record import TrialRecord
from search.utils.sqlite import sqlite_uri

STUDY_NAME = "search"
_RECORD = "record"
"""The user attribute with a trial's `TrialRecord`. A trial that someone added through Optuna has none until it runs."""
_STOP = "stop "
"""With Optuna's number for a trial, the study's user attribute that asks for it to stop."""
_STATES = {
    "unfinished": TrialState.RUNNING,
    "finished": TrialState.COMPLETE,
    "stopped early": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class DamagedStudy(Exception):
    """The study's file exists, but can't be read."""


class Requests(NamedTuple):
    """What users have asked of a search through its study."""

    queued: dict[int, dict[str, Any]]
    """The values of each waiting trial, by Optuna's number for it."""
    stops: set[int]
    """The numbers of the records to stop."""


class StoredStudy:
    """The Optuna study in `study.db`. `records` has its trials' records, by number.

    Each trial's parameters, curve and result follow from its record, so that Optuna's own tools can read the study.
    Opening it creates the file if need be, and writes it again if they don't: after an earlier release, a change of the
    space, or a kill between two writes.

    Optuna allows one distribution per name, so `ranges` has every value that the space gives each key that it searches.
    """

    def __init__(self, path: Path, ranges: Mapping[str, Distribution], objectives: Objectives) -> None:
        self._ranges = ranges
        self._objectives = objectives
        if not path.exists():
            self._write(path, [])
        with rewriting_lock(path):
            trials = self._open(path)
            wanted = [self._showing(_record_of(old), old) if _RECORD in old.user_attrs else old for old in trials]
            if wanted != trials:
                self._write(path, wanted, self._study)
                self._storage.engine.dispose()
                self._open(path)

    def add(self, record: TrialRecord, queued: int | None = None) -> None:
        """Store a new trial. If it was waiting in the study, `queued` is Optuna's number for it."""
        trial = self._showing(record, optuna.trial.create_trial(state=TrialState.RUNNING))
        if queued is None:  # one transaction, so a kill can't leave a trial with only some of its values
            trial_id = self._storage.create_new_trial(self._study_id, trial)
        else:
            trial_id = self._storage.get_trial_id_from_study_id_trial_number(self._study_id, queued)
            self._storage.set_trial_user_attr(trial_id, _RECORD, record.model_dump())
            for name, span in trial.distributions.items():
                self._storage.set_trial_param(trial_id, name, span.to_internal_repr(trial.params[name]), span)
            self._storage.set_trial_state_values(trial_id, TrialState.RUNNING)
        self._ids[record.number] = trial_id
        self._numbers[self._storage.get_trial_number_from_id(trial_id)] = record.number
        self.records[record.number] = record

    def save(self, record: TrialRecord) -> None:
        """Replace a stored trial's record, and finish the trial in Optuna if it has ended."""
        trial_id = self._ids[record.number]
        self._storage.set_trial_user_attr(trial_id, _RECORD, record.model_dump())
        stored_curve = self._curve(self.records[record.number])
        for step, value in self._curve(record).items():
            if step not in stored_curve:
                self._storage.set_trial_intermediate_value(trial_id, step, value)
        if record.is_over:
            self._storage.set_trial_state_values(trial_id, *self._result(record))
        self.records[record.number] = record

    def requests(self) -> Requests:
        """Read them from the disk."""
        with _reporting_damage():
            waiting = self._storage.get_all_trials(self._study_id, deepcopy=False, states=[TrialState.WAITING])
            keys = self._storage.get_study_user_attrs(self._study_id)
        queued = {trial.number: trial.system_attrs.get("fixed_params", {}) for trial in waiting}
        return Requests(queued, {own for number, own in list(self._numbers.items()) if f"{_STOP}{number}" in keys})

    def _open(self, path: Path) -> list[FrozenTrial]:
        with _reporting_damage():
            self._storage = RDBStorage(sqlite_uri(path))
            self._study = optuna.load_study(storage=self._storage, study_name=STUDY_NAME)
            self._study_id = self._storage.get_study_id_from_name(STUDY_NAME)
            trials = self._study.get_trials(deepcopy=False)
            records = {trial.number: _record_of(trial) for trial in trials if _RECORD in trial.user_attrs}
        self.records = {record.number: record for record in sorted(records.values(), key=lambda record: record.number)}
        # The two numbers differ only if someone added a trial just as the driver drew one.
        self._numbers = {number: record.number for number, record in records.items()}
        self._ids = {record.number: trials[number]._trial_id for number, record in records.items()}
        return trials

    def _write(self, path: Path, trials: list[FrozenTrial], before: optuna.Study | None = None) -> None:
        """Create or replace the study's file, atomically."""
        with atomic(path) as draft, warnings.catch_warnings(action="ignore"):  # metric names are experimental
            storage = RDBStorage(sqlite_uri(draft))
            study = optuna.create_study(storage=storage, study_name=STUDY_NAME, directions=self._objectives.directions)
            if before:  # requests to stop, and optuna-dashboard's notes
                study_id = storage.get_study_id_from_name(STUDY_NAME)
                for key, value in before.user_attrs.items():
                    storage.set_study_user_attr(study_id, key, value)
                for key, value in self._storage.get_study_system_attrs(self._study_id).items():
                    storage.set_study_system_attr(study_id, key, value)
            study.set_metric_names(self._objectives.names)
            study.add_trials(trials)
            storage.engine.dispose()

    def _showing(self, record: TrialRecord, stored: FrozenTrial) -> FrozenTrial:
        """A copy of the trial in which Optuna's own fields say what the record does."""
        trial = copy(stored)
        trial.user_attrs = stored.user_attrs if _RECORD in stored.user_attrs else {_RECORD: record.model_dump()}
        trial.params, trial.distributions = self._params(record)
        trial.intermediate_values = self._curve(record)
        trial.state, trial.values = self._result(record)
        now = optuna.trial.create_trial(value=0).datetime_start
        trial.datetime_start = stored.datetime_start or now
        trial.datetime_complete = (stored.datetime_complete or now) if record.is_over else None
        return trial

    def _params(self, record: TrialRecord) -> tuple[dict[str, Any], dict[str, BaseDistribution]]:
        params = {}
        distributions = {}
        for name, span in self._ranges.items():
            task, _, key = name.rpartition(".")
            value = (record.config["task"].get(task, {}) if task else record.config).get(key)
            if name in record.values and value in span:
                params[name] = value
                distributions[name] = as_optuna(span)
        return params, distributions

    def _curve(self, record: TrialRecord) -> dict[int, float]:
        values = {point.step: curve_value(self._objectives, point.scores) for point in record.history}
        return {step: value for step, value in values.items() if math.isfinite(value)}

    def _result(self, record: TrialRecord) -> tuple[TrialState, list[float] | None]:
        values = self._objectives.values(record) if record.is_over else None
        return _STATES[record.status], values


def open_study(path: Path) -> optuna.Study:
    """The study for Optuna's own tools. It holds no connection, since a driver may replace the file."""
    with _reporting_damage():
        storage = RDBStorage(
            sqlite_uri(path), {"poolclass": NullPool}, skip_table_creation=True, skip_compatibility_check=True
        )
        return optuna.load_study(storage=storage, study_name=STUDY_NAME)


def rewriting_lock(path: Path) -> FileLock:
    """A driver holds it while it may replace the study's file, and others while they write a request to that."""
    return FileLock(path.with_suffix(".lock"))


def read_records(path: Path) -> list[TrialRecord]:
    """The records in a study's file, which a driver may be writing. Nothing is changed."""
    with _reporting_damage():
        trials = open_study(path).get_trials(deepcopy=False)
        records = [_record_of(trial) for trial in trials if _RECORD in trial.user_attrs]
    return sorted(records, key=lambda record: record.number)


def request_stop(study: optuna.Study, number: int) -> bool:
    """Ask the driver to stop the running, paused or waiting trial of this number. Returns whether there is one."""
    trials = study.get_trials(deepcopy=False)
    for place, own in record_numbers(trials).items():
        if own == number and not trials[place].state.is_finished():
            study.set_user_attr(f"{_STOP}{place}", True)
            return True
    return False


def record_numbers(trials: list[FrozenTrial]) -> dict[int, int]:
    """From Optuna's number for each trial to its record's. Waiting trials will get the next ones, in turn."""
    numbers = {trial.number: trial.user_attrs[_RECORD]["number"] for trial in trials if _RECORD in trial.user_attrs}
    for trial in trials:
        if trial.state == TrialState.WAITING:
            numbers.setdefault(trial.number, len(numbers))
    return numbers


def _record_of(trial: FrozenTrial) -> TrialRecord:
    return TrialRecord(**trial.user_attrs[_RECORD])


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except DamagedStudy:
        raise
    except Exception as error:  # SQLite, SQLAlchemy, Optuna and the records each fail in their own way
        raise DamagedStudy(str(error.__cause__ or error).partition("\n")[0][:200]) from error
