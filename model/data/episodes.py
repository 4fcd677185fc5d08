"""Few-shot episodes (Vinyals et al., 2016): a few classes, each with labelled support rows and queries to classify."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from model.utils.settings import Settings

SOURCE_STRIDE = 1_000_000
"""A few-shot training label is `class + SOURCE_STRIDE * source number`, so that data sources share no class."""


class EpisodeShape(Settings):
    """The fixed episodes that a few-shot task is scored on."""

    ways: Annotated[int, Field(ge=2, le=100)] = 5
    """The classes in an episode, in training too."""
    shots: Annotated[int, Field(ge=1, le=100)] = 5
    """The support rows of each class."""
    queries: Annotated[int, Field(ge=1, le=100)] = 10
    """The rows of each class that are classified."""
    count: Annotated[int, Field(ge=600, le=5000)] = 600
    """The number of episodes."""


@dataclass(frozen=True)
class Episodes:
    support: np.ndarray
    """Row indices shaped (episodes, ways, shots)."""
    queries: np.ndarray
    """Row indices shaped (episodes, ways, queries)."""


def rows_by_class(labels: np.ndarray) -> list[np.ndarray]:
    """The row indices of each distinct label, in ascending order of label."""
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def draw_episodes(classes: Sequence[np.ndarray], shape: EpisodeShape, random: np.random.RandomState) -> Episodes:
    """Sample `shape.count` episodes from `classes`, which holds each class's row indices.

    If the smallest class has too few rows, every class gets fewer queries, down to one, and then fewer shots.
    """
    ways = min(shape.ways, len(classes))
    size = min(shape.shots + shape.queries, *map(len, classes))
    rows = np.array(
        [
            [random.choice(classes[index], size, replace=False) for index in random.choice(len(classes), ways, False)]
            for _ in range(shape.count)
        ]
    )
    # (episodes, ways, shots) and (episodes, ways, queries)
    return Episodes(*np.split(rows, [min(shape.shots, size - 1)], axis=2))


def fixed_episodes(labels: np.ndarray, shape: EpisodeShape) -> Episodes:
    """The evaluation episodes for these labels, which are the same on every call."""
    # RandomState, unlike NumPy's newer generators, gives the same draws in every release.
    return draw_episodes(rows_by_class(labels), shape, np.random.RandomState(0))
