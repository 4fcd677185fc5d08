"""A running average of a network's weights."""

from copy import deepcopy

import torch

from model.network import Network


class WeightAverage:
    """The plain mean of the first `horizon` steps, then an exponential average that looks about as far back."""

    def __init__(self, source: Network, horizon: float) -> None:
        self.network, self._horizon = deepcopy(source), max(horizon, 1.0)
        pairs = zip(self.network.parameters(), source.parameters(), strict=True)
        self._pairs = [(average, current) for average, current in pairs if current.requires_grad]

    @torch.no_grad()
    def update(self, steps_done: int) -> None:
        for average, current in self._pairs:
            average.lerp_(current, 1 / min(steps_done, self._horizon))
