"""Rounds batches up to a few sizes, so that a GPU can replay the kernels that it recorded for each size."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from model.batching.layout import spans

_TOKEN_STEP, _SEQUENCE_STEP = 128, 8
_SIZES_PER_DOUBLING = 8


@dataclass(frozen=True)
class RoundedLayout:
    """Takes the place of a `Layout` inside an encoder. All that differs between batches of one size is in tensors."""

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
    most_dummies = -(-_step(tokens, _TOKEN_STEP) // longest)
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
