"""What a comparison with the CPU can't show of the fast path: its dropout, and that a step never waits."""

import torch
from torch import Tensor

from benchmarks.gpu.comparison import FASTEST, new_run
from benchmarks.gpu.synthetic import DUPLICATES, random_task
from benchmarks.gpu.workers import Failed, Skipped
from model.batching.packing import pack
from model.encoder.attention import without_cudnn_attention

_RATE = 0.25
_DRAWS = 200
_STEPS = 12


def check_replayed_dropout(device: str) -> str:
    """Over many replays of one batch, each state has the mean and the spread that it has on the plain path."""
    data = [random_task(DUPLICATES)]
    run = new_run(device, {"dropout": _RATE, "precision": "bf16", "path": FASTEST[device]}, data=data)
    run.trainer.advance()
    run.check_path()
    network = run.trainer.network
    replayed = run.trainer.path.replayed
    assert replayed
    tokens = pack(data[0].train.tokens, network.max_length, network.device)

    def replay() -> Tensor:
        states = replayed.encode(DUPLICATES.name, tokens).detach().clone()
        replayed.backward()
        return states

    given = torch.stack([replay() for _ in range(_DRAWS)])  # (draws, tokens, width)
    with torch.no_grad(), without_cudnn_attention():
        wanted = torch.stack([network.route(DUPLICATES.name).states(tokens) for _ in range(_DRAWS)])
    spread = (given.std(dim=0).mean() / wanted.std(dim=0).mean()).item()
    chance = (2 * wanted.var(dim=0).mean() / _DRAWS).sqrt()
    shift = ((given.mean(dim=0) - wanted.mean(dim=0)).square().mean().sqrt() / chance).item()
    found = f"{spread:.3f} times the plain path's spread; the means differ by {shift:.2f} standard errors"
    if not (abs(spread - 1) < 0.02 and shift < 1.2):
        raise Failed(found)
    return found


def check_no_waits(device: str, path: str) -> str:
    """CUDA itself raises an error at any wait."""
    if device != "cuda":
        raise Skipped("only CUDA can tell")
    settings = {"adapter": "task_pal", "head": "lstm", "rdrop": 1, "averaging": 0.5, "class_balance": 0.5}
    for precision in ("bf16", "fp16"):
        run = new_run(device, settings | {"steps": _STEPS + 1, "precision": precision, "path": path})
        try:
            for mode in ("default", "error"):  # the first round loads kernels and records each size
                torch.cuda.set_sync_debug_mode(mode)
                run.trainer.step = 0
                for _ in range(_STEPS):
                    run.trainer.advance()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        run.check_path()
    return f"none in {_STEPS} steps"
