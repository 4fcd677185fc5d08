"""Packed batches: the tokens of all sequences in one flat run, with no padding.

A `Layout` tracks where each sequence lies among them. All arithmetic on sequence lengths is done here.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from model.batching.tokens import TokenTable
from model.hardware.devices import to_device

Stream = tuple[Tensor, "Layout"]
"""Packed states, with their layout."""

# On a CPU, one more attention call costs about as much as this many padded tokens.
_GROUP_COST = 96

_TOKEN_STEP = 128
_SEQUENCE_STEP = 8
_SIZES_PER_DOUBLING = 8
_TOKEN_MULTIPLE = 16


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The indices of the ranges with these starts and lengths, concatenated.

    >>> spans(np.array([10, 0]), np.array([2, 3])).tolist()
    [10, 11, 0, 1, 2]
    """
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Padding:
    """Moves packed states into padded blocks of sequences, and back."""

    slots: Tensor
    """Each token's index in the padded blocks, once they are flattened and concatenated."""
    masks: list[Tensor]
    """Per block, shaped (sequences, length): true at real tokens."""

    def pad(self, states: Tensor) -> list[Tensor]:
        """From packed (tokens, width) to zero-padded blocks, each shaped (sequences, length, width)."""
        sizes = [mask.numel() for mask in self.masks]
        flat = states.new_zeros(sum(sizes), states.shape[1]).index_copy_(0, self.slots, states)
        # (slots, width) -> (sequences, length, width) for each block
        return [block.view(*mask.shape, -1) for block, mask in zip(flat.split(sizes), self.masks, strict=True)]

    def unpad(self, blocks: list[Tensor]) -> Tensor:
        """The inverse of `pad`: packed states shaped (tokens, width), in their original order."""
        flat = [block.flatten(0, 1) for block in blocks]  # each (sequences * length, width)
        return (torch.cat(flat) if len(flat) > 1 else flat[0]).index_select(0, self.slots)


class Layout:
    """The lengths of a batch's sequences, and the index tensors derived from them.

    Lengths stay on the host, so reading them never waits for the GPU.
    """

    def __init__(self, lengths: np.ndarray, device: torch.device, may_pad: bool = True) -> None:
        """Unless it `may_pad`, a CPU's attention gives a sequence the same bits whatever else is in its batch."""
        self.lengths = lengths
        self.may_pad = may_pad
        self.starts = lengths.cumsum() - lengths
        self.device = device

    def __len__(self) -> int:
        return len(self.lengths)

    def tensor(self, array: np.ndarray) -> Tensor:
        """Copy an array to the layout's device without blocking."""
        return to_device(array, self.device)

    @cached_property
    def first_tokens(self) -> Tensor:
        """The index of each sequence's first token, shaped (sequences,)."""
        return self.tensor(self.starts)

    @cached_property
    def owners(self) -> Tensor:
        """The index of the sequence that each token belongs to, shaped (tokens,)."""
        return self.tensor(np.repeat(np.arange(len(self)), self.lengths))

    @cached_property
    def positions(self) -> Tensor:
        """Each token's position within its sequence, shaped (tokens,)."""
        return self.tensor(spans(np.zeros_like(self.lengths), self.lengths))

    @cached_property
    def mirror(self) -> Tensor:
        """The token indices that reverse each sequence in place, shaped (tokens,)."""
        return self.tensor(-spans(1 - self.starts - self.lengths, self.lengths))

    @cached_property
    def one_block(self) -> Padding:
        """A padding with all sequences in one block, in order, padded to the longest."""
        return self._padding([np.arange(len(self))])

    @cached_property
    def blocks(self) -> Padding:
        """A padding that, on a CPU, groups sequences by length so that one long sequence doesn't pad the rest."""
        if self.device.type != "cpu":
            return self.one_block
        return self._padding(self._group(np.argsort(self.lengths, kind="stable")))

    def halves(self, states: Tensor) -> list[Stream]:
        """Split a batch of separately encoded pairs into two streams: the first texts and the second texts."""
        by_half = self.lengths.reshape(2, -1)  # (2, pairs)
        # (first texts' tokens, width) and (second texts' tokens, width)
        parts = states.split(by_half.sum(axis=1).tolist())
        return [(part, Layout(lengths, self.device)) for part, lengths in zip(parts, by_half, strict=True)]

    def halves_joined(self, states: Tensor) -> Stream:
        """One sequence per pair: the first text's states, followed by the second's."""
        starts = self.starts.reshape(2, -1).T
        lengths = self.lengths.reshape(2, -1).T  # (pairs, 2)
        order = self.tensor(spans(starts.ravel(), lengths.ravel()))
        return states.index_select(0, order), Layout(lengths.sum(axis=1), self.device)

    def halves_subtracted(self, states: Tensor) -> Stream:
        """One sequence per pair: the first text's states minus the second's. The shorter is padded with zeros."""
        longer = Layout(np.maximum(*self.lengths.reshape(2, -1)), self.device)  # (2, pairs) -> (pairs,)
        difference = states.new_zeros(int(longer.lengths.sum()), states.shape[1])
        for sign, (part, own) in zip((1, -1), self.halves(states), strict=True):
            difference = difference.index_add(0, self.tensor(spans(longer.starts, own.lengths)), part, alpha=sign)
        return difference, longer

    def _group(self, rows: np.ndarray) -> list[np.ndarray]:
        """Split rows, sorted by length, into groups for as long as a split saves more padding than it costs."""
        lengths = self.lengths[rows]
        saved = np.arange(1, len(rows) + 1) * (lengths[-1] - lengths)
        cut = int(saved.argmax()) + 1
        if saved[cut - 1] <= (_GROUP_COST if self.may_pad else 0):
            return [rows]
        return self._group(rows[:cut]) + self._group(rows[cut:])

    def _padding(self, groups: list[np.ndarray]) -> Padding:
        first_slots = np.empty_like(self.lengths)
        masks = []
        used = 0
        for rows in groups:
            width = self.lengths[rows].max()
            first_slots[rows] = used + np.arange(len(rows)) * width
            masks.append(self.tensor(np.arange(width) < self.lengths[rows, None]))
            used += len(rows) * width
        return Padding(self.tensor(spans(first_slots, self.lengths)), masks)


