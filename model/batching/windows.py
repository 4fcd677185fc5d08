"""Cuts examples that are too long for the encoder into windows, which it reads one by one."""

from dataclasses import dataclass, replace

import numpy as np

from model.batching.packing import spans
from model.batching.tokens import TokenTable
from model.data.ragged import flat, sizes

MOST_WINDOWS = 16
LONG_TEXTS = {
    "start": "The first `max_length` tokens.",
    "ends": "The start and the end, a quarter and three quarters of `max_length`.",
    "windows": f"Up to {MOST_WINDOWS} evenly spaced windows of `max_length` tokens. Their scores are averaged.",
}
_STRIDE = 0.75  # of a window, for tagging, so that every word has context on both sides


@dataclass(frozen=True)
class Windows:
    table: TokenTable
    """A row per window, in the order of the examples."""
    counts: np.ndarray
    """Each example's number of windows."""
    offsets: np.ndarray
    """Where each window starts in its text."""


def text_windows(table: TokenTable, max_length: int) -> Windows:
    """Windows over each example's longer text. The other text of a pair is in them all, cut to half of the room."""
    room = max_length - sum(map(len, table.specials))
    rows = np.arange(len(table))
    longer = table.lengths.argmax(axis=1)
    whole = table.lengths[rows, longer]
    lengths = np.minimum(table.lengths, room // 2)
    lengths[rows, longer] = 0
    lengths[rows, longer] = size = np.minimum(whole, room - lengths.sum(axis=1))
    counts = np.ceil(whole / size.clip(1)).astype(int).clip(1, MOST_WINDOWS)
    return _spread(table, longer, lengths, counts)


def word_windows(table: TokenTable, max_length: int) -> tuple[Windows, np.ndarray]:
    """Overlapping windows over all of each text.

    Returns:
        The windows, and each word's place among their packed tokens, in the window where it is nearest the middle.
    """
    assert table.words is not None
    room = max_length - sum(map(len, table.specials))
    whole = table.lengths[:, 0]
    size = np.minimum(table.lengths[:, 0], room)
    counts = 1 + np.ceil((whole - size) / max(int(_STRIDE * room), 1)).astype(int)
    windows = _spread(table, np.zeros_like(size), size[:, None], counts)
    owners = np.repeat(np.arange(len(table)), sizes(table.words))
    places = flat(table.words)
    stride = (whole - size).clip(1) / (counts - 1).clip(1)
    nearest = np.rint((places - (size[owners] - 1) / 2) / stride[owners]).astype(int).clip(0, counts[owners] - 1)
    window = (counts.cumsum() - counts)[owners] + nearest
    packed = windows.table.sequence_lengths
    within = (places - windows.offsets[window]).clip(0, room - 1)
    return windows, (packed.cumsum() - packed)[window] + len(table.specials[0]) + within


def _spread(table: TokenTable, longer: np.ndarray, lengths: np.ndarray, counts: np.ndarray) -> Windows:
    """`counts` windows of each example, with these `lengths`, evenly spaced over its `longer` text."""
    owners = np.repeat(np.arange(len(table)), counts)
    places = spans(np.zeros_like(counts), counts)
    spare = (table.lengths - lengths)[owners, longer[owners]]
    offsets = places * spare // (counts[owners] - 1).clip(1)
    starts = table.starts[owners]
    starts[np.arange(len(owners)), longer[owners]] += offsets
    return Windows(replace(table, starts=starts, lengths=lengths[owners], words=None), counts, offsets)
