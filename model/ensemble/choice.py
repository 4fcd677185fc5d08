"""Chooses an ensemble's members."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from model.errors import InputError, suggest
from model.objectives.metrics import importances, overall
from model.tasks.base import Task

GREEDY_ROUNDS = 10
DEFAULT_TOP = 3
RULE_METHODS = ("vote", "mean", "greedy", "stack")

Members = tuple[int, ...]
"""Candidates by their index. One that occurs twice counts double."""
MembersScore = Callable[[Task, Members], float]
"""The score of these members, combined, on a task."""
Reruns = Mapping[int, Sequence[int]]
"""Maps each run of a finalist (a top configuration that was trained again) to its reruns with new seeds."""
Trains = Callable[[int, Task], bool]
"""Whether a candidate was trained on a task."""
Fits = Callable[[Mapping[str, Members]], bool]
"""Whether a model with these members for these tasks is within the rule's budget. Each candidate alone must be."""


@dataclass(frozen=True)
class Rule:
    """How to choose and combine members. With `per_task`, each task gets its own members."""

    method: str = "vote"
    top: int | None = None
    """The largest number of distinct members. Left out, it is 3, or no limit for `greedy` and `stack`."""
    per_task: bool = False
    max_latency: float | None = None
    """The most milliseconds that the members may take for one row of any task."""
    max_size: float | None = None
    """The most megabytes of weights."""

    def __post_init__(self) -> None:
        if self.method not in RULE_METHODS:
            raise InputError(f"{self.method!r} is not a method. {suggest(self.method, RULE_METHODS)}")
        if self.top is not None and not (isinstance(self.top, int) and self.top >= 1):
            raise InputError(f"`top` is a whole number from 1 up, and not {self.top!r}.")
        for name, limit in (("max_latency", self.max_latency), ("max_size", self.max_size)):
            if limit is not None and not (isinstance(limit, int | float) and 0 < limit < math.inf):
                raise InputError(f"`{name}` is a number above 0, and not {limit!r}.")

    @property
    def combination(self) -> str:
        """How the chosen members' predictions are combined."""
        return "mean" if self.fits_weights else self.method

    @property
    def fits_weights(self) -> bool:
        """Whether members are weighted to suit dev, so that the result is never worse there than the first pick."""
        return self.method in ("greedy", "stack")


DEFAULT_RULE = Rule("stack", DEFAULT_TOP)


def choose(
    rule: Rule,
    tasks: Sequence[Task],
    candidates: int,
    kept: int,
    score_members: MembersScore,
    squared_error: MembersScore,
    reruns: Reruns | None = None,
    trains: Trains | None = None,
    fits: Fits | None = None,
) -> dict[str, Members]:
    """Choose each task's members from a shortlist of the `kept` candidates that are best over all tasks.

    `stack` weights them for the least `squared_error` (Breiman, 1996), which is steadier on few rows than a metric.
    It starts from the best on dev, which need not be a finalist. With `per_task` too, finalists get no priority, as
    they were picked over all tasks. That also skips candidates not trained on a task, unless none was.
    """

    def quality(group: Sequence[Task], members: Members) -> float:
        value = overall(group, {task.name: score_members(task, members) for task in group})
        return -math.inf if math.isnan(value) else value

    def closeness(group: Sequence[Task], members: Members) -> float:
        return -fmean([squared_error(task, members) for task in group], importances(group))

    def is_affordable(group: Sequence[Task], members: Members) -> bool:
        return fits is None or fits(task_members | {task.name: members for task in group})

    def ranking(group: Sequence[Task]) -> list[int]:
        favoured = None if rule.per_task or rule.method == "stack" else reruns
        order = best_first(shortlist, lambda index: quality(group, (index,)), favoured)
        order = [index for index in order if is_affordable(group, (index,))]
        trained = [index for index in order if trains(index, group[0])] if rule.per_task and trains else []
        return trained or order

    shortlist = best_first(range(candidates), lambda index: quality(tasks, (index,)), reruns)[:kept]
    groups = [[task] for task in tasks] if rule.per_task else [list(tasks)]
    task_members: dict[str, Members] = {}
    if fits:  # each group gets one member before any spends the budget on more
        for group in groups:
            task_members |= {task.name: tuple(ranking(group)[:1]) for task in group}
    for group in groups:
        order = ranking(group)
        if rule.fits_weights:
            aim = partial(closeness if rule.method == "stack" else quality, group)
            rounds = _greedy(order, rule.top or len(order), aim, partial(is_affordable, group))
            floor = quality(group, rounds[0])
            members = max((found for found in rounds if quality(group, found) >= floor), key=aim)
            members = members[:1] if len(set(members)) == 1 else members
        else:
            members = _top(order, rule.top or DEFAULT_TOP, partial(is_affordable, group))
        task_members |= {task.name: members for task in group}
    return task_members


def best_first(indices: Sequence[int], score: Callable[[int], float], reruns: Reruns | None) -> list[int]:
    """Sort candidates from best to worst. Finalists come first, ranked by the mean score of their reruns.

    Any other trial has a single score, which is inflated by the luck of its seed.
    """

    def standing(index: int) -> tuple[float, float]:
        again = reruns.get(index) if reruns else None
        return fmean(map(score, again)) if again else -math.inf, score(index)

    return sorted(indices, key=standing, reverse=True)


def _top(order: list[int], most: int, is_affordable: Callable[[Members], bool]) -> Members:
    """The first `most` candidates, passing over any that would break the budget."""
    members: Members = ()
    for index in order:
        if len(members) < most and is_affordable((*members, index)):
            members += (index,)
    return tuple(sorted(members))


def _greedy(
    order: list[int], most: int, quality: Callable[[Members], float], is_affordable: Callable[[Members], bool]
) -> list[Members]:
    """Each round's members in greedy ensemble selection with replacement (Caruana et al., 2004)."""
    rounds: list[Members] = [(order[0],)]
    while len(rounds) < GREEDY_ROUNDS:
        grown = (tuple(sorted((*rounds[-1], index))) for index in order)
        allowed = (members for members in grown if len(set(members)) <= most and is_affordable(members))
        rounds.append(max(allowed, key=quality))
    return rounds