@dataclass(frozen=True)
class RoundedLayout:
    """Takes the place of a `Layout` in a batch that is rounded up to one of a few sizes.

    All that differs between batches of one size is in tensors, so a GPU can replay the kernels that it recorded.
    """

    positions: Tensor
    """Each token's position within its sequence, shaped (tokens,)."""
    offsets: Tensor
    """Where each sequence starts, and then where the last one ends, as 32-bit integers."""
    longest: int
    """No sequence is longer than this."""


def rounded_lengths(lengths: np.ndarray, longest: int) -> np.ndarray:
    """`lengths`, then those of dummy sequences that round up both the number of tokens and that of sequences.

    >>> rounded_lengths(np.array([30, 20]), longest=32).tolist()
    [30, 20, 32, 32, 14, 0, 0, 0]
    """
    tokens = _round_up(int(lengths.sum()), _TOKEN_STEP)
    most_dummies = math.ceil(_step(tokens, _TOKEN_STEP) / longest)
    dummies = _round_up(len(lengths) + most_dummies, _SEQUENCE_STEP) - len(lengths)
    missing = tokens - lengths.sum()
    return np.append(lengths, (missing - longest * np.arange(dummies)).clip(0, longest))


def positions_and_offsets(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The contents of a `RoundedLayout` for sequences of these lengths."""
    return spans(np.zeros_like(lengths), lengths), np.append(0, lengths.cumsum()).astype(np.int32)


def _round_up(count: int, least_step: int) -> int:
    return count + -count % _step(count, least_step)


def _step(count: int, least: int) -> int:
    """The distance between sizes near `count`."""
    power_of_two = 2 ** (count.bit_length() - 1)
    return max(power_of_two // _SIZES_PER_DOUBLING, least)


@dataclass(frozen=True)
class Packed:
    """An encoder's input: token ids and segment ids, each shaped (tokens,), and their layout."""

    ids: Tensor
    segments: Tensor
    layout: Layout

    def filled(self) -> "Packed":
        """On a CPU, append a dummy sequence that rounds the token count up to a multiple of 16.

        A CPU compiles its bf16 kernels once per shape, and without this nearly every batch has a new one.
        """
        missing = -len(self.ids) % _TOKEN_MULTIPLE
        if not missing or self.layout.device.type != "cpu":
            return self
        ids, segments = (torch.cat([column, column[:1].expand(missing)]) for column in (self.ids, self.segments))
        return Packed(
            ids, segments, Layout(np.append(self.layout.lengths, missing), self.layout.device, self.layout.may_pad)
        )


def pack(table: TokenTable, max_length: int, device: torch.device, keep_ends: bool = False) -> Packed:
    """Add special tokens, truncate to `max_length` and pack. A pair is truncated from its longer text first.

    With `keep_ends`, a text loses its middle: a quarter of what is kept is its start, as in Sun et al. (2019).
    """
    count, texts_per_example = table.lengths.shape
    room = max_length - sum(map(len, table.specials))
    lengths = np.minimum(table.lengths, room)
    if texts_per_example == 2:
        # The longer text gets any odd token, as a tokenizer's `longest_first` has it.
        half = np.where(table.lengths[:, 0] > table.lengths[:, 1], room + 1, room) // 2
        lengths[:, 0] = np.minimum(lengths[:, 0], np.maximum(room - lengths[:, 1], half))
        lengths[:, 1] = np.minimum(lengths[:, 1], room - lengths[:, 0])

    # An example's pieces are special tokens, a text, special tokens and so on.
    pieces = np.empty((count, 1 + 2 * texts_per_example), dtype=np.int64)
    pieces[:, ::2] = [len(run) for run in table.specials]
    pieces[:, 1::2] = lengths
    piece = np.repeat(np.tile(np.arange(pieces.shape[1]), count), pieces.ravel())  # each token's
    ids = np.empty(len(piece), dtype=np.int64)
    ids[piece % 2 == 0] = np.tile([token for run in table.specials for token in run], count)
    from_start = lengths // 4 if keep_ends else lengths
    from_end = lengths - from_start
    starts = np.stack([table.starts, table.starts + table.lengths - from_end], axis=2)
    ids[piece % 2 == 1] = table.ids[spans(starts.ravel(), np.stack([from_start, from_end], axis=2).ravel())]
    segments = np.where(piece > 2, table.template.second_segment, 0)
    layout = Layout(pieces.sum(axis=1), device)
    return Packed(layout.tensor(ids), layout.tensor(segments), layout)
