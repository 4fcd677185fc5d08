"""Training batches for a few-shot task: each is one episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from model.batching.sampling import Batch, Source
from model.batching.tokens import TokenTable
from model.data.episodes import SOURCE_STRIDE, EpisodeShape, draw_episodes, rows_by_class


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
