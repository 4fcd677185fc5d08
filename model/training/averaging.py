"""A running average of a network's weights (Polyak and Juditsky, 1992), in its exponential moving form."""

from copy import deepcopy

import torch

from model.network import Network


class WeightAverage:
    """Holds averaged weights in `network`, a copy of the source.

    It is a plain mean for the first `horizon` steps, and then an exponential average with rate `1 / horizon`.
    """

    def __init__(self, source: Network, horizon: float) -> None:
        # `to` lays a copied LSTM's weights out in one block, which cuDNN would otherwise do on every call.
        self.network, self.horizon = deepcopy(source).to(source.device), horizon
        self._averages, self._current = _trained_parameters(self.network), _trained_parameters(source)

    @torch.no_grad()
    def update(self, steps_done: int) -> None:
        """Blend the source's current weights into the average, in place and with few kernel launches."""
        if self._averages:
            torch._foreach_lerp_(self._averages, self._current, 1 / min(steps_done, max(self.horizon, 1.0)))


def _trained_parameters(network: Network) -> list[torch.Tensor]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]
