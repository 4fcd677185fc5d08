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
    """One training episode. `tokens` are the queries, and `labels` index the episode's own classes.

    `split` divides only the queries: every part keeps the whole support set.
    """

    support: TokenTable
    """The support examples, grouped by class."""
    ways: int


@dataclass
class EpisodeSource(Source):
    """Draws each batch as an episode from one of the task's data sources, chosen uniformly at random."""

    ways: int
    shots: int

    @cached_property
    def _sources(self) -> list[list[np.ndarray]]:
        """For each data source, the row indices of each of its classes."""
        labels = self.examples.labels
        return [[rows[each] for each in rows_by_class(labels[rows])] for rows in rows_by_class(labels // SOURCE_STRIDE)]

    def batch(self, number: int, size: int, seed: Sequence[int]) -> Batch:
        """Episode `number`, with `size` queries, rounded up to the same count for each class."""
        random = np.random.RandomState(np.random.SeedSequence([*seed, number]).generate_state(4))
        classes = self._sources[random.randint(len(self._sources))]
        ways = min(self.ways, len(classes))
        shape = EpisodeShape.model_construct(ways=ways, shots=self.shots, queries=-(-size // ways), count=1)
        episode = draw_episodes(classes, shape, random)
        # (ways, shots) and (ways, queries per class)
        [support], [queries], tokens = episode.support, episode.queries, self.examples.tokens
        places = np.arange(ways).repeat(queries.shape[1])
        return EpisodeBatch(
            self.task, tokens.take(queries.ravel()), places, self.weight, tokens.take(support.ravel()), ways
        )
