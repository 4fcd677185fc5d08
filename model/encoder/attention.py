"""Multi-head self-attention over packed tokens."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from model.data.packing import Layout
from model.encoder.dropout import dropout


class SelfAttention(nn.Module):
    """Attention with one product for queries, keys and values. The caller adds any output projection."""

    def __init__(self, width: int, heads: int, dropout_rate: float) -> None:
        super().__init__()
        self.heads, self.dropout_rate = heads, dropout_rate
        self.qkv = nn.Linear(width, 3 * width)

    def forward(self, states: Tensor, layout: Layout) -> Tensor:
        padding = layout.blocks
        blocks = padding.pad(self.qkv(states))
        return padding.unpad([self._attend(block, mask) for block, mask in zip(blocks, padding.masks, strict=True)])

    def _attend(self, block: Tensor, mask: Tensor) -> Tensor:
        query, key, value = (part.transpose(1, 2) for part in block.unflatten(2, (3, self.heads, -1)).unbind(2))
        mask = mask[:, None, None, :]
        rate = self.dropout_rate if self.training else 0.0
        if rate and block.device.type == "cpu":  # the fused CPU kernel has no dropout
            scores = torch.add(torch.where(mask, 0.0, -torch.inf), query @ key.mT, alpha=query.shape[-1] ** -0.5)
            mixed = dropout(scores.softmax(dim=-1), rate) @ value
        else:
            mixed = functional.scaled_dot_product_attention(query, key, value, mask, dropout_p=rate)
        return mixed.transpose(1, 2).flatten(2)
