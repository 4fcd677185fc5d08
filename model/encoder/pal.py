"""Projected attention layers (PALs; Stickland and Murray, 2019): narrow attention added to the encoder's states."""

import math

from torch import Tensor, nn
from torch.nn import functional

from model.batching.layout import Layout
from model.encoder.attention import SelfAttention

_MOST_HEADS = 12


class Pal(nn.Module):
    """Computes `GELU(up(attention(down(states))))`. Each layer has its own attention, and all share `down` and `up`."""

    def __init__(self, width: int, size: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.down = nn.Linear(width, size)
        self.attention = nn.ModuleList(SelfAttention(size, math.gcd(size, _MOST_HEADS), dropout) for _ in range(layers))
        self.up = nn.Linear(size, width)
        # Starting at zero leaves the pretrained encoder as it is until the PAL has learned something.
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, states: Tensor, layout: Layout, layer: int = 0) -> Tensor:
        return functional.gelu(self.up(self.attention[layer](self.down(states), layout)))


ADAPTERS = {
    "none": "The encoder alone.",
    "pal": "One PAL above the encoder, shared by all tasks.",
    "task_pal": "Stickland and Murray's form: each task has a PAL beside every layer.",
}
