"""The Optuna study: the record of what was tried. This is the only module that talks to Optuna."""

import warnings
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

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


class Study:
    """Trials are drawn in a copy held in memory, then stored in one transaction, so a kill leaves no half-drawn one."""

    def __init__(self, path: Path, tasks: list[Task], planned_trials: int) -> None:
        if not path.exists():
            with atomic(path) as draft:
                storage = optuna.storages.RDBStorage(sqlite_uri(draft))
                optuna.create_study(storage=storage, study_name=_STUDY, direction="maximize")
                storage.engine.dispose()
        self._tasks = tasks
        self._random_trials = min(max(planned_trials // 4, 4), 10)
        self._storages = [optuna.storages.RDBStorage(sqlite_uri(path)), optuna.storages.InMemoryStorage()]
        self._stored = optuna.load_study(storage=self._storages[0], study_name=_STUDY)
        self._memory = optuna.create_study(storage=self._storages[1], study_name=_STUDY, direction="maximize")
        self.records: dict[int, TrialRecord] = {}
        for trial in self._stored.get_trials(deepcopy=False):
            record = self.records[trial.number] = TrialRecord(**trial.user_attrs["record"])
            trial.user_attrs = {}  # Optuna copies trials often
            self._memory.add_trial(trial)
            if record.is_over and not trial.state.is_finished():  # killed between the two writes of `save`
                self._finish(record)

    def add(self, proposal: Proposal) -> TrialRecord:
        # A seed per trial: one sampler seeded once would repeat its first draws after every resume.
        seed = int(np.random.SeedSequence(proposal.seed).generate_state(1)[0])
        self._memory.sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=self._random_trials, multivariate=True, group=True, constant_liar=True
        )
        trial, chance = self._memory.ask(), Random(seed)

        def pick(dimension: Dimension) -> Any:
            if proposal.pick is None:
                dimension = dimension.by_chance(chance)  # TPE itself favours options that it has not seen
                return _suggest(trial, dimension.name, _as_optuna(dimension.distribution))
            value = proposal.pick(dimension)
            dimension = dimension.tier(rare=value not in dimension.tier(rare=False).distribution)
            span = _as_optuna(dimension.distribution)
            self._storages[1].set_trial_param(
                self._id(1, trial.number), dimension.name, span.to_internal_repr(value), span
            )
            return value

        config = proposal.space.draw(self._tasks, pick, proposal.seed)
        return self._store(self._new_record(trial.number, config, proposal.row))

    def repeat(self, source: TrialRecord, seed: int) -> TrialRecord:
        """A trial with the configuration of `source` and another seed."""
        drawn = self._storages[1].get_trial(self._id(1, source.number))
        self._memory.add_trial(
            optuna.trial.create_trial(state=TrialState.RUNNING, params=drawn.params, distributions=drawn.distributions)
        )
        config = TrialConfig.model_validate(source.config | {"seed": seed})
        return self._store(self._new_record(len(self.records), config, source.row).changed(finalist_of=source.number))

    def _new_record(self, number: int, config: TrialConfig, row: str | None) -> TrialRecord:
        return TrialRecord(
            number=number, config=config.model_dump(), values=values_in_effect(config, self._tasks), row=row
        )

    def _store(self, record: TrialRecord) -> TrialRecord:
        drawn = self._storages[1].get_trial(self._id(1, record.number))
        self._stored.add_trial(
            optuna.trial.create_trial(
                state=TrialState.RUNNING,
                params=drawn.params,
                distributions=drawn.distributions,
                user_attrs={"record": record.model_dump()},
            )
        )
        self.records[record.number] = record
        return record

    def save(self, record: TrialRecord) -> TrialRecord:
        record = record.changed(revision=record.revision + 1)
        self._storages[0].set_trial_user_attr(self._id(0, record.number), "record", record.model_dump())
        self.records[record.number] = record
        if record.is_over:
            self._finish(record)
        return record

    def _finish(self, record: TrialRecord) -> None:
        values = [record.objective] if record.best else None
        for index, storage in enumerate(self._storages):
            trial_id = self._id(index, record.number)
            if record.status == "stopped early" and record.best:  # TPE ranks these by how far they got
                storage.set_trial_intermediate_value(
                    trial_id, round(100 * record.step / record.steps), record.objective
                )
            storage.set_trial_state_values(trial_id, _STATES[record.status], values)

    def _id(self, index: int, number: int) -> int:
        storage = self._storages[index]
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
