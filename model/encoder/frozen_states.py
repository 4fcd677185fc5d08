"""Remembers what an encoder's frozen layers give for each sequence, which is the same in every epoch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from model.batching.layout import Layout, spans
from model.batching.packing import Packed

MOST_BYTES = 1e9


class FrozenStates:
    """A cache of token states in the host's memory, for one encoder, precision and set of frozen layers.

    Once it is full it takes no more. Epochs are shuffled, so replacing entries would find no more of them.
    """

    def __init__(self, most_bytes: float = MOST_BYTES) -> None:
        self._known: dict[tuple[int, bytes], Tensor] = {}
        self._room = most_bytes

    def of(self, tokens: Packed, depth: int, compute: Callable[[Packed], Tensor]) -> Tensor:
        """The states above `depth` layers, shaped (tokens, width). `compute` runs those on the sequences not known."""
        layout, content = tokens.layout, (2 * tokens.ids + tokens.segments).int().numpy()
        keys = [(depth, part.tobytes()) for part in np.split(content, layout.starts[1:])]
        found = {row: self._known[key] for row, key in enumerate(keys) if key in self._known}
        if new := [row for row in range(len(keys)) if row not in found]:
            lengths = layout.lengths[new]
            places = layout.tensor(spans(layout.starts[new], lengths))
            unpadded = Layout(lengths, layout.device, may_pad=False)  # so a resumed run computes the same again
            with torch.no_grad():
                states = compute(Packed(tokens.ids[places], tokens.segments[places], unpadded))
            found.update(zip(new, states.split(lengths.tolist()), strict=True))
            if states.nbytes <= self._room:
                self._known.update((keys[row], found[row]) for row in new)
                self._room -= states.nbytes
        return torch.cat([found[row] for row in range(len(keys))])
