"""Chooses an ensemble's members."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from model.data.tasks import Task
from model.metrics import overall

GREEDY_ROUNDS = 10
DEFAULT_TOP = 3

Team = tuple[int, ...]
"""Candidates by their index. One that occurs twice counts double."""
Judge = Callable[[Task, Team], float]
"""A team's score on a task."""
Reruns = Mapping[int, Sequence[int]]
"""For each run of a finalist's configuration, the runs of it with new seeds."""
Trains = Callable[[int, Task], bool]
"""Whether a candidate was trained on a task."""


@dataclass(frozen=True)
class Rule:
    method: str = "vote"
    top: int | None = None
    """The most members. Left out, it is 3, or no limit for `greedy`."""
    per_task: bool = False

    @property
    def combination(self) -> str:
        """How the chosen members' predictions are combined."""
        return "mean" if self.method == "greedy" else self.method


def choose(
    rule: Rule,
    tasks: Sequence[Task],
    candidates: int,
    kept: int,
    judge: Judge,
    reruns: Reruns | None = None,
    trains: Trains | None = None,
) -> dict[str, Team]:
    """Each task's team, from the `kept` candidates that are best over all tasks.

    Finalists were picked over all tasks, so `per_task` gives them no lead. It passes over candidates that were not
    trained on a task, unless none was.
    """

    def quality(group: Sequence[Task]) -> Callable[[Team], float]:
        def of(team: Team) -> float:
            value = overall(group, {task.name: judge(task, team) for task in group})
            return -math.inf if math.isnan(value) else value

        return of

    def alone(group: Sequence[Task]) -> Callable[[int], float]:
        return lambda index: quality(group)((index,))

    shortlist = best_first(range(candidates), alone(tasks), reruns)[:kept]
    teams: dict[str, tuple[int, ...]] = {}
    for group in [[task] for task in tasks] if rule.per_task else [list(tasks)]:
        order = best_first(shortlist, alone(group), None if rule.per_task else reruns)
        if rule.per_task and trains:
            order = [index for index in order if trains(index, group[0])] or order
        if rule.method == "greedy":
            team = _greedy(order, rule.top or len(order), quality(group))
        else:
            team = tuple(sorted(order[: rule.top or DEFAULT_TOP]))
        teams |= {task.name: team for task in group}
    return teams


def best_first(indices: Sequence[int], score: Callable[[int], float], reruns: Reruns | None) -> list[int]:
    """Finalists come first, by their reruns' mean: any other trial's score still holds its luck."""

    def standing(index: int) -> tuple[float, float]:
        again = reruns.get(index) if reruns else None
        return fmean(map(score, again)) if again else -math.inf, score(index)

    return sorted(indices, key=standing, reverse=True)


def _greedy(order: list[int], most: int, quality: Callable[[Team], float]) -> Team:
    """Caruana's forward selection with replacement. Of all its rounds, the earliest best one is kept."""
    rounds: list[Team] = [(order[0],)]
    while len(rounds) < GREEDY_ROUNDS:
        grown = (tuple(sorted((*rounds[-1], index))) for index in order)
        rounds.append(max((team for team in grown if len(set(team)) <= most), key=quality))
    best = max(rounds, key=quality)
    return best[:1] if len(set(best)) == 1 else best
