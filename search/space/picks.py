"""Ways to pick a trial's values without a sampler: at random, or after given values as far as the space allows."""

import json
import math
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from search.space.distributions import Choice, Range, extremes, walk
from search.space.trial_space import RARE_SHARE, Dimension, Pick, TrialSpace

PORTFOLIO_FILE = Path(__file__).with_name("portfolio.json")
Entry = Mapping[str, Any]
"""Values by key. That of `lr` is a place in the space's own range, from 0 to 1, so that it suits any encoder."""
PORTFOLIO: Sequence[Entry] = json.loads(PORTFOLIO_FILE.read_bytes())
"""Configurations that `search.portfolio` queues, because between them they did well on other data sets.

This is the portfolio of Auto-sklearn 2.0 (Feurer et al., 2022). `python -m benchmarks.portfolio` learns it.
"""
WARM_TRIALS = 3
WarmStart = Mapping[str, Any]
"""An earlier trial's values, by names such as `lr` or `<task>.pooling`."""


def following(entry: Entry, otherwise: Pick) -> Pick:
    """A `Pick` that takes the entry's value where the space allows it, and asks `otherwise` elsewhere."""

    def pick(dimension: Dimension) -> Any:
        span = dimension.distribution
        value = entry.get(dimension.key)
        if dimension.key == "lr" and value is not None:
            return span.at(value) if isinstance(span, Range) else otherwise(dimension)
        return value if dimension.key in entry and value in span else otherwise(dimension)

    return pick


def like(earlier: WarmStart, otherwise: Pick) -> Pick:
    """A `Pick` that takes the earlier trial's value, or the nearest in a range. Failing that, it asks `otherwise`.

    A task that the earlier search lacked takes the values of the first task that had the key.
    """
    of_any_task = {name.rpartition(".")[2]: value for name, value in reversed(list(earlier.items())) if "." in name}

    def pick(dimension: Dimension) -> Any:
        span = dimension.distribution
        is_new_task = dimension.task and not any(name.startswith(f"{dimension.task}.") for name in earlier)
        value = of_any_task.get(dimension.key) if is_new_task else earlier.get(dimension.name)
        if isinstance(span, Range) and isinstance(value, int | float):
            return type(span.low)(min(max(value, span.low), span.high))
        return value if value is not None and value in span else otherwise(dimension)

    return pick


def at_defaults(seed: int) -> Pick:
    """A `Pick` that takes each key's default, or a random value where the space does not allow that."""
    return pinned(TrialSpace(""), random_pick(seed))


def random_pick(seed: int) -> Pick:
    """A seeded `Pick` for random search (Bergstra and Bengio, 2012). Log ranges are sampled log-uniformly."""
    generator = random.Random(seed)

    def pick(dimension: Dimension) -> Any:
        span = dimension.tier(rare=generator.random() < RARE_SHARE).distribution
        if isinstance(span, Choice):
            return generator.choice(list(span.options))
        whole = isinstance(span.low, int)
        low, high = (span.low - 0.5, span.high + 0.5) if whole else (span.low, span.high)
        value = math.exp(generator.uniform(math.log(low), math.log(high))) if span.log else generator.uniform(low, high)
        return min(max(round(value) if whole else value, span.low), span.high)

    return pick


def pinned(values: TrialSpace, otherwise: Pick, or_default: bool = True) -> Pick:
    """A `Pick` for an entry of `first_trials`.

    It takes the entry's value, or else, with `or_default`, the key's default. Failing that, it asks `otherwise`.
    """

    def pick(dimension: Dimension) -> Any:
        given = [extremes(value)[0] for key, value in walk(values.block(dimension.task)) if key == dimension.key]
        if or_default:
            given.append(dimension.default)
        allowed = [value for value in given if value in dimension.distribution]
        return allowed[0] if allowed else otherwise(dimension)

    return pick
