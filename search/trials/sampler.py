"""Draws each new trial, with TPE (Bergstra et al., 2011) or the local sampler, unless the plan fixes its values."""

import warnings
from random import Random
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial

from model.config import TrialConfig, values_in_effect
from model.tasks.base import Task
from search.space.plan import Proposal
from search.space.trial_space import Dimension
from search.trials.local_search import LocalSampler
from search.trials.record import TrialRecord
from search.trials.study import STUDY_NAME, Drawn, as_optuna, finish_trial, running_trial, trial_id


class Sampler:
    """Draws new trials. It works on an in-memory copy of the study, so it never waits for the disk.

    TPE is multivariate, and uses the constant liar (Ginsbourger et al., 2010) to steer away from trials that are still
    running. It draws at random until a quarter of `planned_trials` have results, but at least 4 and at most 10.
    `earlier` has the trials of a search that is being resumed, and `kind` is the space's `search.sampler`.
    """

    def __init__(self, earlier: list[FrozenTrial], tasks: list[Task], planned_trials: int, kind: str = "tpe") -> None:
        self._tasks = tasks
        self._is_local = kind == "local"
        self._random_trials = min(max(planned_trials // 4, 4), 10)
        self._storage = optuna.storages.InMemoryStorage()
        self._study = optuna.create_study(storage=self._storage, study_name=STUDY_NAME, direction="maximize")
        self._study.add_trials(earlier)

    def draw(self, proposal: Proposal) -> Drawn:
        """Draw the next trial. The sampler also learns from values that the proposal picks itself."""
        # A seed per trial: one sampler seeded once would repeat its first draws after every resume.
        seed = int(np.random.SeedSequence(proposal.seed).generate_state(1)[0])
        self._study.sampler = LocalSampler(seed, proposal.space.rare_options) if self._is_local else self._tpe(seed)
        trial = self._study.ask()
        chance = Random(seed)

        def pick(dimension: Dimension) -> Any:
            if proposal.pick is None:
                if not self._is_local:  # TPE favours options that it has not seen, so it is seldom offered rare ones
                    dimension = dimension.by_chance(chance)
                return _suggest(trial, dimension.unique_name, as_optuna(dimension.distribution))
            value = proposal.pick(dimension)
            if not self._is_local:
                dimension = dimension.tier(rare=value not in dimension.tier(rare=False).distribution)
            span = as_optuna(dimension.distribution)
            stored_id = trial_id(self._storage, trial.number)
            self._storage.set_trial_param(stored_id, dimension.unique_name, span.to_internal_repr(value), span)
            return value

        return self._drawn(trial.number, proposal.space.draw(self._tasks, pick, proposal.seed), proposal.row)

    def repeat(self, source: TrialRecord, seed: int) -> Drawn:
        """Add a trial with the configuration of `source` and another seed: a finalist's rerun."""
        original = self._trial(source.number)
        self._study.add_trial(running_trial(original.params, original.distributions))
        was_shortened = source.status == "finished" and source.steps < source.values.get("steps", 0)
        length = {"steps": source.steps} if was_shortened else {}
        config = TrialConfig.model_validate(source.config | {"seed": seed} | length)
        return self._drawn(len(self._study.get_trials(deepcopy=False)) - 1, config, source.row, source.number)

    def tell(self, record: TrialRecord) -> None:
        """Give the sampler the result of a trial that has ended.

        Optuna accepts one result per trial. If a trial runs again because its weights were lost with a node, the
        sampler keeps the first.
        """
        if not self._trial(record.number).state.is_finished():
            finish_trial(self._storage, record)

    def _tpe(self, seed: int) -> optuna.samplers.TPESampler:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            return optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=self._random_trials, multivariate=True, group=True, constant_liar=True
            )

    def _drawn(self, number: int, config: TrialConfig, row: str | None, finalist_of: int | None = None) -> Drawn:
        values = values_in_effect(config, self._tasks)
        trial = self._trial(number)
        record = TrialRecord(number=number, config=config.model_dump(), values=values, row=row, finalist_of=finalist_of)
        return Drawn(record, trial.params, trial.distributions)

    def _trial(self, number: int) -> FrozenTrial:
        return self._storage.get_trial(trial_id(self._storage, number))


def _suggest(trial: optuna.Trial, name: str, span: BaseDistribution) -> Any:
    if isinstance(span, CategoricalDistribution):
        return trial.suggest_categorical(name, span.choices)
    if isinstance(span, IntDistribution):
        return trial.suggest_int(name, span.low, span.high, log=span.log)
    assert isinstance(span, FloatDistribution)
    return trial.suggest_float(name, span.low, span.high, log=span.log)
