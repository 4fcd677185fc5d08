"""Dropout that is cheap on a CPU, where PyTorch's own draws one random number per element."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_LEVELS = 2**16


def dropout(states: Tensor, rate: float) -> Tensor:
    """Apply dropout. On a CPU, each 64-bit random number decides four elements."""
    if rate == 0 or states.device.type != "cpu":
        return functional.dropout(states, rate)
    seed = int(torch.randint(2**62, ()))  # so that torch.manual_seed decides the mask
    # (elements,) of 16 random bits each
    noise = np.random.SFC64(seed).random_raw(states.numel() // 4 + 1).view(np.uint16)[: states.numel()]
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    # (elements,) -> the shape of `states`
    kept = torch.from_numpy((noise >= dropped).view(np.uint8)).view(states.shape)
    return states * kept.to(states.dtype).mul_(_LEVELS / (_LEVELS - dropped))


class Dropout(nn.Module):
    """A replacement for `nn.Dropout` that uses the faster `dropout` above."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self._drops = rate > 0
        # The compiler would fix a number in its code, and compile again for each trial's rate.
        self._traced_rate = nn.Buffer(torch.tensor(float(rate), device="cpu"), persistent=False)

    def forward(self, states: Tensor) -> Tensor:
        if not (self.training and self._drops):
            return states
        if torch.compiler.is_compiling():
            share = 1 - self._traced_rate
            mask = torch.rand(states.shape, device=states.device) < share
            return states * mask / share
        return dropout(states, self.rate)
