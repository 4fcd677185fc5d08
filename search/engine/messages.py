"""What passes between the driver and its workers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from model.encoder.pretrained import Pretrained
from model.tasks_file.tokenised import TaskTokens
from model.training.trainer import Evaluation

Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class TrainingInputs:
    """All that trials of one encoder need. Ray's object store holds it once per node."""

    pretrained: Pretrained
    data: list[TaskTokens]
    components: bytes
    """The user's own, from `pack_components`."""


@dataclass(repr=False)
class Assignment:
    number: int
    config: dict[str, Any]
    micro_batches: int
    threads: int
    checkpoint: Any = None
    """Ray's reference to the bytes of the checkpoint to go on from."""


class Gpu(NamedTuple):
    node_id: str
    host: str
    number: str

    def __str__(self) -> str:
        return f"GPU {self.number} of {self.host}"


@dataclass(repr=False)
class Idle:
    """A worker's news while it has no trial."""

    actor: Any
    """Ray's handle, through which the driver calls the worker between two of Tune's steps."""
    gpu: Gpu | None
    gpu_problem: str | None
    """Why PyTorch can't use the worker's GPU."""


@dataclass(repr=False)
class Report:
    """A worker's news after a few seconds of training. It is small: weights travel apart from it."""

    step: int = 0
    steps: int = 0
    seconds: float = 0.0
    micro_batches: int = 1
    values: dict[str, Any] = field(default_factory=dict)
    evaluation: Evaluation | None = None
    checkpoint_bytes: int = 0
    """How large a checkpoint would be."""
    error: str | None = None
    traceback: str | None = None
    is_device_error: bool = False


class Weights(NamedTuple):
    description: dict[str, Any]
    tensors: Tensors


class Snapshots(Protocol):
    """Copies of a trial's state as of its last report. Each call returns at once, with a function that fetches one."""

    def weights(self) -> Callable[[], Weights]: ...
    def checkpoint(self) -> Callable[[], Tensors]: ...


class SnapshotLost(Exception):
    """The worker or its node died before a snapshot reached the driver."""
