"""Chooses how a trainer runs its encoder, and checks the fast path against the plain one before its first use."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from model.batching.layout import Layout
from model.batching.packing import Packed
from model.encoder import flash
from model.encoder.interface import BertShape
from model.encoder.minbert import MinBert
from model.encoder.replay import RecordingFailed, ReplayedEncoder, Route
from model.hardware.devices import autocast, first_sentence, is_device_error, is_out_of_memory, to_device
from model.network import Network

PATHS = {
    "auto": "`plain` on a CPU. On a GPU, the quickest for the trial's length, start-up included.",
    "plain": "PyTorch launches each kernel by itself.",
    "replayed": "The encoder has FlashAttention, and its kernels are replayed from CUDA graphs.",
    "compiled": "As `replayed`, and `torch.compile` fuses each layer's kernels.",
}
STEPS_TO_REPLAY, STEPS_TO_COMPILE = 200, 10_000
"""About the steps after which each path has saved the time that it took to start. See docs/gpu.md."""
OUT_OF_MEMORY = "the fast path ran out of memory"
_PLAIN_STEP_SECONDS = 0.02
_TOLERANCES = {"fp32": 0.001, "bf16": 0.05, "fp16": 0.01}
_CHECKED_ROWS, _CHECKED_WORDS = 32, 64
_NO_DROPOUT = 1e-9  # the same kernels as with dropout, but two paths can be compared


def choose_path(
    asked: str, network: Network, precision: str, steps: int, runs: float = 1, seconds: float = math.inf
) -> str:
    """Resolve `auto`. An encoder that can't take the fast path gets the plain one, whatever was asked.

    Args:
        steps: The length of this run, which must pay for its own recordings.
        runs: How many such runs this process will make. They share its compiled code.
        seconds: The time within which they must end.
    """
    shape, device = network.encoder.shape, network.device
    if shape.transformers_config or not flash.can_run(
        device, precision, shape.hidden_size // shape.num_attention_heads
    ):
        return "plain"
    if asked != "auto":
        return asked
    affordable = seconds / _PLAIN_STEP_SECONDS
    if device.type == "cpu" or min(steps, affordable) < STEPS_TO_REPLAY:
        return "plain"
    return "compiled" if min(steps * runs, affordable) >= STEPS_TO_COMPILE else "replayed"


def first_use_problem(network: Network, precision: str, compiles: bool) -> str | None:
    """Why the fast path can't be trusted with this network's encoder on its device. A process checks each kind once."""
    small = network.encoder.shape.model_copy(update={"num_hidden_layers": 2, "vocab_size": _CHECKED_WORDS})
    try:
        problem = _problem(small.model_dump_json(), network.max_length, network.device, precision, compiles)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        problem = OUT_OF_MEMORY
    if problem == OUT_OF_MEMORY:  # the next trial may have room
        _problem.cache_clear()
    return problem


def describe_failure(error: RecordingFailed) -> str:
    """The cause in a few words. A failure of the device itself is raised instead, since no path can go on from it."""
    cause = getattr(error.__cause__, "inner_exception", error.__cause__)  # the compiler wraps its back end's errors
    assert cause is not None
    if is_device_error(cause):
        raise cause
    return (
        OUT_OF_MEMORY
        if is_out_of_memory(cause)
        else f"the fast path failed with {type(cause).__name__}: {first_sentence(cause)}"
    )


@cache
def _problem(shape_json: str, longest: int, device: torch.device, precision: str, compiles: bool) -> str | None:
    shape, random = BertShape.model_validate_json(shape_json), torch.Generator().manual_seed(0)
    with torch.random.fork_rng([]):
        encoder = MinBert(shape, _NO_DROPOUT)
    for table in (module for module in encoder.modules() if isinstance(module, nn.Embedding)):
        nn.init.normal_(table.weight, generator=random)
    for matrix in (module for module in encoder.modules() if isinstance(module, nn.Linear)):
        nn.init.normal_(matrix.weight, std=matrix.in_features**-0.5, generator=random)  # so that attention is uneven
    route = Route(encoder.to(device).embeddings, list(encoder.layers), pal=None, averages_layers=False)
    fast = ReplayedEncoder({"check": route}, device, precision, longest, compiles)
    lengths = np.random.default_rng(0).integers(2, min(longest, 64), _CHECKED_ROWS, endpoint=True)

    def results(lengths: np.ndarray, on_fast_path: bool) -> dict[str, Tensor]:
        numbers = np.random.default_rng(lengths)
        ids = to_device(numbers.integers(_CHECKED_WORDS, size=lengths.sum()), device)
        tokens = Packed(ids, ids % 2, Layout(lengths, device))
        encoder.zero_grad()
        with autocast(precision, device):
            states = fast.encode("check", tokens) if on_fast_path else route.states(tokens).float()
        states.backward(to_device(numbers.standard_normal(states.shape, np.float32), device))
        fast.backward()
        gradients = [parameter.grad.flatten() for parameter in route.trained_parameters() if parameter.grad is not None]
        return {"states": states.detach().cpu(), "gradients": torch.cat(gradients).cpu()}

    try:
        results(lengths[::-1].copy(), on_fast_path=True)  # so that what is compared is replayed on new rows
        given = results(lengths, on_fast_path=True)
    except RecordingFailed as error:
        return describe_failure(error)
    for name, wanted in results(lengths, on_fast_path=False).items():
        difference = (given[name] - wanted).norm() / wanted.norm()
        if not difference <= _TOLERANCES[precision]:  # NaN fails too
            return f"the fast path's {name} differ from the plain path's by {difference:.1%}"
    return None
