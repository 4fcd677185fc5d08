"""Where each sequence lies among packed tokens. Only a layout does arithmetic on lengths."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

Stream = tuple[Tensor, "Layout"]
"""Packed states, with their layout."""

# On a CPU, one more attention call costs about as much as this many padded tokens.
_GROUP_COST = 96


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The indices of consecutive runs.

    >>> spans(np.array([10, 0]), np.array([2, 3])).tolist()
    [10, 11, 0, 1, 2]
    """
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Padding:
    """Moves packed states into padded blocks of sequences, and back."""

    slots: Tensor
    """Each token's place among all the blocks' slots."""
    masks: list[Tensor]
    """Per block, shaped (sequences, length): true at real tokens."""

    def pad(self, states: Tensor) -> list[Tensor]:
        sizes = [mask.numel() for mask in self.masks]
        flat = states.new_zeros(sum(sizes), states.shape[1]).index_copy_(0, self.slots, states)
        return [block.view(*mask.shape, -1) for block, mask in zip(flat.split(sizes), self.masks, strict=True)]

    def unpad(self, blocks: list[Tensor]) -> Tensor:
        flat = [block.flatten(0, 1) for block in blocks]
        return (torch.cat(flat) if len(flat) > 1 else flat[0]).index_select(0, self.slots)


class Layout:
    """Lengths stay on the host, so a GPU is never waited for."""

    def __init__(self, lengths: np.ndarray, device: torch.device) -> None:
        self.lengths = lengths
        self.starts = lengths.cumsum() - lengths
        self.device = device

    def __len__(self) -> int:
        return len(self.lengths)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    @cached_property
    def first_tokens(self) -> Tensor:
        return self.tensor(self.starts)

    @cached_property
    def owners(self) -> Tensor:
        """Each token's sequence."""
        return self.tensor(np.repeat(np.arange(len(self)), self.lengths))

    @cached_property
    def positions(self) -> Tensor:
        return self.tensor(spans(np.zeros_like(self.lengths), self.lengths))

    @cached_property
    def mirror(self) -> Tensor:
        """The order of tokens that reverses each sequence."""
        return self.tensor(-spans(1 - self.starts - self.lengths, self.lengths))

    @cached_property
    def one_block(self) -> Padding:
        """All sequences in order, padded to the longest."""
        return self._padding([np.arange(len(self))])

    @cached_property
    def blocks(self) -> Padding:
        """Sequences grouped by length, so that one long row doesn't pad the rest."""
        if self.device.type != "cpu":
            return self.one_block
        return self._padding(self._group(np.argsort(self.lengths, kind="stable")))

    def halves(self, states: Tensor) -> list[Stream]:
        """The first texts of a batch of pairs that were encoded apart, and the second."""
        sides = self.lengths.reshape(2, -1)
        parts = states.split(sides.sum(axis=1).tolist())
        return [(part, Layout(lengths, self.device)) for part, lengths in zip(parts, sides, strict=True)]

    def halves_joined(self, states: Tensor) -> Stream:
        """Each first text, followed by its second."""
        starts, lengths = self.starts.reshape(2, -1).T, self.lengths.reshape(2, -1).T
        order = self.tensor(spans(starts.ravel(), lengths.ravel()))
        return states.index_select(0, order), Layout(lengths.sum(axis=1), self.device)

    def halves_subtracted(self, states: Tensor) -> Stream:
        """Each first text less its second, token by token. The shorter is padded with zeros."""
        longer = Layout(np.maximum(*self.lengths.reshape(2, -1)), self.device)
        difference = states.new_zeros(int(longer.lengths.sum()), states.shape[1])
        for sign, (part, own) in zip((1, -1), self.halves(states), strict=True):
            difference = difference.index_add(0, self.tensor(spans(longer.starts, own.lengths)), part, alpha=sign)
        return difference, longer

    def _group(self, rows: np.ndarray) -> list[np.ndarray]:
        lengths = self.lengths[rows]
        saved = np.arange(1, len(rows) + 1) * (lengths[-1] - lengths)
        cut = int(saved.argmax()) + 1
        return [rows] if saved[cut - 1] <= _GROUP_COST else self._group(rows[:cut]) + self._group(rows[cut:])

    def _padding(self, groups: list[np.ndarray]) -> Padding:
        first_slots, masks, used = np.empty_like(self.lengths), [], 0
        for rows in groups:
            width = self.lengths[rows].max()
            first_slots[rows] = used + np.arange(len(rows)) * width
            masks.append(self.tensor(np.arange(width) < self.lengths[rows, None]))
            used += len(rows) * width
        return Padding(self.tensor(spans(first_slots, self.lengths)), masks)
