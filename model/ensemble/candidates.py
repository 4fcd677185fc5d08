"""Combines and scores the stored predictions of an ensemble's candidates, on all rows or on bootstrap resamples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from model.data.examples import Examples
from model.ensemble.choice import Members
from model.ensemble.resampling import AT_ONCE, Resamples, Scorer, scorer
from model.ensemble.top_classes import TopClasses, combine_top
from model.objectives import metrics
from model.tasks.base import Task
from model.tasks.capabilities import LabelSet
from model.tasks.predictions import Combined

Outputs = np.ndarray | TopClasses
"""A candidate's probabilities or values."""


@dataclass(frozen=True)
class TaskPredictions:
    """Every candidate's outputs on one task, with the true labels."""

    task: Task
    labels: np.ndarray
    outputs: Sequence[Outputs]
    """One entry per candidate: either all arrays or all `TopClasses`."""
    rows: np.ndarray
    """The example that each prediction is for, by its index."""
    known: Mapping[Members, Combined] = field(default_factory=dict)
    """Exact predictions of some ensembles, from running their weights. They take precedence over `outputs`."""

    @classmethod
    def of(cls, task: Task, examples: Examples, outputs: Sequence[Outputs]) -> "TaskPredictions":
        """Pair the candidates' outputs with the labels of the examples that the task is scored on."""
        rows = task.scored_rows(examples.labels)
        if any(isinstance(own, TopClasses) for own in outputs):  # a search that was extended may have both forms
            outputs = [own if isinstance(own, TopClasses) else TopClasses.of(own) for own in outputs]
        return cls(task, examples.labels[rows], outputs, rows)

    @property
    def units(self) -> np.ndarray:
        """Each prediction's bootstrap unit: its row, or its episode, since an episode's queries share a support."""
        return self.task.resampling_units(len(self.labels))

    @property
    def scores_at_once(self) -> bool:
        """Whether the metric can score many resamples for little more than the cost of one."""
        return self.task.metric_name in AT_ONCE

    def is_exact(self, members: Members) -> bool:
        """Whether `combined` gives these members' exact predictions, and not an approximation from top classes."""
        return members in self.known or len(set(members)) == 1 or not isinstance(self.outputs[0], TopClasses)

    def combined(self, members: Members, method: str) -> Combined:
        """The predictions of the ensemble of `members`, combined by `method`."""
        if members in self.known:
            return self.known[members]
        if tops := [own for own in self.outputs if isinstance(own, TopClasses)]:
            return combine_top(tops, members, method if len(set(members)) > 1 else "vote")
        return self.tuned_task(members).combine(self.arrays(members), method if len(members) > 1 else "mean")

    def tuned_task(self, members: Members) -> Task:
        """The task with any thresholds tuned for this ensemble on these rows."""
        return self.task.tuned(self.arrays(members), self.labels) if isinstance(self.task, LabelSet) else self.task

    def arrays(self, members: Members) -> list[np.ndarray]:
        return [np.asarray(self.outputs[index]) for index in members]

    def score(self, members: Members, method: str) -> float:
        return metrics.score_or_zero(self.task, self.combined(members, method), self.labels)

    def squared_errors(self, members: Members) -> np.ndarray:
        """Each row's, for the members' mean. With only the likeliest classes stored, it is 1 for a mistake."""
        if isinstance(self.outputs[0], TopClasses):
            return (self.combined(members, "mean").decisions != self.labels).astype(np.float32)
        return self.task.squared_errors(reduce(np.add, self.arrays(members)) / len(members), self.labels)

    def scorer(self, members: Members, method: str) -> Scorer:
        """A function that scores this ensemble on any resamples of the rows."""
        predicted = self.combined(members, method)
        if metrics.says_nothing(self.task, predicted):
            return lambda resamples: np.zeros(len(resamples.counts))
        return scorer(self.task, predicted, self.labels)

    def resampled_scores(self, members: Members, method: str, resamples: Resamples) -> np.ndarray:
        return self.scorer(members, method)(resamples)
