"""Packed batches: the tokens of all sequences in one flat run, with no padding."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from model.batching.layout import Layout, spans
from model.batching.tokens import TokenTable

_TOKEN_MULTIPLE = 16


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
