"""Lists every configuration of a space that has only choices."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from model.errors import InputError
from model.tasks import Task
from search.space.distributions import Choice
from search.space.trial_space import Dimension, TrialSpace

MAX_POINTS = 2_000


@dataclass(frozen=True)
class GridPoint:
    name: str
    space: TrialSpace
    values: dict[str, Any]
    """By each dimension's `unique_name`."""

    def pick(self, dimension: Dimension) -> Any:
        return self.values[dimension.unique_name]


def grid_points(spaces: dict[str, TrialSpace], tasks: list[Task]) -> list[GridPoint]:
    points: list[GridPoint] = []
    for row, space in spaces.items():
        for picks in _combinations(space, tasks, MAX_POINTS - len(points)):
            parts = [row, *(f"{dimension.name}={value}" for dimension, value in picks)]
            name = ", ".join(filter(None, parts)) or "trial"
            points.append(GridPoint(name, space, {dimension.unique_name: value for dimension, value in picks}))
    return points


def _combinations(space: TrialSpace, tasks: list[Task], room: int) -> Iterator[list[tuple[Dimension, Any]]]:
    """Which keys a draw meets depends on its earlier picks, so each draw finds the branches that follow it."""
    branches: list[list[Any]] = [[]]
    picks: list[tuple[Dimension, Any]] = []

    def pick(dimension: Dimension) -> Any:
        if not isinstance(dimension.distribution, Choice):
            raise InputError(
                f"{space.place}: {dimension.name} is a range. In a grid or a row, give a value or a choice."
            )
        first, *others = dimension.distribution.options
        if len(picks) == len(branch):
            branches.extend([*branch, other] for other in reversed(others))
            branch.append(first)
        picks.append((dimension, branch[len(picks)]))
        return picks[-1][1]

    while branches:
        if len(branches) > room:
            raise InputError(f"{space.place}: the grid has over {MAX_POINTS:,} points. Use `sampler: random`.")
        room -= 1
        branch, picks = branches.pop(), []
        space.draw(tasks, pick, seed=0)
        yield picks
