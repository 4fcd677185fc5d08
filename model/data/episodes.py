"""Episodes: a few classes, each with support rows and other rows to classify."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from model.data.sampling import Batch, Source
from model.data.tasks import EpisodeShape, Task
from model.data.tokens import TokenTable

SOURCE_STRIDE = 1_000_000
"""A training label is its class plus this times the number of its source, so that sources share no class."""


@dataclass(frozen=True)
class Episodes:
    support: np.ndarray
    """Row indices shaped (episodes, ways, shots)."""
    queries: np.ndarray
    """Row indices shaped (episodes, ways, queries)."""


def rows_by_class(labels: np.ndarray) -> list[np.ndarray]:
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def draw_episodes(classes: Sequence[np.ndarray], shape: EpisodeShape, random: np.random.RandomState) -> Episodes:
    """Where a class is too small for the shape, there are fewer queries, and at one query, fewer shots."""
    ways, size = min(shape.ways, len(classes)), min(shape.shots + shape.queries, *map(len, classes))
    rows = np.array(
        [
            [random.choice(classes[index], size, replace=False) for index in random.choice(len(classes), ways, False)]
            for _ in range(shape.count)
        ]
    )
    return Episodes(*np.split(rows, [min(shape.shots, size - 1)], axis=2))


def fixed_episodes(labels: np.ndarray, shape: EpisodeShape) -> Episodes:
    # RandomState, unlike NumPy's newer generators, gives the same draws in every release.
    return draw_episodes(rows_by_class(labels), shape, np.random.RandomState(0))


def scored_rows(task: Task, labels: np.ndarray) -> np.ndarray:
    """The row that each of a task's predictions is for: every row once, or the queries of the fixed episodes."""
    return fixed_episodes(labels, task.episodes).queries.ravel() if task.episodes else np.arange(len(labels))


@dataclass(frozen=True)
class EpisodeBatch(Batch):
    """`tokens` are the queries, and `labels` their classes' places in the episode. Every part keeps the support."""

    support: TokenTable
    """Class by class."""
    ways: int


@dataclass
class EpisodeSource(Source):
    """Each batch is an episode from one of the task's sources, all of which are as likely."""

    ways: int
    shots: int

    @cached_property
    def _sources(self) -> list[list[np.ndarray]]:
        labels = self.examples.labels
        return [[rows[each] for each in rows_by_class(labels[rows])] for rows in rows_by_class(labels // SOURCE_STRIDE)]

    def batch(self, number: int, size: int, seed: Sequence[int]) -> Batch:
        random = np.random.RandomState(np.random.SeedSequence([*seed, number]).generate_state(4))
        classes = self._sources[random.randint(len(self._sources))]
        ways = min(self.ways, len(classes))
        shape = EpisodeShape.model_construct(ways=ways, shots=self.shots, queries=-(-size // ways), count=1)
        episode = draw_episodes(classes, shape, random)
        [support], [queries], tokens = episode.support, episode.queries, self.examples.tokens
        places = np.arange(ways).repeat(queries.shape[1])
        return EpisodeBatch(
            self.task, tokens.take(queries.ravel()), places, self.weight, tokens.take(support.ravel()), ways
        )
