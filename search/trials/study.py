"""The Optuna study: the record of what was tried. This is the only module that opens its storage."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    distribution_to_json,
    json_to_distribution,
)
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from model.utils.files import atomic
from search.space.distributions import Choice, Distribution
from search.space.trial_space import plain_name
from search.trials.record import TrialRecord
from search.utils.sqlite import sqlite_uri

STUDY_NAME = "search"
_STATES = {"finished": TrialState.COMPLETE, "stopped early": TrialState.PRUNED, "failed": TrialState.FAIL}

_DRAWS = "draws"
"""A trial's system attribute: each value that the sampler drew and its distribution, by `Dimension.unique_name`."""


class DamagedStudy(Exception):
    """The study's file exists, but can't be read."""


class Drawn(NamedTuple):
    """A new trial's record, with the parameters and distributions that the sampler drew, by `Dimension.unique_name`."""

    record: TrialRecord
    params: dict[str, Any]
    distributions: dict[str, BaseDistribution]


class StoredStudy:
    """The Optuna study in `study.db`, with each trial's `TrialRecord` as a user attribute.

    Opening it creates the file if need be, and migrates one of format 1. `records` has the stored records by number.

    Parameters have their plain names, such as `lr`, so that Optuna's own tools can read the study. Optuna allows one
    distribution per name, so each gets the key's `whole_range`, whatever options were open to that draw.
    """

    def __init__(self, path: Path, whole_range: Callable[[str], Distribution]) -> None:
        self._whole_range = cache(whole_range)
        if not path.exists():
            _write_study(path, [])
        trials = self._open(path)
        if not all(_DRAWS in trial.system_attrs for trial in trials):  # format 1 had the options in the names
            self._storage.engine.dispose()
            _write_study(path, [self._with_plain_names(trial) for trial in trials])
            trials = self._open(path)
        for trial, record in zip(trials, self.records.values(), strict=True):
            if record.is_over and not trial.state.is_finished():  # killed between the two writes of `save`
                finish_trial(self._storage, record)

    def drawn_trials(self) -> list[FrozenTrial]:
        """The trials for a `Sampler` to start from, with their parameters under `Dimension.unique_name`.

        Their records are left out, because Optuna copies trials often.
        """
        trials = list(map(copy, self._study.get_trials(deepcopy=False)))
        for trial in trials:
            draws = trial.system_attrs[_DRAWS]
            trial.params = {name: value for name, (value, _) in draws.items()}
            trial.distributions = {name: json_to_distribution(span) for name, (_, span) in draws.items()}
            trial.user_attrs = {}
            trial.system_attrs = {}
        return trials

    def add(self, drawn: Drawn) -> None:
        """Store a new trial. It takes one transaction, so a kill can't leave a trial with only some of its values."""
        trial = self._with_plain_names(running_trial(drawn.params, drawn.distributions))
        trial.user_attrs = {"record": drawn.record.model_dump()}
        self._study.add_trial(trial)
        self.records[drawn.record.number] = drawn.record

    def save(self, record: TrialRecord) -> None:
        """Replace a stored trial's record, and finish the trial in Optuna if it has ended."""
        self._storage.set_trial_user_attr(trial_id(self._storage, record.number), "record", record.model_dump())
        if record.is_over:
            finish_trial(self._storage, record)
        self.records[record.number] = record

    def _open(self, path: Path) -> list[FrozenTrial]:
        with _reporting_damage():
            self._storage = optuna.storages.RDBStorage(sqlite_uri(path))
            self._study = optuna.load_study(storage=self._storage, study_name=STUDY_NAME)
            trials = self._study.get_trials(deepcopy=False)
            self.records = {trial.number: TrialRecord(**trial.user_attrs["record"]) for trial in trials}
        return trials

    def _with_plain_names(self, drawn: FrozenTrial) -> FrozenTrial:
        """A copy of the trial with plain parameter names. What the sampler drew moves to the `_DRAWS` attribute."""
        if _DRAWS in drawn.system_attrs:
            return drawn
        draws = {name: [value, distribution_to_json(drawn.distributions[name])] for name, value in drawn.params.items()}
        plain = {plain_name(name): value for name, value in drawn.params.items()}
        trial = copy(drawn)
        trial.params = {name: value for name, value in plain.items() if value in self._whole_range(name)}
        trial.distributions = {name: as_optuna(self._whole_range(name)) for name in trial.params}
        trial.system_attrs = drawn.system_attrs | {_DRAWS: draws}
        return trial


def read_records(path: Path) -> list[TrialRecord]:
    """The records in a study's file, which a driver may be writing. Nothing is changed."""
    with _reporting_damage():
        storage = optuna.storages.RDBStorage(sqlite_uri(path), skip_table_creation=True, skip_compatibility_check=True)
        try:
            trials = optuna.load_study(storage=storage, study_name=STUDY_NAME).get_trials(deepcopy=False)
            return [TrialRecord(**trial.user_attrs["record"]) for trial in trials]
        finally:
            storage.engine.dispose()


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # SQLite, SQLAlchemy, Optuna and the records each fail in their own way
        raise DamagedStudy(str(error.__cause__ or error).partition("\n")[0][:200]) from error


def _write_study(path: Path, trials: list[FrozenTrial]) -> None:
    """Create or replace the study's file, atomically, with these trials."""
    with atomic(path) as draft:
        storage = optuna.storages.RDBStorage(sqlite_uri(draft))
        optuna.create_study(storage=storage, study_name=STUDY_NAME, direction="maximize").add_trials(trials)
        storage.engine.dispose()


def running_trial(params: dict[str, Any], distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    return optuna.trial.create_trial(state=TrialState.RUNNING, params=params, distributions=distributions)


def finish_trial(storage: BaseStorage, record: TrialRecord) -> None:
    """Set Optuna's final state and value for the trial, from its ended record."""
    stored_id = trial_id(storage, record.number)
    if record.status == "stopped early" and record.best:  # TPE ranks pruned trials by how far they got
        storage.set_trial_intermediate_value(stored_id, round(100 * record.step / record.steps), record.objective)
    storage.set_trial_state_values(stored_id, _STATES[record.status], [record.objective] if record.best else None)


def trial_id(storage: BaseStorage, number: int) -> int:
    """The storage's internal id for the trial with this number."""
    return storage.get_trial_id_from_study_id_trial_number(storage.get_study_id_from_name(STUDY_NAME), number)


def as_optuna(span: Distribution) -> BaseDistribution:
    """The Optuna distribution with the same options or range."""
    if isinstance(span, Choice):
        return CategoricalDistribution(list(span.options))
    if isinstance(span.low, int):
        return IntDistribution(span.low, int(span.high), log=span.log)
    return FloatDistribution(span.low, span.high, log=span.log)
