"""Chooses how a trainer runs its encoder, and checks the fast path against the plain one before trusting it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from model.batching.packing import Layout, Packed
from model.encoder import flash
from model.encoder.attention import without_cudnn_attention
from model.encoder.interface import BertShape
from model.encoder.minbert import MinBert
from model.encoder.replay import RecordingFailed, ReplayedEncoder, Route
from model.hardware.devices import DTYPES, autocast, first_sentence, is_device_error, is_out_of_memory, to_device
from model.network import Network

PATHS = {
    "auto": "`plain` on a CPU. On a GPU, the quickest for the trial's length, start-up included.",
    "plain": "PyTorch launches each kernel by itself.",
    "replayed": "The encoder has FlashAttention, and its kernels are replayed from CUDA graphs.",
    "compiled": "As `replayed`, and `torch.compile` fuses each layer's kernels.",
}
# Estimates of the steps after which each path has saved the time that it took to start.
STEPS_TO_REPLAY = 200
STEPS_TO_COMPILE = 10_000
_PLAIN_STEP_SECONDS = 0.02

OUT_OF_MEMORY = "the fast path ran out of memory"
_TOLERANCES = {"fp32": 0.001, "bf16": 0.08, "fp16": 0.02}
_ROWS = 32
_LONGEST_ROW = 64
_WORDS = 64
_NO_DROPOUT = 1e-9  # it compiles to the same code as any rate, but lets two paths be compared


class TrainingPath:
    """The one of `PATHS` that a run is on, with its recordings."""

    def __init__(self, network: Network, precision: str) -> None:
        self._network = network
        self._precision = precision
        self.name = "auto"
        """A key of `PATHS`. `start` resolves `auto`."""
        self.problem: str | None = None
        """Why the fast path was given up for the plain one, if it was."""
        self.replayed: ReplayedEncoder | None = None

    def start(self, asked: str, steps: int, runs: float, seconds: float) -> None:
        """Take this path, if it passes its check. The arguments are those of `choose_path`."""
        network = self._network
        self.name = choose_path(asked, network, self._precision, steps, runs, seconds)
        self.replayed = None
        if self.name == "plain":
            return
        compiles = self.name == "compiled"
        if problem := find_problem(network, self._precision, compiles):
            self.fall_back(problem)
            return
        routes = {task.name: network.route(task.name) for task in network.tasks}
        self.replayed = ReplayedEncoder(routes, network.device, self._precision, network.max_length, compiles)

    def fall_back(self, problem: str) -> None:
        """Go on with the plain path, and drop the recordings."""
        self.name = "plain"
        self.problem = problem
        self.replayed = None

    @contextmanager
    def forward_pass(self) -> Iterator[None]:
        """Within this, the network runs its encoder on this path. Call `finish_backward` after the loss's own pass."""
        self._network.replayed = self.replayed
        try:
            with autocast(self._precision, self._network.device):
                yield
        finally:
            self._network.replayed = None

    def finish_backward(self) -> None:
        """Carry the loss's gradient on through a replayed encoder, where autograd stops."""
        if self.replayed:
            self.replayed.backward()


def choose_path(
    asked: str, network: Network, precision: str, steps: int, runs: float = 1, seconds: float = math.inf
) -> str:
    """Resolve `auto`. An encoder that can't take the fast path gets the plain one, whatever was asked.

    Args:
        steps: The length of this run, which must pay for its own recordings.
        runs: How many such runs this process will make. They share its compiled code.
        seconds: The time within which they must end.
    """
    shape = network.encoder.shape
    head_width = shape.hidden_size // shape.num_attention_heads
    if shape.transformers_config or not flash.can_run(network.device, precision, head_width):
        return "plain"
    if asked != "auto":
        return asked
    affordable = seconds / _PLAIN_STEP_SECONDS
    if network.device.type == "cpu" or min(steps, affordable) < STEPS_TO_REPLAY:
        return "plain"
    return "compiled" if min(steps * runs, affordable) >= STEPS_TO_COMPILE else "replayed"


def find_problem(network: Network, precision: str, compiles: bool) -> str | None:
    """Why the fast path can't be trusted with this network's encoder on its device. A process checks each kind once."""
    small = network.encoder.shape.model_copy(update={"num_hidden_layers": 2, "vocab_size": _WORDS})
    try:
        return _check(small.model_dump_json(), network.max_length, network.device, precision, compiles)
    except (RuntimeError, MemoryError) as error:  # not remembered, since the next trial may have room
        if is_out_of_memory(error.__cause__ or error):
            return OUT_OF_MEMORY
        raise


