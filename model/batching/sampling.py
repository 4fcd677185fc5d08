"""Chooses the tasks and rows that each step trains on. A batch follows from the seed, the step and the run's length.

`annealed` is the annealed sampling of Stickland and Murray (2019).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from model.batching.tokens import LabelledTokens, TokenTable
from model.data.episodes import SOURCE_STRIDE, EpisodeShape, draw_episodes, rows_by_class
from model.data.examples import epoch_order

Sampling = Callable[[np.ndarray, np.ndarray, int, np.ndarray], np.ndarray]
"""Maps the tasks' sizes, some steps' numbers, the run's length and a uniform random draw for each of those steps to a
(steps, tasks) array, true where the step trains on the task."""


def _by_power(sizes: np.ndarray, powers: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """One task per step, with probability proportional to its size raised to that step's power."""
    cumulative = (sizes ** powers[:, None]).cumsum(axis=1)
    chosen = (cumulative <= draws[:, None] * cumulative[:, -1:]).sum(axis=1)
    return chosen[:, None] == np.arange(len(sizes))


def annealed(sizes: np.ndarray, steps: np.ndarray, length: int, draws: np.ndarray) -> np.ndarray:
    """One task a step, with odds of size to a power that falls from 1 to 0.2."""
    return _by_power(sizes, 1 - 0.8 * steps / max(length - 1, 1), draws)


def proportional(sizes: np.ndarray, steps: np.ndarray, length: int, draws: np.ndarray) -> np.ndarray:
    """One task a step, with odds in proportion to size."""
    return _by_power(sizes, np.ones(len(steps)), draws)


def round_robin(sizes: np.ndarray, steps: np.ndarray, length: int, draws: np.ndarray) -> np.ndarray:
    """One task a step, in turn."""
    return steps[:, None] % len(sizes) == np.arange(len(sizes))


def together(sizes: np.ndarray, steps: np.ndarray, length: int, draws: np.ndarray) -> np.ndarray:
    """A batch of every task in each step, with the weighted sum of their losses."""
    return np.ones((len(steps), len(sizes)), dtype=bool)


SAMPLINGS: dict[str, Sampling] = {
    "annealed": annealed,
    "proportional": proportional,
    "round_robin": round_robin,
    "all": together,
}


def plan_steps(sizes: Sequence[int], sampling: str, steps: int, seed: int) -> np.ndarray:
    """A boolean array shaped (steps, tasks), true where the step trains on the task."""
    return SAMPLINGS[sampling](np.array(sizes, dtype=np.float64), np.arange(steps), steps, _draws(steps, seed))


def _draws(steps: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).random(steps)


@dataclass(frozen=True)
class Batch:
    """One task's examples for one step. `weight` multiplies their loss."""

    task: str
    tokens: TokenTable
    labels: np.ndarray
    weight: float
    ranks: bool = field(default=False, kw_only=True)
    """Whether the loss compares the examples with each other, and so needs them all at once."""
    passes: int = field(default=1, kw_only=True)
    """The network is to read the examples in this many parts."""

    def split(self, parts: int) -> list["Batch"]:
        """Batches that take less memory, and whose weighted losses add up to this one's."""
        size = len(self.labels)
        if self.ranks:
            return [replace(self, passes=min(parts, size))]
        return [
            replace(
                self, tokens=self.tokens.take(rows), labels=self.labels[rows], weight=self.weight * len(rows) / size
            )
            for rows in np.array_split(np.arange(size), min(parts, size))
        ]


