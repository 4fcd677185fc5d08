"""What passes between the driver and its workers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from model.data.tokens import TaskTokens
from model.encoder.pretrained import Pretrained
from model.training.trainer import Evaluation


@dataclass(frozen=True)
class Materials:
    """All that trials of one encoder need. Ray's object store holds it once per node."""

    pretrained: Pretrained
    data: list[TaskTokens]


@dataclass(frozen=True, repr=False)
class Assignment:
    number: int
    config: dict[str, Any]
    best_so_far: float
    always_keeps_weights: bool
    has_checkpoint: bool
    micro_batches: int
    threads: int
    checkpoint_seconds: float


@dataclass(repr=False)
class Report:
    """A worker's news after a few seconds of training."""

    step: int = 0
    steps: int = 0
    seconds: float = 0.0
    micro_batches: int = 1
    values: dict[str, Any] = field(default_factory=dict)
    evaluation: Evaluation | None = None
    description: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, np.ndarray] | None = None
    checkpoint: dict[str, np.ndarray] | None = None
    paused: bool = False
    error: str | None = None
    traceback: str | None = None

    def release(self) -> None:
        """Tune holds each trial's last result for ever."""
        self.evaluation = self.weights = self.checkpoint = None
        self.description = {}
