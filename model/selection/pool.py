"""Candidates' predictions for one task, scored on its rows or on many resamples of them at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from model import metrics
from model.combine import Combined, combine
from model.data.episodes import scored_rows
from model.data.examples import Examples
from model.data.tasks import Task
from model.selection.choice import Team
from model.selection.resampling import AT_ONCE, Resamples, Scorer, scorer
from model.selection.top_classes import TopClasses, combine_top

Outputs = np.ndarray | TopClasses
"""A candidate's probabilities or values."""


@dataclass(frozen=True)
class Pool:
    task: Task
    labels: np.ndarray
    outputs: Sequence[Outputs]
    """Each candidate's, all in one form."""
    rows: np.ndarray
    """The example that each prediction is for, by its index."""
    known: Mapping[Team, Combined] = field(default_factory=dict)
    """What some teams' own weights predict. It counts over what `outputs` would give."""

    @classmethod
    def of(cls, task: Task, examples: Examples, outputs: Sequence[Outputs]) -> "Pool":
        rows = scored_rows(task, examples.labels)
        if any(isinstance(each, TopClasses) for each in outputs):  # a search that was extended may have both forms
            outputs = [each if isinstance(each, TopClasses) else TopClasses.of(each) for each in outputs]
        return cls(task, examples.labels[rows], outputs, rows)

    @property
    def units(self) -> np.ndarray:
        """What an interval resamples: rows, or whole episodes, since their queries share a support."""
        count = self.task.episodes.count if self.task.episodes else len(self.labels)
        return np.arange(count).repeat(len(self.labels) // count)

    @property
    def scores_at_once(self) -> bool:
        """Whether many resamples cost little more than one."""
        return metrics.metric_name(self.task) in AT_ONCE

    def is_exact(self, team: Team) -> bool:
        """Whether `combined` gives the team's very predictions, and not an approximation from top classes."""
        return team in self.known or len(set(team)) == 1 or not isinstance(self.outputs[0], TopClasses)

    def combined(self, team: Team, method: str) -> Combined:
        if team in self.known:
            return self.known[team]
        if tops := [each for each in self.outputs if isinstance(each, TopClasses)]:
            return combine_top(tops, team, method if len(set(team)) > 1 else "vote")
        return combine(self.task, [np.asarray(self.outputs[each]) for each in team], method if team[1:] else "mean")

    def score(self, team: Team, method: str) -> float:
        return metrics.score(self.task, self.combined(team, method), self.labels)

    def scorer(self, team: Team, method: str) -> Scorer:
        return scorer(self.task, self.combined(team, method), self.labels)

    def resampled_scores(self, team: Team, method: str, resamples: Resamples) -> np.ndarray:
        return self.scorer(team, method)(resamples)