@dataclass
class Source:
    """Supplies one task's training batches, reshuffling its rows every epoch. Sample weights repeat rows."""

    task: str
    examples: LabelledTokens
    weight: float
    size: int
    """The size that decides how often the task is sampled. It is usually the number of examples."""
    shuffles_pairs: bool = field(default=False, kw_only=True)
    ranks: bool = field(default=False, kw_only=True)
    pairs_classes: bool = field(default=False, kw_only=True)
    """Whether rows come in twos of one class, so that a batch has some to compare however many classes there are."""
    later: "tuple[float, Source] | None" = field(default=None, kw_only=True)
    """A share of the steps, and the source that takes this one's place after it."""
    _last_order: dict[tuple[int, ...], np.ndarray] = field(default_factory=dict, init=False)

    def batch(self, number: int, size: int, seed: Sequence[int]) -> Batch:
        """The task's batch `number`, counted from 0. It depends only on the arguments, so a run can resume."""
        epochs, places = np.divmod(number * size + np.arange(size), len(self.examples.labels))
        rows = np.concatenate([self._order(*seed, epoch)[places[epochs == epoch]] for epoch in np.unique(epochs)])
        tokens = self.examples.tokens.take(rows)
        if self.shuffles_pairs:
            tokens = tokens.swapped(np.random.default_rng([*seed, number, size]).random(size) < 0.5)
        return Batch(self.task, tokens, self.examples.labels[rows], self.weight, ranks=self.ranks)

    def _order(self, *seed: int) -> np.ndarray:
        if seed not in self._last_order:
            rows = len(self.examples.labels)
            weights = self.examples.weights
            random = np.random.default_rng(seed)
            order = epoch_order(rows, weights, random)
            if self.pairs_classes:
                by_class = order[np.argsort(self.examples.labels[order], kind="stable")]
                turns = random.permutation(math.ceil(rows / 2)).repeat(2)[:rows]
                order = by_class[np.argsort(turns, kind="stable")]
            self._last_order = {seed: order}
        return self._last_order[seed]


class TaskMixer:
    """The training batches of all tasks. `mixer[step]` has one batch for each task that the step trains on."""

    def __init__(self, sources: Sequence[Source], sampling: str, steps: int, batch_size: int, seed: int) -> None:
        self._sources = sources
        self._batch_size = batch_size
        self._seed = seed
        sizes = [source.size for source in sources]
        self._choose = partial(SAMPLINGS[sampling], np.array(sizes, dtype=np.float64))
        self._draws = _draws(steps, seed)
        self.ends_at = steps
        """The steps that will be taken. A time limit may change it between steps, which must then be taken in order."""
        self.taken = np.pad(plan_steps(sizes, sampling, steps, seed).cumsum(axis=0), [(1, 0), (0, 0)])
        """Each task's count of batches before each step, shaped (steps + 1, tasks)."""

    def __len__(self) -> int:
        return len(self._draws)

    def __getitem__(self, step: int) -> list[Batch]:
        [chosen] = self._choose(np.array([step]), self.ends_at, self._draws[[step]])
        self.taken[step + 1] = self.taken[step] + chosen
        return [self._batch(step, index) for index in np.flatnonzero(chosen).tolist()]

    def _batch(self, step: int, index: int) -> Batch:
        source = self._sources[index]
        number = self.taken[step, index]
        if source.later:
            share, successor = source.later
            first_step = round(share * self.ends_at)
            if step >= first_step:
                source = successor
                number -= self.taken[first_step, index]
        return source.batch(number, self._batch_size, (self._seed, index + 1))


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
        by_source = rows_by_class(labels // SOURCE_STRIDE)
        return [[rows[places] for places in rows_by_class(labels[rows])] for rows in by_source]

    def batch(self, number: int, size: int, seed: Sequence[int]) -> Batch:
        """Episode `number`, with `size` queries, rounded up to the same count for each class."""
        random = np.random.RandomState(np.random.SeedSequence([*seed, number]).generate_state(4))
        classes = self._sources[random.randint(len(self._sources))]
        ways = min(self.ways, len(classes))
        shape = EpisodeShape.model_construct(ways=ways, shots=self.shots, queries=math.ceil(size / ways), count=1)
        episode = draw_episodes(classes, shape, random)
        [support] = episode.support  # (ways, shots)
        [queries] = episode.queries  # (ways, queries per class)
        tokens = self.examples.tokens
        places = np.arange(ways).repeat(queries.shape[1])
        return EpisodeBatch(
            self.task, tokens.take(queries.ravel()), places, self.weight, tokens.take(support.ravel()), ways
        )