def describe_failure(error: RecordingFailed) -> str:
    """The cause in a few words. A failure of the device itself is raised instead, since no path can go on from it."""
    cause = getattr(error.__cause__, "inner_exception", error.__cause__)  # the compiler wraps its back end's errors
    assert cause is not None
    if is_device_error(cause):
        raise cause
    if is_out_of_memory(cause):
        return OUT_OF_MEMORY
    return f"the fast path failed with {type(cause).__name__}: {first_sentence(cause)}"


@cache
def _check(shape_json: str, longest: int, device: torch.device, precision: str, compiles: bool) -> str | None:
    shape = BertShape.model_validate_json(shape_json)
    try:
        differences = _differences(shape, longest, device, precision, compiles)
    except RecordingFailed as error:
        if (failure := describe_failure(error)) == OUT_OF_MEMORY:
            raise
        return failure
    for name, difference in differences.items():
        if not difference <= _TOLERANCES[precision]:  # NaN fails too
            return f"the fast path's {name} differ from the plain path's by {difference:.1%}"
    if not _drops_alike(shape, device, precision):
        return "FlashAttention's backward pass drops other scores than its forward pass"
    return None


def _differences(
    shape: BertShape, longest: int, device: torch.device, precision: str, compiles: bool
) -> dict[str, float]:
    """How far apart the two paths' states and gradients are, as shares of their size."""
    encoder = _random_encoder(shape).to(device)
    route = Route(encoder.embeddings, list(encoder.layers), pal=None, averages_layers=False)
    fast = ReplayedEncoder({"check": route}, device, precision, longest, compiles)

    def results(lengths: np.ndarray, on_fast_path: bool) -> dict[str, Tensor]:
        random = np.random.default_rng(lengths)
        ids = to_device(random.integers(_WORDS, size=lengths.sum()), device)
        tokens = Packed(ids, ids % 2, Layout(lengths, device))
        encoder.zero_grad()
        with autocast(precision, device), without_cudnn_attention():
            states = fast.encode("check", tokens) if on_fast_path else route.states(tokens).float()
        states.backward(to_device(random.standard_normal(states.shape, np.float32), device))
        fast.backward()
        found = {"states": states.detach().clone()}
        for name, parameter in encoder.named_parameters():
            if parameter.grad is None:
                continue
            # Each apart, or the values' larger gradients would hide a fault in the queries' or the keys'.
            parts = parameter.grad.chunk(3 if name.endswith("qkv.weight") else 1)
            found |= {f"gradients of {name}[{index}]": part.clone() for index, part in enumerate(parts)}
        return found

    lengths = np.random.default_rng(0).integers(2, min(longest, _LONGEST_ROW), _ROWS, endpoint=True)
    results(lengths[::-1].copy(), on_fast_path=True)  # so that what is compared is replayed on new rows
    given = results(lengths, on_fast_path=True)
    wanted = results(lengths, on_fast_path=False)
    return {name: ((given[name] - wanted[name]).norm() / wanted[name].norm()).item() for name in wanted}


def _random_encoder(shape: BertShape) -> MinBert:
    """Each product keeps the size of its input, so that attention is uneven and a fault in it shows."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        encoder = MinBert(shape, _NO_DROPOUT)
        for module in encoder.modules():
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight)
            elif isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=module.in_features**-0.5)
    return encoder


def _drops_alike(shape: BertShape, device: torch.device, precision: str) -> bool:
    """Attention is linear in its values. So their gradient gives its result again, if both passes drop the same."""
    heads = shape.num_attention_heads
    head_width = shape.hidden_size // heads
    head_width += -head_width % flash.HEAD_WIDTH_MULTIPLE
    noise = np.random.default_rng(0).standard_normal((128, 3, heads, head_width), np.float32)
    qkv = to_device(noise, device).to(DTYPES[precision]).requires_grad_()
    offsets = to_device(np.array([0, 5, 45, 45, 128], np.int32), device)
    mixed, _, _ = flash.attend(qkv, offsets, 128, torch.tensor(0.5), head_width**-0.5)
    [gradient] = torch.autograd.grad(mixed, qkv, mixed.detach())
    ratio = (gradient[:, 2].float() * qkv[:, 2]).sum() / mixed.float().square().sum()
    return abs(ratio.item() - 1) <= _TOLERANCES[precision]
