"""The Optuna study: the record of what was tried. This is the only module that talks to Optuna."""

import warnings
from copy import copy
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from model.config import TrialConfig, values_in_effect
from model.data.tasks import Task
from model.files import atomic
from search.records import TrialRecord
from search.space.distributions import Choice, Distribution
from search.space.plan import Proposal
from search.space.trial_space import Dimension
from search.sqlite import sqlite_uri

_STUDY = "search"
_STATES = {"finished": TrialState.COMPLETE, "stopped early": TrialState.PRUNED, "failed": TrialState.FAIL}

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


class DamagedStudy(Exception):
    pass


class Drawn(NamedTuple):
    """A new trial, and Optuna's own account of its values."""

    record: TrialRecord
    params: dict[str, Any]
    distributions: dict[str, BaseDistribution]


class StoredStudy:
    """`study.db`. A new trial is stored in one transaction, so a kill leaves no half-drawn one."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            with atomic(path) as draft:
                storage = optuna.storages.RDBStorage(sqlite_uri(draft))
                optuna.create_study(storage=storage, study_name=_STUDY, direction="maximize")
                storage.engine.dispose()
        try:
            self._storage = optuna.storages.RDBStorage(sqlite_uri(path))
            self._study = optuna.load_study(storage=self._storage, study_name=_STUDY)
            trials = self.trials()
            self.records = {trial.number: TrialRecord(**trial.user_attrs["record"]) for trial in trials}
        except Exception as error:  # SQLite, SQLAlchemy, Optuna and the records each fail in their own way
            raise DamagedStudy(str(error.__cause__ or error).partition("\n")[0][:200]) from error
        for trial, record in zip(trials, self.records.values(), strict=True):
            if record.is_over and not trial.state.is_finished():  # killed between the two writes of `save`
                _finish(self._storage, record)

    def trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    def add(self, drawn: Drawn) -> None:
        trial = _running(drawn.params, drawn.distributions)
        trial.user_attrs = {"record": drawn.record.model_dump()}
        self._study.add_trial(trial)
        self.records[drawn.record.number] = drawn.record

    def save(self, record: TrialRecord) -> None:
        self._storage.set_trial_user_attr(_trial_id(self._storage, record.number), "record", record.model_dump())
        if record.is_over:
            _finish(self._storage, record)
        self.records[record.number] = record


class Sampler:
    """Draws trials from a copy of the study that is held in memory, and so never waits for the disk."""

    def __init__(self, earlier: list[FrozenTrial], tasks: list[Task], planned_trials: int) -> None:
        self._tasks = tasks
        self._random_trials = min(max(planned_trials // 4, 4), 10)
        self._storage = optuna.storages.InMemoryStorage()
        self._study = optuna.create_study(storage=self._storage, study_name=_STUDY, direction="maximize")
        for trial in map(copy, earlier):
            trial.user_attrs = {}  # Optuna copies trials often
            self._study.add_trial(trial)

    def draw(self, proposal: Proposal) -> Drawn:
        # A seed per trial: one sampler seeded once would repeat its first draws after every resume.
        seed = int(np.random.SeedSequence(proposal.seed).generate_state(1)[0])
        self._study.sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=self._random_trials, multivariate=True, group=True, constant_liar=True
        )
        trial, chance = self._study.ask(), Random(seed)

        def pick(dimension: Dimension) -> Any:
            if proposal.pick is None:
                dimension = dimension.by_chance(chance)  # TPE itself favours options that it has not seen
                return _suggest(trial, dimension.name, _as_optuna(dimension.distribution))
            value = proposal.pick(dimension)
            dimension = dimension.tier(rare=value not in dimension.tier(rare=False).distribution)
            span = _as_optuna(dimension.distribution)
            trial_id = _trial_id(self._storage, trial.number)
            self._storage.set_trial_param(trial_id, dimension.name, span.to_internal_repr(value), span)
            return value

        return self._drawn(trial.number, proposal.space.draw(self._tasks, pick, proposal.seed), proposal.row)

    def repeat(self, source: TrialRecord, seed: int) -> Drawn:
        """A trial with the configuration of `source` and another seed."""
        original = self._trial(source.number)
        self._study.add_trial(_running(original.params, original.distributions))
        config = TrialConfig.model_validate(source.config | {"seed": seed})
        return self._drawn(len(self._study.get_trials(deepcopy=False)) - 1, config, source.row, source.number)

    def tell(self, record: TrialRecord) -> None:
        """A trial that is run again, because its weights were lost with a node, keeps its first result here."""
        if not self._trial(record.number).state.is_finished():
            _finish(self._storage, record)

    def _drawn(self, number: int, config: TrialConfig, row: str | None, finalist_of: int | None = None) -> Drawn:
        values, trial = values_in_effect(config, self._tasks), self._trial(number)
        record = TrialRecord(number=number, config=config.model_dump(), values=values, row=row, finalist_of=finalist_of)
        return Drawn(record, trial.params, trial.distributions)

    def _trial(self, number: int) -> FrozenTrial:
        return self._storage.get_trial(_trial_id(self._storage, number))


def _running(params: dict[str, Any], distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    return optuna.trial.create_trial(state=TrialState.RUNNING, params=params, distributions=distributions)


def _finish(storage: BaseStorage, record: TrialRecord) -> None:
    trial_id = _trial_id(storage, record.number)
    if record.status == "stopped early" and record.best:  # TPE ranks these by how far they got
        storage.set_trial_intermediate_value(trial_id, round(100 * record.step / record.steps), record.objective)
    storage.set_trial_state_values(trial_id, _STATES[record.status], [record.objective] if record.best else None)


def _trial_id(storage: BaseStorage, number: int) -> int:
    return storage.get_trial_id_from_study_id_trial_number(storage.get_study_id_from_name(_STUDY), number)


def _as_optuna(span: Distribution) -> BaseDistribution:
    if isinstance(span, Choice):
        return CategoricalDistribution(list(span.options))
    if isinstance(span.low, int):
        return IntDistribution(span.low, int(span.high), log=span.log)
    return FloatDistribution(span.low, span.high, log=span.log)


def _suggest(trial: optuna.Trial, name: str, span: BaseDistribution) -> Any:
    if isinstance(span, CategoricalDistribution):
        return trial.suggest_categorical(name, span.choices)
    if isinstance(span, IntDistribution):
        return trial.suggest_int(name, span.low, span.high, log=span.log)
    assert isinstance(span, FloatDistribution)
    return trial.suggest_float(name, span.low, span.high, log=span.log)
