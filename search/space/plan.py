"""What each trial of a search is drawn from."""

import math
import random
from dataclasses import dataclass, field
from typing import Any

from model.config import TrialConfig
from model.data.tasks import Task
from search.space.distributions import Choice, extremes, walk
from search.space.file import Space
from search.space.trial_space import Dimension, Pick, TrialSpace

_SEEDS_PER_SEARCH = 100_000


@dataclass(frozen=True)
class Proposal:
    space: TrialSpace
    seed: int
    pick: Pick | None = field(default=None, compare=False)
    """None leaves the values to TPE."""


class Plan:
    def __init__(self, space: Space, tasks: list[Task]) -> None:
        self._space, self._tasks = space, tasks
        for part in (space.trial, *space.first_trials):
            part.check_task_names(tasks)
        self.trials = space.search.trials
        self.early_stopping = space.search.early_stopping

    def proposal(self, number: int) -> Proposal:
        space = self._space
        seed = space.search.seed * _SEEDS_PER_SEARCH + number
        if number < len(space.first_trials):
            return Proposal(space.trial, seed, _pinned(space.first_trials[number], random_pick(seed)))
        return Proposal(space.trial, seed)

    def examples(self, count: int) -> list[TrialConfig]:
        """Configs like those that the search will try."""
        proposals = [self.proposal(number) for number in range(count)]
        return [each.space.draw(self._tasks, each.pick or random_pick(each.seed), each.seed) for each in proposals]

    def spaces(self) -> list[TrialSpace]:
        return [self._space.trial]


def random_pick(seed: int) -> Pick:
    generator = random.Random(seed)

    def pick(dimension: Dimension) -> Any:
        span = dimension.distribution
        if isinstance(span, Choice):
            return generator.choice(list(span.options))
        whole = isinstance(span.low, int)
        low, high = (span.low - 0.5, span.high + 0.5) if whole else (span.low, span.high)
        value = math.exp(generator.uniform(math.log(low), math.log(high))) if span.log else generator.uniform(low, high)
        return min(max(round(value) if whole else value, span.low), span.high)

    return pick


def _pinned(values: TrialSpace, otherwise: Pick) -> Pick:
    """A key that `values` leaves out takes its default if the space allows that."""

    def pick(dimension: Dimension) -> Any:
        given = [extremes(value)[0] for key, value in walk(values.block(dimension.task)) if key == dimension.key]
        allowed = [value for value in [*given, dimension.default] if value in dimension.distribution]
        return allowed[0] if allowed else otherwise(dimension)

    return pick
