"""Starts a search from the best configurations of an earlier one, as far as the new space allows them."""

from collections.abc import Mapping
from typing import Any

from search.space.distributions import Range
from search.space.trial_space import Dimension, Pick

WARM_TRIALS = 3
WarmStart = Mapping[str, Any]
"""An earlier trial's values, by names such as `lr` or `<task>.pooling`."""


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
