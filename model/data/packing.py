"""Packed batches: the tokens of all sequences in one flat run, with no padding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from model.data.tokens import TokenTable

# On a CPU, one more attention call costs about as much as this many padded tokens.
_GROUP_COST = 96
_TOKEN_MULTIPLE = 16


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
    """Where each sequence lies among packed tokens. Lengths stay on the host, so a GPU is never waited for."""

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
    def one_block(self) -> Padding:
        """All sequences in order, padded to the longest."""
        return self._padding([np.arange(len(self))])

    @cached_property
    def blocks(self) -> Padding:
        """Sequences grouped by length, so that one long row doesn't pad the rest."""
        if self.device.type != "cpu":
            return self.one_block
        return self._padding(self._group(np.argsort(self.lengths, kind="stable")))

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


@dataclass(frozen=True)
class Packed:
    ids: Tensor
    segments: Tensor
    layout: Layout

    def filled(self) -> "Packed":
        """On a CPU, with one more sequence that rounds the token count up.

        A CPU compiles its bf16 kernels once per shape, and without this nearly every batch has a new one.
        """
        missing = -len(self.ids) % _TOKEN_MULTIPLE
        if not missing or self.layout.device.type != "cpu":
            return self
        ids, segments = (torch.cat([column, column[:1].expand(missing)]) for column in (self.ids, self.segments))
        return Packed(ids, segments, Layout(np.append(self.layout.lengths, missing), self.layout.device))


def pack(table: TokenTable, max_length: int, device: torch.device) -> Packed:
    """Each example with its special tokens. A pair that is too long loses from its longer text."""
    count, sides = table.lengths.shape
    room = max_length - sum(map(len, table.specials))
    lengths = np.minimum(table.lengths, room)
    if sides == 2:
        lengths[:, 0] = np.minimum(lengths[:, 0], np.maximum(room - lengths[:, 1], (room + 1) // 2))
        lengths[:, 1] = np.minimum(lengths[:, 1], room - lengths[:, 0])

    # An example's pieces are special tokens, a text, special tokens and so on.
    pieces = np.empty((count, 1 + 2 * sides), dtype=np.int64)
    pieces[:, ::2], pieces[:, 1::2] = [len(run) for run in table.specials], lengths
    piece = np.repeat(np.tile(np.arange(1 + 2 * sides), count), pieces.ravel())
    ids = np.empty(len(piece), dtype=np.int64)
    ids[piece % 2 == 0] = np.tile([token for run in table.specials for token in run], count)
    ids[piece % 2 == 1] = table.ids[spans(table.starts.ravel(), lengths.ravel())]
    layout = Layout(pieces.sum(axis=1), device)
    return Packed(layout.tensor(ids), layout.tensor((piece > 2) * table.template.second_segment), layout)
