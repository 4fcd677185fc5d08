"""What the trials of a search compete on, as `search.objectives` names it."""

from collections.abc import Sequence

from model.objectives.metrics import normalised_score
from model.tasks.base import Task
from search.trials.record import Trained

_COSTS = {"latency": "latency_ms", "size": "size_mb"}


class Objectives:
    """`score` and a task's normalised score are maximised. `latency` and `size` are minimised."""

    def __init__(self, names: Sequence[str], tasks: Sequence[Task]) -> None:
        self.names = list(names)
        self._tasks = {task.name: task for task in tasks}

    @property
    def directions(self) -> list[str]:
        """Each objective's direction, as Optuna names it."""
        return ["minimize" if name in _COSTS else "maximize" for name in self.names]

    def values(self, trained: Trained) -> list[float] | None:
        """Its value on each objective. None if it has no score, or lacks a cost that is an objective."""
        if not trained.scores or not (trained.cost or _COSTS.keys().isdisjoint(self.names)):
            return None
        return [
            trained.cost[_COSTS[name]] if name in _COSTS else self.of_scores(name, trained.scores)
            for name in self.names
        ]

    def of_scores(self, name: str, scores: dict[str, float]) -> float:
        """The value of `score` or of a task, from dev scores."""
        return scores["mean"] if name == "score" else normalised_score(self._tasks[name], scores[name])
