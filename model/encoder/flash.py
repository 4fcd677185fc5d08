"""Attention over packed tokens, with no padding and no mask: FlashAttention-2 (Dao, 2023) on a GPU.

PyTorch's public form of this kernel has no dropout, and the compiler would fix a rate in its code. In the operators
below the rate is a tensor on the host, so that trials with different rates share their compiled code.

The CPU's kernels compute the same thing one sequence at a time, so that everything around them runs without a GPU.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

HEAD_WIDTH_MULTIPLE = 8
_WIDEST_HEAD = 192
_OLDEST_GPU = (8, 0)


def can_run(device: torch.device, precision: str, head_width: int) -> bool:
    """Whether `attend` has a kernel for this. FlashAttention needs 16-bit numbers, and an A100, an A10 or newer."""
    if device.type != "cuda":
        return True
    return (
        precision != "fp32" and head_width <= _WIDEST_HEAD and torch.cuda.get_device_capability(device) >= _OLDEST_GPU
    )


@torch.library.custom_op("minbert::attend", mutates_args=(), device_types="cuda")
def attend(qkv: Tensor, offsets: Tensor, longest: int, rate: Tensor, scale: float) -> tuple[Tensor, Tensor, Tensor]:
    """Self-attention within each sequence.

    Args:
        qkv: Queries, keys and values, shaped (tokens, 3, heads, head width).
        offsets: Where each sequence starts, and then where the last one ends, as 32-bit integers.
        longest: No sequence is longer than this.
        rate: The dropout rate.
        scale: Multiplies the scores.

    Returns:
        The result, shaped (tokens, heads, head width), and two tensors for the backward pass: the logarithms of the
        softmax's denominators, and the state of the dropout's generator.
    """
    sequences = offsets, offsets, longest, longest
    mixed, log_sums, random_state, *_ = torch.ops.aten._flash_attention_forward(
        *qkv.unbind(1), *sequences, float(rate), is_causal=False, return_debug_mask=False, scale=scale
    )
    return mixed, log_sums, random_state


@torch.library.custom_op("minbert::attend_backward", mutates_args=(), device_types="cuda")
def _gradients(
    upstream: Tensor,
    qkv: Tensor,
    offsets: Tensor,
    longest: int,
    rate: Tensor,
    scale: float,
    mixed: Tensor,
    log_sums: Tensor,
    random_state: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the queries, the keys and the values."""
    sequences = (offsets, offsets, longest, longest)
    unused = random_state.new_empty(0)
    return torch.ops.aten._flash_attention_backward(
        upstream, *qkv.unbind(1), mixed, log_sums, *sequences, float(rate), False, random_state, unused, scale=scale
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    qkv, offsets, ctx.longest, rate, ctx.scale = inputs
    ctx.save_for_backward(qkv, offsets, rate, *output)
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, upstream: Tensor, *unused: None) -> tuple[Tensor | None, ...]:
    qkv, offsets, rate, *output = ctx.saved_tensors
    gradients = _gradients(upstream.contiguous(), qkv, offsets, ctx.longest, rate, ctx.scale, *output)
    return torch.stack(gradients, dim=1), None, None, None, None


attend.register_autograd(_backward, setup_context=_remember)


@attend.register_fake
def _empty_results(qkv: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    tokens, _, heads, head_width = qkv.shape
    log_sums = qkv.new_empty(heads, tokens, dtype=torch.float32)
    return qkv.new_empty(tokens, heads, head_width), log_sums, qkv.new_empty(2, dtype=torch.uint64)


@_gradients.register_fake
def _empty_gradients(upstream: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    return torch.empty_like(upstream), torch.empty_like(upstream), torch.empty_like(upstream)


@attend.register_kernel("cpu")
def _attend_on_cpu(qkv: Tensor, offsets: Tensor, longest: int, rate: Tensor, scale: float) -> tuple[Tensor, ...]:
    mixed, log_sums, random_state = _empty_results(qkv)
    random_state.copy_(torch.randint(2**62, (2,)))
    for rows, (_, _, value), shares, kept in _sequences(qkv, offsets, longest, rate, scale, random_state):
        mixed[rows] = ((shares * kept) @ value).transpose(0, 1)
    return mixed, log_sums.zero_(), random_state


@_gradients.register_kernel("cpu")
def _gradients_on_cpu(
    upstream: Tensor, qkv: Tensor, offsets: Tensor, longest: int, rate: Tensor, scale: float, *output: Tensor
) -> tuple[Tensor, ...]:
    of_queries, of_keys, of_values = _empty_gradients(upstream)
    for rows, (query, key, value), shares, kept in _sequences(qkv, offsets, longest, rate, scale, output[-1]):
        of_mixed = upstream[rows].float().transpose(0, 1)  # (heads, length, head width)
        of_shares = of_mixed @ value.mT * kept  # (heads, length, length)
        of_scores = shares * (of_shares - (of_shares * shares).sum(dim=2, keepdim=True)) * scale
        of_queries[rows] = (of_scores @ key).transpose(0, 1)
        of_keys[rows] = (of_scores.mT @ query).transpose(0, 1)
        of_values[rows] = ((shares * kept).mT @ of_mixed).transpose(0, 1)
    return of_queries, of_keys, of_values


def _sequences(
    qkv: Tensor, offsets: Tensor, longest: int, rate: Tensor, scale: float, random_state: Tensor
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Each sequence's rows, its queries, keys and values, its attention shares, and what dropout multiplies them by."""
    assert offsets[-1] == len(qkv) and offsets.diff().max() <= longest, "a GPU would leave some rows unwritten"
    generator = torch.Generator().manual_seed(random_state.tolist()[0])
    for start, end in pairwise(offsets.tolist()):
        parts = qkv[start:end].float().permute(1, 2, 0, 3)  # (3, heads, length, head width)
        shares = (parts[0] @ parts[1].mT * scale).softmax(dim=2)  # (heads, length, length)
        kept = (torch.rand(shares.shape, generator=generator) < 1 - rate) / (1 - rate)
        yield slice(start, end), parts, shares, kept
