"""Pooling, which reduces a sequence's token states to one vector."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from model.batching.packing import Layout


def first_token(states: Tensor, layout: Layout) -> Tensor:
    return states.index_select(0, layout.first_tokens)


def every_token(states: Tensor, layout: Layout) -> Tensor:
    """No pooling, for a task that has an answer at each token."""
    return states


def token_mean(states: Tensor, layout: Layout) -> Tensor:
    [block] = layout.one_block.pad(states)  # (sequences, length, width)
    [mask] = layout.one_block.masks  # (sequences, length)
    return block.sum(dim=1) / mask.sum(dim=1, keepdim=True)


@dataclass(frozen=True)
class Pooling:
    """One pooling option. `about` is its description in the reference."""

    about: str
    reduce: Callable[[Tensor, Layout], Tensor]
    """From fp32 states shaped (tokens, width) to (sequences, width)."""
    all_layers: bool = False
    """Read the mean of every layer's states, not the last layer's."""
    through_pooler: bool = False


POOLINGS = {
    "cls": Pooling("The first token.", first_token),
    "mean": Pooling("The mean over tokens.", token_mean),
    "layer_mean": Pooling(
        "The mean over tokens and over the layers that are run, each through a pre-norm encoder's final norm.",
        token_mean,
        all_layers=True,
    ),
    "pooler": Pooling("The first token, through BERT's pretrained pooler.", first_token, through_pooler=True),
}
