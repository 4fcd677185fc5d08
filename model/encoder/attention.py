"""Multi-head self-attention (Vaswani et al., 2017) over packed tokens, and the adapters that are made of it."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from model.batching.packing import Layout, RoundedLayout
from model.encoder import flash
from model.encoder.dropout import dropout

# CUDA's fused kernels take only head widths that are multiples of 8, and a PAL's may be 11 or 17.
_HEAD_WIDTH_MULTIPLE = {"cuda": flash.HEAD_WIDTH_MULTIPLE}

_MOST_HEADS = 12


class SelfAttention(nn.Module):
    """Self-attention with one fused projection for queries, keys and values. The caller adds any output projection."""

    def __init__(self, width: int, heads: int, dropout_rate: float) -> None:
        super().__init__()
        self.heads = heads
        self.head_width = width // heads
        self.dropout_rate = dropout_rate
        self._rate_on_host = torch.tensor(float(dropout_rate), device="cpu")
        self.qkv = nn.Linear(width, 3 * width)

    def forward(self, states: Tensor, layout: Layout | RoundedLayout) -> Tensor:
        if isinstance(layout, RoundedLayout):
            return self._attend_unpadded(self.qkv(states), layout)
        padding = layout.blocks
        blocks = padding.pad(self.qkv(states))  # each (sequences, length, 3 * width)
        with full_precision_on_cpu(states):
            mixed = [self._attend(block, mask) for block, mask in zip(blocks, padding.masks, strict=True)]
        return padding.unpad(mixed)

    def first_tokens(self, states: Tensor, layout: Layout) -> Tensor:
        """Attention output for only the first token of each sequence, shaped (sequences, width).

        No token needs a key or a value. Each query is mapped back through the keys' weights and compared with the
        states themselves, and the values' weights are applied once, to the mix of states.
        """
        # Queries', keys' and values' weights, each (heads, head width, width), and biases, each (heads, head width)
        weights = self.qkv.weight.unflatten(0, (3, self.heads, -1)).unbind()
        biases = self.qkv.bias.unflatten(0, (3, self.heads, -1)).unbind()
        [block] = layout.one_block.pad(states.float())  # (sequences, length, width)
        [mask] = layout.one_block.masks
        with torch.autocast(states.device.type, enabled=False):  # little work, and scores need the precision
            first = states.index_select(0, layout.first_tokens).float()
            query = functional.linear(first, weights[0].flatten(0, 1), biases[0].flatten()) * self.head_width**-0.5
            # The keys' bias adds the same to all of a query's scores, so the softmax cancels it.
            probes = torch.einsum("shd,hdw->shw", query.unflatten(1, (self.heads, -1)), weights[1])
            scores = (probes @ block.mT).masked_fill(~mask[:, None], -torch.inf)  # (sequences, heads, length)
            shares = dropout(scores.softmax(dim=2), self.dropout_rate if self.training else 0.0)
            values = torch.einsum("shw,hdw->shd", shares @ block, weights[2])  # (sequences, heads, head width)
            return (values + shares.sum(dim=2, keepdim=True) * biases[2]).flatten(1)

    def _attend_unpadded(self, qkv: Tensor, layout: RoundedLayout) -> Tensor:
        """From (tokens, 3 * width) to (tokens, width)."""
        parts = qkv.unflatten(1, (3, self.heads, self.head_width))
        if zeros := -self.head_width % flash.HEAD_WIDTH_MULTIPLE:
            parts = functional.pad(parts, (0, zeros))
        rate = self._rate_on_host if self.training else torch.zeros_like(self._rate_on_host)
        mixed, _, _ = flash.attend(parts, layout.offsets, layout.longest, rate, self.head_width**-0.5)
        return mixed[..., : self.head_width].flatten(1)

    def _attend(self, block: Tensor, mask: Tensor) -> Tensor:
        """Attend within one padded block: from (sequences, length, 3 * width) to (sequences, length, width)."""
        on_cpu = block.device.type == "cpu"
        parts = block.unflatten(2, (3, self.heads, -1))  # (sequences, length, 3, heads, head width)
        # Zero-padding the head width leaves query-key products unchanged. The scale must use the true width.
        zeros = -self.head_width % _HEAD_WIDTH_MULTIPLE.get(block.device.type, 1)
        scale = self.head_width**-0.5
        if zeros:
            parts = functional.pad(parts, (0, zeros))
        parts = parts.permute(2, 0, 3, 1, 4)  # (3, sequences, heads, length, head width)
        if on_cpu:
            parts = parts.to(torch.float32, memory_format=torch.contiguous_format)
        query, key, value = parts.unbind()
        mask = mask[:, None, None, :]  # (sequences, 1, 1, length)
        rate = self.dropout_rate if self.training else 0.0
        if rate and on_cpu:  # the fused CPU kernel has no dropout
            # (sequences, heads, length, length)
            scores = torch.add(torch.where(mask, 0.0, -torch.inf), query @ key.mT, alpha=scale)
            mixed = dropout(scores.softmax(dim=-1), rate) @ value
        else:
            mixed = functional.scaled_dot_product_attention(query, key, value, mask, dropout_p=rate, scale=scale)
        mixed = mixed[..., : self.head_width] if zeros else mixed
        # (sequences, heads, length, head width) -> (sequences, length, width)
        return mixed.transpose(1, 2).to(block.dtype, memory_format=torch.contiguous_format).flatten(2)


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Disable cuDNN's attention kernel, which newer GPUs prefer, but which builds a plan for each new batch shape.

    The backward pass uses the kernel that the forward pass chose, so only the forward pass needs this context.
    """
    enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(enabled)


def full_precision_on_cpu(states: Tensor) -> AbstractContextManager[object]:
    """Turn autocast off on a CPU, where compiling a bf16 kernel per shape costs far more than running in fp32."""
    return torch.autocast("cpu", enabled=False) if states.device.type == "cpu" else nullcontext()


class Pal(nn.Module):
    """Projected attention layers (Stickland and Murray, 2019): narrow attention added to the encoder's states.

    It computes `GELU(up(attention(down(states))))`. Each layer has its own attention, and all share `down` and `up`.
    """

    def __init__(self, width: int, size: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.down = nn.Linear(width, size)
        self.attention = nn.ModuleList(SelfAttention(size, math.gcd(size, _MOST_HEADS), dropout) for _ in range(layers))
        self.up = nn.Linear(size, width)
        # Starting at zero leaves the pretrained encoder as it is until the PAL has learned something.
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, states: Tensor, layout: Layout, layer: int = 0) -> Tensor:
        return functional.gelu(self.up(self.attention[layer](self.down(states), layout)))


ADAPTERS = {
    "none": "The encoder alone.",
    "pal": "One PAL above the encoder, shared by all tasks.",
    "task_pal": "Stickland and Murray's form: each task has a PAL beside every layer.",
}
