"""Traces one task of a network into an ONNX graph over padded batches."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn

from model.batching.packing import Layout, Packed, Stream
from model.encoder.attention import SelfAttention
from model.heads.layers import LstmHead
from model.network import Network
from model.tasks.capabilities import WordLevel

_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


@dataclass(frozen=True)
class _Grid:
    """Stands in for `Layout` and `Padding` during tracing, on states that keep their padding.

    Every size is read from the mask, so the graph fixes neither the batch size nor the length.
    """

    mask: Tensor

    @property
    def masks(self) -> list[Tensor]:
        return [self.mask]

    @property
    def one_block(self) -> "_Grid":
        return self

    blocks = one_block

    def pad(self, states: Tensor) -> list[Tensor]:
        # (sequences * length, width) -> (sequences, length, width)
        return [states.reshape(*self.mask.shape, states.shape[1]) * self.mask[..., None].to(states.dtype)]

    def unpad(self, blocks: list[Tensor]) -> Tensor:
        return blocks[0].flatten(0, 1)  # (sequences * length, width)

    @cached_property
    def first_tokens(self) -> Tensor:
        return torch.arange(self.mask.shape[0]) * self.mask.shape[1]

    @cached_property
    def positions(self) -> Tensor:
        return (self._places * self.mask).flatten()  # (sequences * length,)

    @cached_property
    def mirror(self) -> Tensor:
        within = torch.where(self.mask, self.mask.sum(dim=1, keepdim=True) - 1 - self._places, self._places)
        return (self.first_tokens[:, None] + within).flatten()  # (sequences * length,)

    def halves(self, states: Tensor) -> list[Stream]:
        return [_stream(block, mask) for block, mask in self._half_blocks(states)]

    def halves_joined(self, states: Tensor) -> Stream:
        (first, first_mask), (second, second_mask) = self._half_blocks(states)
        width = self.mask.shape[1]
        gap = (~first_mask).sum(dim=1, keepdim=True)
        places = torch.arange(2 * width)[None]
        sources = torch.where(places < width - gap, places, places + gap)
        # (pairs, 2 * length, state width)
        order = torch.where(sources < 2 * width, sources, 0)[..., None].expand(-1, -1, states.shape[1])
        lengths = width - gap + second_mask.sum(dim=1, keepdim=True)
        return _stream(torch.cat([first, second], dim=1).gather(1, order), places < lengths)

    def halves_subtracted(self, states: Tensor) -> Stream:
        (first, first_mask), (second, second_mask) = self._half_blocks(states)
        return _stream(first - second, first_mask | second_mask)

    def _half_blocks(self, states: Tensor) -> list[tuple[Tensor, Tensor]]:
        [block] = self.pad(states)
        half = self.mask.shape[0] // 2
        return [(block[:half], self.mask[:half]), (block[half:], self.mask[half:])]

    @property
    def _places(self) -> Tensor:
        return torch.arange(self.mask.shape[1])[None]


def _stream(block: Tensor, mask: Tensor) -> Stream:
    return block.flatten(0, 1), cast(Layout, _Grid(mask))  # (sequences * length, width)


class _Padded(Packed):
    """Tokens that keep their padding, and so need no dummy sequence."""

    def filled(self) -> Packed:
        return self


class _TaskGraph(nn.Module):
    """One task of a network, with the padded inputs that a Hugging Face tokenizer gives."""

    def __init__(self, network: Network, task: str) -> None:
        super().__init__()
        self.network = network
        self.task = task

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        token_type_ids: Tensor,
        window_shares: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> Tensor:
        # (sequences, length) -> (sequences * length,)
        tokens = _Padded(input_ids.flatten(), token_type_ids.flatten(), cast(Layout, _Grid(attention_mask > 0)))
        scores = self.network.read(self.task, tokens, shortcut=False).scores
        scores = scores if window_shares is None else window_shares @ scores
        return self.network.head(self.task).task.outputs(scores if offsets is None else scores + offsets)


def write_graph(network: Network, task: str, path: Path, fuses_attention: bool = False) -> None:
    """Trace one task into an ONNX file. Its output is `probabilities`, or `prediction` in the user's units.

    A tagging task's output has a row for each token, padding included. With `long_text: windows`, the input
    `window_shares`, shaped (examples, windows), says how much each window counts for each example. With side columns,
    the input `offsets`, shaped (examples, outputs), is added to the scores.
    """
    head = network.head(task)
    output = "probabilities" if head.task.classes else "prediction"
    mask = (torch.arange(5) < torch.tensor([[5], [3], [4], [2]])).long()
    inputs = dict(zip(_INPUTS, (mask.clone(), mask, torch.zeros_like(mask)), strict=True))
    axes = {name: {0: "sequences", 1: "length"} for name in inputs}
    examples = len(mask) // (2 if head.pair.apart and head.task.paired else 1)
    if network.config.long_text == "windows" and not isinstance(head.task, WordLevel):
        inputs["window_shares"] = torch.ones(3, examples)
        axes["window_shares"] = {0: "examples", 1: "windows"}
        examples = 3
    if head.task.side:
        inputs["offsets"] = torch.ones(examples, head.task.side.outputs)
        axes["offsets"] = {0: "examples"}
    # The exporter warns of its own workings, and `export` checks the result.
    with warnings.catch_warnings(action="ignore"), without_log_warnings(), torch.no_grad():
        torch.onnx.export(
            _TaskGraph(with_onnx_operators(network, fuses_attention), task).eval(),
            kwargs=inputs,
            f=path,
            output_names=[output],
            dynamic_shapes=axes,
            external_data=False,
            verbose=False,
        )


@contextmanager
def without_log_warnings() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


class _OnnxLstm(nn.Module):
    """A one-way `nn.LSTM` as ONNX's own operator. The exporter would unroll it, and so fix the length."""

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        self.size = lstm.hidden_size
        weights = lstm.state_dict()

        def gates(name: str) -> Tensor:
            # PyTorch's order is input, forget, cell, output. ONNX's is input, output, forget, cell.
            return weights[f"{name}_l0"].unflatten(0, (4, -1))[[0, 3, 1, 2]].flatten(0, 1)[None]

        biases = torch.cat([gates("bias_ih"), gates("bias_hh")], dim=1)
        self.weights = nn.ParameterList([gates("weight_ih"), gates("weight_hh"), biases])

    def forward(self, block: Tensor) -> tuple[Tensor, None]:
        sequences, length, _ = block.shape
        inputs = (block.transpose(0, 1), *self.weights)
        shape = (length, 1, sequences, self.size)
        states = torch.onnx.ops.symbolic("LSTM", inputs, {"hidden_size": self.size}, dtype=block.dtype, shape=shape)
        return states[:, 0].transpose(0, 1), None  # (sequences, length, size)


