"""Pair modes, which say how two texts are encoded, and the features that combine their vectors u and v.

`siamese` with the `uv_diff` features, (u, v, |u - v|), is Sentence-BERT's classifier (Reimers and Gurevych, 2019).
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from model.batching.packing import Layout, Stream
from model.heads.layers import SEQUENCE_HEADS, Head, PoolingFunction


class Joint(nn.Module):
    """The encoder reads `[CLS] a [SEP] b [SEP]` as one sequence."""

    apart = False
    """Whether the encoder reads each text alone: all the first texts, then all the second."""
    vectors = 1
    heads_needed = 1

    def __init__(self, new_head: Callable[[], Head]) -> None:
        super().__init__()
        self.readers = nn.ModuleList(new_head() for _ in range(self.heads_needed))

    def forward(self, states: Tensor, layout: Layout, pool: PoolingFunction) -> list[Tensor]:
        return [
            reader(*stream, pool) for reader, stream in zip(self.readers, self.streams(states, layout), strict=True)
        ]

    def streams(self, states: Tensor, layout: Layout) -> list[Stream]:
        """The states and layout that each head in `readers` takes as input."""
        return [(states, layout)]


class Siamese(Joint):
    """Each text is encoded alone, and one head gives u and v."""

    apart = True
    vectors = 2

    def forward(self, states: Tensor, layout: Layout, pool: PoolingFunction) -> list[Tensor]:
        # (2 * pairs, width) -> u and v, each (pairs, width)
        return list(self.readers[0](states, layout, pool).unflatten(0, (2, -1)).unbind())


class Concatenated(Joint):
    """Each text is encoded alone, and one head reads the first's token states and then the second's."""

    apart = True

    def streams(self, states: Tensor, layout: Layout) -> list[Stream]:
        return [layout.halves_joined(states)]


class Separate(Joint):
    """Each text is encoded alone, and has a head of its own."""

    apart = True
    vectors = 2
    heads_needed = 2

    def streams(self, states: Tensor, layout: Layout) -> list[Stream]:
        return layout.halves(states)


class ThreeStreams(Separate):
    """As `separate`, with a third head over the token-wise u - v. The shorter text is padded with zeros."""

    vectors = 3
    heads_needed = 3

    def streams(self, states: Tensor, layout: Layout) -> list[Stream]:
        return [*layout.halves(states), layout.halves_subtracted(states)]


PAIR_MODES: dict[str, type[Joint]] = {
    "joint": Joint,
    "siamese": Siamese,
    "concat": Concatenated,
    "separate": Separate,
    "three_stream": ThreeStreams,
}
PAIR_ORDERS = {
    "given": "As in the file.",
    "shuffled": "Training swaps the texts of half the pairs, at random. It costs nothing.",
    "both": "As `shuffled`, and a prediction is the mean over both orders, which takes twice as long.",
}
TWO_VECTORS = [name for name, mode in PAIR_MODES.items() if mode.vectors > 1]
# A head that pools first would make these the same as `siamese`, or blind to the second text.
NEEDS = {name: {"head": SEQUENCE_HEADS} for name in ("concat", "separate", "three_stream")}


def cosine(u: Tensor, v: Tensor) -> Tensor:
    """The cosine similarity of each pair of rows, shaped (pairs, 1)."""
    return functional.cosine_similarity(u.float(), v.float())[:, None]


@dataclass(frozen=True)
class Features:
    """A way to combine u and v into the output layer's input. `about` is its description in the reference."""

    about: str
    combine: Callable[[Tensor, Tensor], Tensor]


FEATURES = {
    "uv": Features("u and v.", lambda u, v: torch.cat([u, v], dim=1)),
    "uv_diff": Features("u, v and the size of their difference.", lambda u, v: torch.cat([u, v, (u - v).abs()], dim=1)),
    "sum": Features("u + v.", torch.add),
    "product": Features("The element-wise product of u and v.", torch.mul),
    "cosine": Features("The cosine of u and v.", cosine),
}
