"""What passes between the driver and its workers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from model.encoder.pretrained import Pretrained
from model.tasks_file.task_data import TaskTokens
from model.training.scoring import FULL_SCORING, PredictionCost, Scoring
from model.training.trainer import Conditions, Evaluation

Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class TrainingInputs:
    """All that trials of one encoder need. Ray's object store holds it once per node."""

    pretrained: Pretrained
    data: list[TaskTokens]
    components: bytes
    """The user's registered components, as serialised by `search.engine.user_code.pack_components`."""
    scoring: Scoring = FULL_SCORING


@dataclass(repr=False)
class Assignment:
    """The driver's instruction to a worker to train one trial."""

    number: int
    config: dict[str, Any]
    micro_batches: int
    threads: int
    seconds: float | None = None
    """The time within which the trial must end, in a search that has a `time`."""
    training_path: str = "auto"
    trials_per_worker: float = 1.0
    """About how many trials will share whatever the worker compiles for this one."""
    checkpoint: Any = None
    """A Ray object reference to the bytes of the checkpoint to resume from. None starts from step 0."""
    first_fold: int = 0
    """The fold to start with. A worker that is given a later one trains it for the trial's own worker."""


class TrialFold(NamedTuple):
    trial: int
    fold: int


class Gpu(NamedTuple):
    """Identifies one GPU in the cluster. `number` is Ray's id for it on its node."""

    node_id: str
    host: str
    number: str
    node_gpus: int
    """How many GPUs its node has."""

    def __str__(self) -> str:
        return f"GPU {self.number} of {self.host}"


@dataclass(repr=False)
class Idle:
    """The message that a worker sends while it has no trial. Its first message is always one of these."""

    actor: Any
    """Ray's handle, through which the driver calls the worker between two of Tune's steps."""
    gpu: Gpu | None
    gpu_problem: str | None
    """Why PyTorch can't use the worker's GPU, if it can't."""


@dataclass(repr=False)
class Report:
    """The message that a worker sends after every few seconds of training. Weights are fetched separately."""

    step: int = 0
    steps: int = 0
    seconds: float = 0.0
    """The time spent since the last report, with that of any fold that was taken from another worker."""
    micro_batches: int = 1
    values: dict[str, Any] = field(default_factory=dict)
    """The settings that the worker resolved, such as the precision. Only an assignment's first report has them."""
    machine: dict[str, str] = field(default_factory=dict)
    """The worker's hardware and versions. Only an assignment's first report has them."""
    output: str = ""
    """What the trial has printed since the last report."""
    changes: dict[int, Conditions] = field(default_factory=dict)
    """The trainer's `changes` since the last report."""
    wanted_folds: range = range(0)
    """The folds whose results the trial could take from other workers. It is training the first itself."""
    evaluation: Evaluation | None = None
    cost: PredictionCost | None = None
    """It comes with an assignment's first evaluation."""
    checkpoint_bytes: int = 0
    """How large a checkpoint would be."""
    path_problem: str | None = None
    """Why the trial has left the fast path for the plain one, if it has."""
    error: str | None = None
    traceback: str | None = None
    is_device_error: bool = False
    """Whether `error` came from the GPU, so that the worker must be replaced."""


class Weights(NamedTuple):
    """A trained network: its description for `model.json`, and its tensors."""

    description: dict[str, Any]
    tensors: Tensors


class Snapshots(Protocol):
    """Copies of a trial's state as of its last report. Each call returns at once, with a function that fetches one."""

    def weights(self) -> Callable[[], Weights]: ...
    def checkpoint(self) -> Callable[[], Tensors]: ...


class SnapshotLost(Exception):
    """The worker or its node died before a snapshot reached the driver."""
