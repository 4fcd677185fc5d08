"""Configurations that the local sampler tries first, because between them they did well on other data sets.

This is the portfolio of Auto-sklearn 2.0 (Feurer et al., 2022). `python -m benchmarks.sampling --write` learns it.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from search.space.distributions import Range
from search.space.trial_space import Dimension, Pick

FILE = Path(__file__).with_name("portfolio.json")
Entry = Mapping[str, Any]
"""Values by key. That of `lr` is a place in the space's own range, from 0 to 1, so that it suits any encoder."""
PORTFOLIO: Sequence[Entry] = json.loads(FILE.read_bytes())


def following(entry: Entry, otherwise: Pick) -> Pick:
    """A `Pick` that takes the entry's value where the space allows it, and asks `otherwise` elsewhere."""

    def pick(dimension: Dimension) -> Any:
        span, value = dimension.distribution, entry.get(dimension.key)
        if dimension.key == "lr" and value is not None:
            return span.at(value) if isinstance(span, Range) else otherwise(dimension)
        return value if dimension.key in entry and value in span else otherwise(dimension)

    return pick
