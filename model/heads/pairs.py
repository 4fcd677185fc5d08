"""How the texts of an example are read, and how two vectors become features."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from model.data.packing import Layout
from model.heads.readers import Pool, Reader


class Joint(nn.Module):
    """The encoder reads `[CLS] a [SEP] b [SEP]` as one sequence."""

    apart = False
    """The encoder reads each text alone: all the first texts, then all the second."""
    vectors = 1
    readers_needed = 1

    def __init__(self, new_reader: Callable[[], Reader]) -> None:
        super().__init__()
        self.readers = nn.ModuleList(new_reader() for _ in range(self.readers_needed))

    def forward(self, states: Tensor, layout: Layout, pool: Pool) -> list[Tensor]:
        return [self.readers[0](states, layout, pool)]


class Siamese(Joint):
    """Each text is encoded alone, and one head gives u and v."""

    apart = True
    vectors = 2

    def forward(self, states: Tensor, layout: Layout, pool: Pool) -> list[Tensor]:
        return list(self.readers[0](states, layout, pool).chunk(2))


PAIR_MODES: dict[str, type[Joint]] = {"joint": Joint, "siamese": Siamese}
TWO_VECTORS = [name for name, mode in PAIR_MODES.items() if mode.vectors > 1]


def cosine(u: Tensor, v: Tensor) -> Tensor:
    return functional.cosine_similarity(u.float(), v.float())[:, None]


@dataclass(frozen=True)
class Features:
    about: str
    combine: Callable[[Tensor, Tensor], Tensor]


FEATURES = {
    "uv_diff": Features("u, v and the size of their difference.", lambda u, v: torch.cat([u, v, (u - v).abs()], dim=1)),
    "cosine": Features("The cosine of u and v.", cosine),
}
