"""Short training runs, and how far apart two of them end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from benchmarks.gpu.synthetic import SMALL, TASKS, random_encoder, random_task, trial_config
from benchmarks.gpu.workers import Failed, Skipped
from model.encoder.interface import BertShape
from model.tasks_file.task_data import TaskTokens
from model.training.supervised import build_trainer
from model.training.trainer import Trainer

TOLERANCES = {"fp32": 0.01, "bf16": 0.05, "fp16": 0.01}
"""The largest difference that is put down to rounding, as a share of the size of what is compared."""
_GRADIENTS_AT_KINKS = {"bf16": 0.3, "fp16": 0.15}
"""At a maximum or an absolute value, rounding can send a gradient another way. A CPU shows up to 11% and 5%."""

FASTEST = {"cuda": "compiled", "cpu": "replayed"}
"""The path that is checked beside the plain one. Compiling for a CPU would take most of the short form's time."""

USUAL: dict[str, Any] = {
    "steps": len(TASKS),
    "sampling": "round_robin",
    "batch_size": 8,
    "evaluations": 1,
    "lr": 1e-4,
    "shots": 2,
    "adapter_size": 132,  # heads of width 11, which a GPU pads
    "dropout": 1e-9,  # each device draws its own masks, so the kernels run but drop nothing
}


@dataclass(frozen=True)
class Run:
    trainer: Trainer
    data: Sequence[TaskTokens]
    path: str

    def check_path(self) -> None:
        """A run that has fallen back on the plain path says nothing of the one that was asked for."""
        if self.trainer.path.problem:
            raise Failed(f"the {self.path} path was given up: {self.trainer.path.problem}")
        if self.trainer.path.name != self.path:
            raise Skipped("this GPU has no FlashAttention")

    def finish(self, may_fall_back: bool = False) -> dict[str, np.ndarray]:
        """Train to the end, and give what two runs are compared on."""
        trainer = self.trainer
        *_, last = trainer
        if not may_fall_back:
            self.check_path()
        # AdamW's first moments are a running mean of every step's gradients.
        moments = [tensor for name, tensor in trainer.optimiser.flat_state().items() if name.endswith(".first")]
        ended = {
            "gradients": torch.cat([moment.flatten() for moment in moments]).cpu().numpy(),
            "losses": np.array(list(last.losses.values())),
        }
        for item in self.data:
            ended[f"{item.task.name} predictions"] = trainer.scored.predict(
                item.task.name, item.dev.tokens, trainer.precision
            )
        return ended


def new_run(device: str, settings: Mapping[str, Any], shape: BertShape = SMALL, data: Sequence[TaskTokens] = ()) -> Run:
    """Runs with the same settings start from the same weights, whatever their device, precision and `path`."""
    settings = USUAL | dict(settings)
    path = settings.pop("path", "plain")
    data = data or [random_task(task) for task in TASKS]
    trainer = build_trainer(trial_config(**settings), random_encoder(shape), data, device)
    trainer.use_path(path)
    state = trainer.state_dict()
    random = torch.Generator().manual_seed(0)
    for name, tensor in state.items():
        if name.endswith(".up.weight"):  # a new PAL gives zeros, which would hide its attention
            state[name] = torch.randn(tensor.shape, generator=random) * tensor.shape[1] ** -0.5
    if "scaler.scale" in state:  # from the usual start, fp16 skips its first steps while it finds a scale
        state["scaler.scale"] = torch.tensor(128.0)
    trainer.load_state_dict(state)
    return Run(trainer, data, path)


def agreement(
    given: Mapping[str, np.ndarray], wanted: Mapping[str, np.ndarray], precision: str, kinks: bool = False
) -> str:
    """The largest relative difference, in words. Raises `Failed` if rounding does not explain it."""
    shares = {name: np.linalg.norm(given[name] - wanted[name]) / np.linalg.norm(wanted[name]) for name in wanted}
    for name, share in shares.items():
        limit = (_GRADIENTS_AT_KINKS if kinks and name == "gradients" else TOLERANCES)[precision]
        if not share <= limit:  # NaN fails too
            raise Failed(f"{precision}: the {name} differ by {share:.1%}; the limit is {limit:.0%}")
    return f"{precision} {max(shares.values()):.2%}"
