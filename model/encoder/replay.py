"""Trains an encoder on the fast path: batches of a few sizes, FlashAttention, and kernels that are replayed.

A step of BERT-base is about a thousand short kernels, and Python takes longer to launch them than a GPU to run them.
So the encoder's forward and backward passes are recorded once for each size of batch. Heads and losses are not, which
leaves them free to have any shape, and to be a user's own code.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from model.batching.packing import Layout, Packed, RoundedLayout, positions_and_offsets, rounded_lengths
from model.encoder.attention import Pal
from model.encoder.minbert import Layer, layer_outputs
from model.hardware.cuda_graphs import Recorder
from model.hardware.devices import autocast, pinned

_MOST_COMPILED_VARIANTS = 64  # one for each encoder of a search, with and without PALs and dropout


class RecordingFailed(RuntimeError):
    """A pass could not be compiled or recorded. The cause is the error that it was raised from."""


@dataclass(frozen=True)
class Route:
    """The modules that one task's tokens pass through."""

    embeddings: nn.Module
    layers: Sequence[nn.Module]
    pal: Pal | None
    averages_layers: bool
    """Whether the result is the mean of every layer's states, not the last layer's."""

    def trained_parameters(self) -> list[nn.Parameter]:
        modules = [self.embeddings, *self.layers]
        if self.pal:
            modules += [self.pal.down, self.pal.up, *self.pal.attention[: len(self.layers)]]
        return [parameter for module in modules for parameter in module.parameters() if parameter.requires_grad]

    def states(self, tokens: Packed, compiles: bool = False) -> Tensor:
        """Shaped (tokens, width)."""
        run = _run_compiled if compiles else operator.call
        outputs = list(layer_outputs(self.layers, self.embeddings(tokens), tokens.layout, self.pal, run=run))
        return torch.stack(outputs).mean(dim=0) if self.averages_layers else outputs[-1]


@cache
def _compiled_layer() -> Callable[..., Tensor]:
    """One graph serves every layer, batch size and trial. A graph of the whole encoder would take minutes for each."""
    return torch.compile(Layer.forward, fullgraph=True)


def _run_compiled(
    layer: nn.Module, states: Tensor, layout: RoundedLayout, beside: Tensor | None, first_only: bool
) -> Tensor:
    if first_only or not layer.training:  # such a layer would need code of its own, and gain little
        return layer(states, layout, beside, first_only)
    states.requires_grad_()  # or the layer above frozen ones would be compiled again
    for tensor in (states, layout.offsets, beside):
        if tensor is not None:
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
    with torch._dynamo.config.patch(recompile_limit=_MOST_COMPILED_VARIANTS):
        return _compiled_layer()(layer, states, layout, beside)


class _Passes:
    """The forward and the backward pass of one route at one size. They read and write only the tensors kept here."""

    def __init__(self, route: Route, lengths: np.ndarray, longest: int, device: torch.device) -> None:
        self.route = route
        self.parameters = route.trained_parameters()
        self.ids, self.segments, positions = torch.zeros(3, int(lengths.sum()), dtype=torch.int64, device=device)
        offsets = torch.zeros(len(lengths) + 1, dtype=torch.int32, device=device)
        self.layout = RoundedLayout(positions, offsets, longest)
        self.states = self.upstream = torch.empty(0)
        """The forward pass's result, and the loss's gradient with respect to it."""

    def load(self, tokens: Packed, lengths: np.ndarray) -> None:
        """The dummy sequences keep an earlier batch's ids. Nothing reads their states, so any will do."""
        self.ids[: len(tokens.ids)] = tokens.ids
        self.segments[: len(tokens.ids)] = tokens.segments
        positions, offsets = positions_and_offsets(lengths)
        self.layout.positions.copy_(pinned(positions, self.ids.device), non_blocking=True)
        self.layout.offsets.copy_(pinned(offsets, self.ids.device), non_blocking=True)

    def record(self, recorder: Recorder, sums: list[Tensor], precision: str, compiles: bool) -> None:
        """Set `forward` and `backward`. The latter adds each parameter's gradient to its tensor in `sums`."""
        device = self.ids.device

        def forward() -> None:
            # A cached copy of a weight would stay as it was when the pass was recorded.
            with autocast(precision, device, cache_enabled=False):
                tokens = Packed(self.ids, self.segments, cast(Layout, self.layout))
                self.states = self.route.states(tokens, compiles).float()

        def backward() -> None:
            if not len(self.upstream):
                self.upstream = torch.zeros_like(self.states)
            with autocast("fp32", device):
                torch._foreach_add_(sums, torch.autograd.grad(self.states, self.parameters, self.upstream))
            self.states = self.states.detach()

        if self.parameters:
            self.forward, self.backward = recorder.record([forward, backward])
        else:
            [self.forward] = recorder.record([forward])


class ReplayedEncoder:
    """Runs a network's encoder in training. Each `encode` is followed by a loss's backward pass, then by `backward`."""

    def __init__(
        self, routes: dict[str, Route], device: torch.device, precision: str, longest: int, compiles: bool
    ) -> None:
        """`routes` has each task's, and `longest` is the most tokens that a sequence may have."""
        self._routes = routes
        self._device = device
        self._longest = longest
        self._precision = precision
        self.compiles = compiles
        self._recorder = Recorder(device)
        self.recorded: dict[tuple[str, int, int], _Passes] = {}
        """By task, number of tokens and number of sequences."""
        self._gradient_sums: dict[nn.Parameter, Tensor] = {}
        self._waiting: tuple[_Passes, Tensor] | None = None

    @property
    def is_free(self) -> bool:
        """False between `encode` and `backward`, when another pass would overwrite what this one needs."""
        return self._waiting is None

    def encode(self, task: str, tokens: Packed) -> Tensor:
        """The task's token states, shaped (tokens, width)."""
        lengths = rounded_lengths(tokens.layout.lengths, self._longest)
        size = task, int(lengths.sum()), len(lengths)
        passes = self.recorded.get(size) or _Passes(self._routes[task], lengths, self._longest, self._device)
        passes.load(tokens, lengths)
        if size not in self.recorded:
            self._record(passes)
            self.recorded[size] = passes
        passes.forward()
        states = passes.states.detach()[: len(tokens.ids)].requires_grad_(bool(passes.parameters))
        self._waiting = passes, states
        return states

    def backward(self) -> None:
        """Carry the gradient that the loss left on the last `encode`'s states on to the encoder's parameters."""
        if self._waiting is None:
            return
        passes, states = self._waiting
        self._waiting = None
        if states.grad is None:
            return
        passes.upstream[: len(states)] = states.grad
        passes.upstream[len(states) :].zero_()
        self._attach_sums(passes.parameters)
        passes.backward()

    def _record(self, passes: _Passes) -> None:
        try:
            for parameter in passes.parameters:
                if parameter not in self._gradient_sums:
                    self._gradient_sums[parameter] = torch.zeros_like(parameter)
            sums = [self._gradient_sums[parameter] for parameter in passes.parameters]
            passes.record(self._recorder, sums, self._precision, self.compiles)
        except Exception as error:  # the compiler has many kinds of error
            raise RecordingFailed from error

    def _attach_sums(self, parameters: list[nn.Parameter]) -> None:
        """Make each parameter's `grad` the tensor that recorded passes add to, with its gradient so far."""
        stale = []
        for parameter in parameters:
            gradient = parameter.grad
            total = self._gradient_sums[parameter]
            if gradient is None:
                stale.append(total)
            elif gradient is not total:
                total.copy_(gradient)
            parameter.grad = total
        if stale:
            torch._foreach_zero_(stale)
