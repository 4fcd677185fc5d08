"""Chooses the tasks and rows that each step trains on. A batch is a function of the seed and the step.

`annealed` is the annealed sampling of Stickland and Murray (2019).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from model.batching.tokens import LabelledTokens, TokenTable
from model.data.examples import epoch_order

Sampling = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]
"""Maps the tasks' sizes and the step count to a (steps, tasks) array, true where the step trains on the task."""


def _by_power(sizes: np.ndarray, powers: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw one task per step, with probability proportional to its size raised to that step's power."""
    cumulative = (sizes ** powers[:, None]).cumsum(axis=1)
    chosen = (cumulative <= random.random((len(powers), 1)) * cumulative[:, -1:]).sum(axis=1)
    return chosen[:, None] == np.arange(len(sizes))


def annealed(sizes: np.ndarray, steps: int, random: np.random.Generator) -> np.ndarray:
    """One task a step, with odds of size to a power that falls from 1 to 0.2."""
    return _by_power(sizes, np.linspace(1, 0.2, steps), random)


def proportional(sizes: np.ndarray, steps: int, random: np.random.Generator) -> np.ndarray:
    """One task a step, with odds in proportion to size."""
    return _by_power(sizes, np.ones(steps), random)


def round_robin(sizes: np.ndarray, steps: int, random: np.random.Generator) -> np.ndarray:
    """One task a step, in turn."""
    return np.arange(steps)[:, None] % len(sizes) == np.arange(len(sizes))


def together(sizes: np.ndarray, steps: int, random: np.random.Generator) -> np.ndarray:
    """A batch of every task in each step, with the weighted sum of their losses."""
    return np.ones((steps, len(sizes)), dtype=bool)


SAMPLINGS: dict[str, Sampling] = {
    "annealed": annealed,
    "proportional": proportional,
    "round_robin": round_robin,
    "all": together,
}


def plan_steps(sizes: Sequence[int], sampling: str, steps: int, seed: int) -> np.ndarray:
    """A boolean array shaped (steps, tasks), true where the step trains on the task."""
    return SAMPLINGS[sampling](np.array(sizes, dtype=np.float64), steps, np.random.default_rng(seed))


@dataclass(frozen=True)
class Batch:
    """One task's examples for one step. `weight` multiplies their loss."""

    task: str
    tokens: TokenTable
    labels: np.ndarray
    weight: float

    def split(self, parts: int) -> list["Batch"]:
        """Smaller batches whose weighted losses add up to this one's."""
        size = len(self.labels)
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
        return Batch(self.task, tokens, self.examples.labels[rows], self.weight)

    def _order(self, *seed: int) -> np.ndarray:
        if seed not in self._last_order:
            rows, weights = len(self.examples.labels), self.examples.weights
            self._last_order = {seed: epoch_order(rows, weights, np.random.default_rng(seed))}
        return self._last_order[seed]


class TaskMixer:
    """The training batches of all tasks. `mixer[step]` has one batch for each task that the step trains on."""

    def __init__(self, sources: Sequence[Source], sampling: str, steps: int, batch_size: int, seed: int) -> None:
        self._sources, self._batch_size, self._seed = sources, batch_size, seed
        self._plan = plan_steps([source.size for source in sources], sampling, steps, seed)
        self.ends_at = steps
        """The steps that will be taken, which a time limit may lower."""
        self._earlier_batches = self._plan.cumsum(axis=0) - self._plan

    def __len__(self) -> int:
        return len(self._plan)

    def __getitem__(self, step: int) -> list[Batch]:
        return [self._batch(step, index) for index in np.flatnonzero(self._plan[step]).tolist()]

    def _batch(self, step: int, index: int) -> Batch:
        source, number = self._sources[index], self._earlier_batches[step, index]
        if source.later and step >= (first := round(source.later[0] * self.ends_at)):
            source, number = source.later[1], number - self._earlier_batches[first, index]
        return source.batch(number, self._batch_size, (self._seed, index + 1))
