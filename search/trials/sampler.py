"""Draws each new trial with one of Optuna's samplers, unless the plan fixes its values."""

import math
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import optuna
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from model.config import TrialConfig, values_in_effect
from model.tasks.base import Task
from search.space.picks import random_pick
from search.space.plan import Plan, Proposal
from search.trials.algorithms import STATELESS_SAMPLERS, explaining_failure, new_sampler
from search.trials.flat_space import FlatSpace
from search.trials.objectives import Objectives
from search.trials.record import TrialRecord


class Sampler:
    """Draws new trials. It works on a study of its own in memory, so it never waits for the disk.

    That study is rebuilt from the `earlier` records of a search that is being resumed. So the space may have been
    widened and the sampler changed, and no sampler's state is stored. `own` replaces the sampler that the space names.
    """

    def __init__(
        self, plan: Plan, tasks: list[Task], earlier: Iterable[TrialRecord] = (), own: BaseSampler | None = None
    ) -> None:
        self._plan = plan
        self._tasks = tasks
        self._objectives = Objectives(plan.space.search.objectives, tasks)
        self._space = None if plan.space.sampler == "grid" else FlatSpace(plan.space.trial, tasks)
        self._is_stateless = own is None and plan.space.sampler in STATELESS_SAMPLERS
        self._storage = optuna.storages.InMemoryStorage()
        self._study = optuna.create_study(
            storage=self._storage, sampler=own or new_sampler(plan), directions=self._objectives.directions
        )
        self._running: dict[int, optuna.Trial] = {}
        self._count = 0
        self._best: TrialRecord | None = None
        self._first_of_row: dict[str, TrialRecord] = {}
        for record in earlier:
            self.add(record)
            if record.is_over:
                self.tell(record)

    def draw(self, proposal: Proposal) -> TrialRecord:
        """Draw the next trial. The sampler also learns from values that the proposal picks itself."""
        if proposal.is_repeat and proposal.row:
            config = TrialConfig.model_validate(self._first_of_row[proposal.row].config | {"seed": proposal.seed})
            return self.add(self.new_record(config, row=proposal.row))
        trial = self._ask(is_needed=proposal.pick is None)
        pick = proposal.pick
        if pick is None and self._space:
            best = self._best.values if self._best and not self._plan.is_ablation else {}
            pick = self._space.pick(trial.params, proposal.seed, best)
        config = proposal.space.draw(self._tasks, pick or random_pick(proposal.seed), proposal.seed)
        return self._start(trial, self.new_record(config, row=proposal.row))

    def repeat(self, source: TrialRecord, seed: int) -> TrialRecord:
        """Add a trial with the configuration of `source` and another seed: a finalist's rerun."""
        length = {"steps": source.steps // source.runs} if source.status == "finished" and source.was_shortened else {}
        config = TrialConfig.model_validate(source.config | {"seed": seed} | length)
        return self.add(self.new_record(config, row=source.row, finalist_of=source.number))

    def new_record(self, config: TrialConfig, **fields: Any) -> TrialRecord:
        """A record with the next number, to give to `add`."""
        values = values_in_effect(config, self._tasks)
        return TrialRecord(number=self._count, config=config.model_dump(), values=values, **fields)

    def add(self, record: TrialRecord) -> TrialRecord:
        """Take in a trial that the sampler did not draw now, and return it."""
        return self._start(self._ask(is_needed=False), record)

    def tell(self, record: TrialRecord) -> None:
        """Give the sampler the result of a trial that has ended. A trial that runs again keeps its first result.

        Most samplers ignore Optuna's failed and pruned trials, and would take a bad region for an unexplored one. So a
        failure is told as the worst result there can be, and an early stop as the best score that it reached.
        """
        if record.best and (self._best is None or record.objective > self._best.objective):
            self._best = record
        if (trial := self._running.pop(record.number, None)) is None:
            return
        worst = [-math.inf if direction == "maximize" else math.inf for direction in self._objectives.directions]
        # A sampler that has run out of points asks the study to stop, which Optuna allows only in its own loop.
        with suppress(RuntimeError):
            if record.is_void:
                self._study.tell(trial, state=TrialState.FAIL)
            else:
                self._study.tell(trial, self._objectives.values_so_far(record) or worst)

    def _ask(self, is_needed: bool) -> optuna.Trial:
        """A new trial. A sampler that keeps state draws even where that is not needed, so that a resume restores it."""
        if self._space is None or (self._is_stateless and not is_needed):
            return self._study.ask()
        if self._is_stateless:  # a seed per trial, or it would repeat its first draws after every resume
            self._study.sampler = new_sampler(self._plan, self._count)
        # It would warn of infinite results, and of experimental features.
        with warnings.catch_warnings(action="ignore"), explaining_failure(self._study.sampler, "search.sampler"):
            return self._study.ask(self._space.distributions)

    def _start(self, trial: optuna.Trial, record: TrialRecord) -> TrialRecord:
        """Give Optuna's trial the values that really run. One that is outside the space teaches the sampler nothing."""
        self._count += 1
        if record.row:
            self._first_of_row.setdefault(record.row, record)
        params = self._space.params_of(TrialConfig.stored(record.config), record.number) if self._space else None
        if self._space is None or params is None:
            with suppress(RuntimeError):
                self._study.tell(trial, state=TrialState.FAIL)
            return record
        study_id = self._storage.get_study_id_from_name(self._study.study_name)
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, trial.number)
        for name, span in self._space.distributions.items():
            self._storage.set_trial_param(trial_id, name, span.to_internal_repr(params[name]), span)
        self._running[record.number] = trial
        return record
