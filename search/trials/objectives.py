"""What the trials of a search compete on, as `search.objectives` names it, and their Pareto front."""

import operator
from collections.abc import Collection, Sequence
from typing import Literal

from model.objectives.metrics import normalised_score
from model.tasks.base import Task
from search.space.objectives import COSTS, SCORE
from search.trials.record import Trained, TrialRecord, ranked


class Objectives:
    """`score` and a task's normalised score are maximised. `latency` and `size` are minimised."""

    def __init__(self, names: Sequence[str], tasks: Sequence[Task]) -> None:
        self.names = list(names)
        self._tasks = {task.name: task for task in tasks}

    @property
    def directions(self) -> list[Literal["minimize", "maximize"]]:
        """Each objective's direction, as Optuna names it."""
        return ["minimize" if name in COSTS else "maximize" for name in self.names]

    def values(self, trained: Trained) -> list[float] | None:
        """Its value on each objective. None if it has no score, or lacks a cost that is an objective."""
        return self._values(trained.scores, trained.cost)

    def values_so_far(self, record: TrialRecord) -> list[float] | None:
        """As `values`, but a trial that was stopped after some of its folds has its score on those."""
        is_partial = record.status == "stopped early" and record.history and not record.best
        return self._values(record.history[-1].scores if is_partial else record.scores, record.cost)

    def of_scores(self, name: str, scores: dict[str, float]) -> float:
        """The value of `score` or of a task, from dev scores."""
        return scores["mean"] if name == SCORE else normalised_score(self._tasks[name], scores[name])

    def front(self, records: Collection[TrialRecord]) -> list[TrialRecord]:
        """The ended trials that no other beats on every objective, best score first. One objective has no front.

        Of trials that tie on all, the earliest with weights counts. A finalist's rerun is left out.
        """
        if len(self.names) == 1:
            return []
        ended = [record for record in records if record.is_over and record.finalist_of is None]
        merits = {record.number: self._merits(record.scores, record.cost) for record in ended}
        # In this order, a trial comes after every trial that beats it.
        ended.sort(key=lambda record: (merits[record.number], record.has_weights, -record.number), reverse=True)
        front: list[TrialRecord] = []
        for record in ended:
            own = merits[record.number]
            if own and not any(_is_as_good(merits[other.number], own) for other in front):
                front.append(record)
        return ranked(front)

    def joins_front(
        self, scores: dict[str, float], cost: dict[str, float], records: Collection[TrialRecord], early: bool = False
    ) -> bool:
        """Whether a model of these scores and this cost would join the front of `records`.

        With `early`, the scores are an evaluation's `rung_scores`, and are compared with the others'.
        """
        if len(self.names) == 1 or not (own := self._merits(scores, cost)):
            return False
        for rival in self.front(records):
            assert rival.best
            if _is_as_good(self._merits(rival.best.rung_scores if early else rival.scores, rival.cost), own):
                return False
        return True

    def _values(self, scores: dict[str, float], cost: dict[str, float]) -> list[float] | None:
        if not scores or not (cost or COSTS.keys().isdisjoint(self.names)):
            return None
        return [cost[COSTS[name]] if name in COSTS else self.of_scores(name, scores) for name in self.names]

    def _merits(self, scores: dict[str, float], cost: dict[str, float]) -> list[float]:
        """The values, with costs negated so that higher is better. It is empty if one is missing."""
        values = self._values(scores, cost) or []
        return [-value if name in COSTS else value for name, value in zip(self.names, values, strict=False)]


SCORE_ALONE = Objectives([SCORE], [])


def _is_as_good(merits: list[float], others: list[float]) -> bool:
    return all(map(operator.ge, merits, others))
