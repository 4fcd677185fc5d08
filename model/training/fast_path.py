"""Chooses how a trainer runs its encoder."""

import math

from model.encoder import flash
from model.network import Network

PATHS = {
    "auto": "`plain` on a CPU. On a GPU, the quickest for the trial's length, start-up included.",
    "plain": "PyTorch launches each kernel by itself.",
    "replayed": "The encoder has FlashAttention, and its kernels are replayed from CUDA graphs.",
    "compiled": "As `replayed`, and `torch.compile` fuses each layer's kernels.",
}
STEPS_TO_REPLAY, STEPS_TO_COMPILE = 200, 10_000
"""Estimates of the steps after which each path has saved the time that it took to start."""
_PLAIN_STEP_SECONDS = 0.02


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
