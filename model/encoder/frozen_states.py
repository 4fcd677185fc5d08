"""Remembers what an encoder's frozen layers give for each sequence, which is the same in every epoch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from model.batching.packing import Layout, Packed, spans

_FEWEST_BYTES = 1e8
_MOST_BYTES = 1e9
_BYTES_SAVED = 20  # by freezing a weight: its gradient, its two moments and their copies in a checkpoint


def room_for(frozen_weights: int) -> float:
    """The bytes that a cache may take: about what freezing has saved, so that a trial needs no more memory for it."""
    return min(max(_BYTES_SAVED * frozen_weights, _FEWEST_BYTES), _MOST_BYTES)


class FrozenStates:
    """A cache of token states in the host's memory, for one encoder.

    Once it is full it takes no more. Epochs are shuffled, so replacing entries would find no more of them.
    """

    def __init__(self, most_bytes: float) -> None:
        self._known: dict[tuple[int, torch.dtype | bool, bytes], Tensor] = {}
        self._room = most_bytes

    def give_up(self) -> None:
        """Free the memory, and remember nothing more."""
        self._known = {}
        self._room = 0

    def of(self, tokens: Packed, depth: int, compute: Callable[[Packed], Tensor]) -> Tensor:
        """The states above `depth` layers, shaped (tokens, width). `compute` runs those on the sequences not known."""
        layout = tokens.layout
        content = (2 * tokens.ids + tokens.segments).int().numpy()
        precision = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        keys = [(depth, precision, part.tobytes()) for part in np.split(content, layout.starts[1:])]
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
