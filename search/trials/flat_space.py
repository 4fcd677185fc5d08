"""A conditional space as one fixed set of Optuna distributions, which is what most samplers need.

Optuna's Gaussian process, CMA-ES and QMC model only the parameters that every trial has, each with one distribution.
So every trial gets every parameter, and a key that does not apply is ignored.
"""

from collections import defaultdict
from collections.abc import Mapping
from random import Random
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from model.config import TrialConfig
from model.tasks.base import Task
from search.space.distributions import Choice, Distribution, Range
from search.space.picks import random_pick
from search.space.trial_space import RARE_SHARE, Dimension, Pick, TrialSpace

_SURVEY_DRAWS = 64
_PLACE = Range(0.0, 1.0, log=False)
_KEEP_RARE_SHARE = 0.5


class FlatSpace:
    """`distributions` are by names such as `lr` or `<task>.pooling`.

    A key with several ranges, such as a rate for each encoder, is a place from 0 to 1 in whichever applies, and is
    named `lr (place)`. Rare options are left out, since samplers favour what they have not seen.
    """

    def __init__(self, space: TrialSpace, tasks: list[Task]) -> None:
        self._space = space
        self._tasks = tasks
        seen: defaultdict[str, list[Distribution]] = defaultdict(list)
        for seed in range(_SURVEY_DRAWS):
            config = space.draw(tasks, random_pick(seed), seed)
            for dimension, _ in space.picks_of(config, tasks) or ():
                if dimension.distribution not in seen[dimension.name]:
                    seen[dimension.name].append(dimension.distribution)
        self._spans: dict[str, Distribution] = {}
        for name, spans in seen.items():
            choices = [span for span in spans if isinstance(span, Choice)]
            usual = [option for span in choices for option in span.options if option not in span.rare]
            if len(set(usual)) > 1:
                self._spans[name] = Choice({option: {} for option in usual})
            if len(spans) == 1 and not choices:
                self._spans[name] = spans[0]
            elif len(spans) > len(choices):
                self._spans[_place_name(name)] = _PLACE
        self.distributions = {name: as_optuna(span) for name, span in self._spans.items()}

    def pick(self, params: Mapping[str, Any], seed: int, best: Mapping[str, Any]) -> Pick:
        """A `Pick` that follows a sampler's `params`, and draws at random where earlier picks have ruled one out.

        Rare options come up by chance, and half of the time if they are among `best`, the best trial's values.
        """
        chance = Random(f"rare {seed}")
        at_random = random_pick(seed)

        def pick(dimension: Dimension) -> Any:
            name = dimension.name
            span = dimension.distribution
            if isinstance(span, Range) and _place_name(name) in params:
                return span.at(params[_place_name(name)])
            if isinstance(span, Choice):
                is_winning = name in best and best[name] in span and best[name] in span.rare
                if is_winning and chance.random() < _KEEP_RARE_SHARE:
                    return best[name]
                dimension = dimension.tier(rare=chance.random() < RARE_SHARE)
            return params[name] if name in params and params[name] in dimension.distribution else at_random(dimension)

        return pick

    def params_of(self, config: TrialConfig, seed: int) -> dict[str, Any] | None:
        """The config as a sampler sees it, with random values where it has none. None if it is outside the space."""
        picks = self._space.picks_of(config, self._tasks)
        if picks is None:
            return None
        at_random = random_pick(seed)
        params = {name: at_random(Dimension(None, name, span)) for name, span in self._spans.items()}
        for dimension, value in picks:
            span = dimension.distribution
            if isinstance(span, Range) and _place_name(dimension.name) in params:
                params[_place_name(dimension.name)] = span.place_of(value)
            elif value in self._spans.get(dimension.name, ()):
                params[dimension.name] = value
        return params


def _place_name(name: str) -> str:
    return f"{name} (place)"


def as_optuna(span: Distribution) -> BaseDistribution:
    """The Optuna distribution with the same options or range."""
    if isinstance(span, Choice):
        return CategoricalDistribution(list(span.options))
    if isinstance(span.low, int):
        return IntDistribution(span.low, int(span.high), log=span.log)
    return FloatDistribution(span.low, span.high, log=span.log)
