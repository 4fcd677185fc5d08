"""What is known of one trial. It is stored in the Optuna study and copied to MLflow, and is read from either."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from model.config import comparable

Status = Literal["unfinished", "finished", "stopped early", "failed"]
_ARCHITECTURE_KEYS = "encoder", "adapter", "adapter_size", "max_length", "long_text", "precision"
_TASK_ARCHITECTURE_KEYS = "pair", "pair_order", "head", "features", "pooling", "projection_size", "max_layers"


class Point(BaseModel):
    """One evaluation of a trial on the dev set: a point on its learning curve."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)  # aliases are the stored keys

    step: int
    time: float
    """When the driver received it, as a Unix time."""
    scores: dict[str, float]
    """The dev scores by task name, and overall ones such as `mean`."""
    losses: dict[str, float]
    lr: float
    steps_per_second: float
    failure_reason: str | None = Field(default=None, validation_alias="defect", serialization_alias="defect")
    """Why these weights must not be chosen, such as NaN or constant predictions. None if they are sound."""
    train_scores: dict[str, float] = Field(default_factory=dict)
    seconds: float = 0.0
    """How long the scoring took. The first release did not measure it."""
    sample_scores: dict[str, float] = Field(default_factory=dict)
    """With each large dev set cut to `search.early_dev_rows`. It is empty if there is none."""
    is_sampled: bool = False
    """Whether `scores` too are on those rows alone. Such an evaluation is never a trial's best."""
    normalised_scores: dict[str, float] = Field(
        default_factory=dict, validation_alias="merits", serialization_alias="merits"
    )
    """If weights are kept per task: each trained task's score, on a scale where higher is better."""

    def normalised_score(self, task: str) -> float:
        return self.normalised_scores.get(task, -math.inf)

    @property
    def rung_scores(self) -> dict[str, float]:
        """The scores on the rows that every evaluation of the search reads, which are the ones to compare early."""
        return self.sample_scores or self.scores


class Trained(BaseModel, ABC):
    """The settings, scores and cost that a trial, a checkpoint and a baseline all have. `changed` makes a new copy."""

    model_config = ConfigDict(frozen=True)

    config: dict[str, Any]
    """The whole `TrialConfig`, as a dict. TF-IDF has none."""
    values: dict[str, Any]
    """The settings that have an effect, by names such as `lr` or `<task>.pooling`.

    A trial's first report adds the values that the worker resolved, such as the precision.
    """
    has_weights: bool = False
    """Whether the weights that gave `scores` were saved. `search.trials.retention` decides whether they are kept."""
    milliseconds: dict[str, float] = Field(default_factory=dict)
    """By task, the time to predict one row on `search.serve_on`. Earlier releases timed it where it trained, or not."""
    megabytes: float | None = None
    """The size of its weights."""
    run_id: str | None = Field(default=None, exclude=True)
    """The id of its MLflow run, if it was read from MLflow."""

    @property
    @abstractmethod
    def key(self) -> int | str:
        """Its short name, for charts, folders and JSON."""

    @property
    @abstractmethod
    def label(self) -> str:
        """Its name in a sentence."""

    @property
    @abstractmethod
    def scores(self) -> dict[str, float]:
        """The dev scores, by task and overall."""

    @property
    def objective(self) -> float:
        """What the search maximises: the mean dev score, or -inf if there is none."""
        return self.scores.get("mean", -math.inf)

    @property
    def cost(self) -> dict[str, float]:
        """`latency_ms`, which is that of its slowest task, and `size_mb`. It is empty if they were not measured."""
        return {"latency_ms": max(self.milliseconds.values()), "size_mb": self.megabytes} if self.megabytes else {}

    @property
    def untrained(self) -> set[str]:
        """The tasks of weight 0, whose heads are scored though they never learned."""
        return {task for task in self.config.get("task", {}) if self.values.get(f"{task}.weight") == 0}

    def trains(self, task: str) -> bool:
        return task not in self.untrained

    def architecture(self, task: str) -> tuple[object, ...]:
        """All that decides how long it takes for a row of the task."""
        keys = [*_ARCHITECTURE_KEYS, *(f"{task}.{key}" for key in _TASK_ARCHITECTURE_KEYS)]
        return task, self.trains(task), *map(self.values.get, keys)

    def changed(self, **changes: Any) -> Self:
        """A copy with these fields replaced."""
        return self.model_copy(update=changes)


class TrialRecord(Trained):
    """One trial's configuration, progress and results."""

    number: int
    row: str | None = None
    """In an ablation, the name that the trials of one configuration share."""
    finalist_of: int | None = None
    """For a finalist's rerun, the number of the trial whose configuration it repeats with a new seed."""
    is_queued: bool = False
    """Whether the user added it, on top of `search.trials`."""
    is_void: bool = False
    """Whether its end says nothing of its configuration: the user stopped it, or its workers kept dying."""
    revision: int = 0
    """Goes up with each save, so that the publisher can tell whether MLflow's copy is current."""
    status: Status = "unfinished"
    started: float | None = None
    ended: float | None = None
    seconds: float = 0.0
    """Time spent on workers."""
    step: int = 0
    steps: int = 0
    """The planned number of steps, of which `step` are done. It is 0 until a worker has reported."""
    history: list[Point] = Field(default_factory=list)
    best: Point | None = None
    """The evaluation with the highest mean score, of those with no `failure_reason`."""
    task_bests: list[Point] = Field(default_factory=list)
    """Other evaluations whose weights were saved, because each was the trial's best for some task."""
    micro_batches: int = 1
    """The number of parts that each batch is split into. It goes up when memory runs out."""
    deaths: int = 0
    """How often its worker has died since its last checkpoint."""
    hangs: int = 0
    """How often its worker has been replaced for making no progress."""
    error: str | None = None
    traceback: str | None = None

    @property
    def key(self) -> int:
        return self.number

    @property
    def label(self) -> str:
        return f"trial {self.number}"

    @property
    def scores(self) -> dict[str, float]:
        """The dev scores of its best evaluation. It is empty if there is none."""
        return self.best.scores if self.best else {}

    @property
    def is_over(self) -> bool:
        """Whether the trial has ended for good. A paused trial has not."""
        return self.status != "unfinished"

    @property
    def runs(self) -> int:
        """How many networks its `steps` are shared among: one for each fold, and one for all the rows."""
        return int(self.values.get("folds", 0)) + 1

    @property
    def was_shortened(self) -> bool:
        """Whether the search's time gave it fewer steps than its configuration has."""
        return self.steps < self.runs * self.values.get("steps", 0)

    @property
    def settings(self) -> dict[str, Any]:
        """`values` for comparing trials: a task with no `max_layers` gets infinity, so that it sorts last."""
        return comparable(self.values, self.config.get("task", {}))


def timed_alike(record: TrialRecord, records: Iterable[TrialRecord]) -> TrialRecord:
    """The record with the time of an earlier trial of the same architecture, so that noise can't tell the two apart."""
    known = {other.architecture(task): own for other in records for task, own in other.milliseconds.items()}
    times = {task: known.get(record.architecture(task), own) for task, own in record.milliseconds.items()}
    return record.changed(milliseconds=times)


def ranked(records: Iterable[TrialRecord]) -> list[TrialRecord]:
    """The trials that have a score, best first."""
    return sorted((record for record in records if record.best), key=lambda record: (-record.objective, record.number))