class _FusedAttention(nn.Module):
    """`SelfAttention` as onnxruntime's own operator, in place of two dozen small ones. No other runtime has it."""

    def __init__(self, attention: SelfAttention) -> None:
        super().__init__()
        self.heads = attention.heads
        self.bias = attention.qkv.bias
        self.weights = nn.ParameterList(part.clone() for part in attention.qkv.weight.chunk(3))

    def forward(self, states: Tensor, layout: Layout) -> Tensor:
        [mask] = layout.blocks.masks
        # Three products, each (sequences, length, width), since splitting one would copy it.
        parts = [(states @ weight.T).reshape(*mask.shape, -1) for weight in self.weights]
        inputs = (*parts, self.bias, mask.int())
        output = {"dtype": states.dtype, "shape": parts[0].shape, "version": 1}
        mixed = torch.onnx.ops.symbolic(
            "com.microsoft::MultiHeadAttention", inputs, {"num_heads": self.heads}, **output
        )
        return mixed.flatten(0, 1)  # (sequences * length, width)


def with_onnx_operators(network: Network, fuses_attention: bool) -> Network:
    """A copy for the exporter, which shares the network's weights."""
    copied = deepcopy(network, {id(weight): weight for weight in network.parameters()})
    for name, module in list(copied.named_modules()):
        if isinstance(module, nn.LSTM) and isinstance(copied.get_submodule(name.rpartition(".")[0]), LstmHead):
            copied.set_submodule(name, _OnnxLstm(module))
        elif isinstance(module, SelfAttention) and fuses_attention:
            copied.set_submodule(name, _FusedAttention(module))
    return copied
