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
    """One configuration of a grid: its display name, the space that it belongs to, and its values."""

    name: str
    space: TrialSpace
    values: dict[str, Any]
    """The value picked for each dimension, by `Dimension.unique_name`."""

    def pick(self, dimension: Dimension) -> Any:
        return self.values[dimension.unique_name]


def grid_points(spaces: dict[str, TrialSpace], tasks: list[Task]) -> list[GridPoint]:
    """Every valid configuration of each of `spaces`, which are keyed by row name.

    Raises `InputError` if a space has a range, or if there are more than `MAX_POINTS` configurations.
    """
    points: list[GridPoint] = []
    for row, space in spaces.items():
        for picks in _combinations(space, tasks, MAX_POINTS - len(points)):
            parts = [row, *(f"{dimension.name}={value}" for dimension, value in picks)]
            name = ", ".join(filter(None, parts)) or "trial"
            points.append(GridPoint(name, space, {dimension.unique_name: value for dimension, value in picks}))
    return points


def _combinations(space: TrialSpace, tasks: list[Task], room: int) -> Iterator[list[tuple[Dimension, Any]]]:
    """Yield the picks of each configuration of `space`, of which there may be at most `room`.

    Later keys depend on earlier picks, so this is a depth-first search. Each draw replays a prefix of picks, takes the
    first option from there on, and stacks the other options as new prefixes.
    """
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
