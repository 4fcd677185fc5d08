"""What is known of one trial. It is stored in the Optuna study and copied to MLflow, and is read from either."""

import math
from collections.abc import Collection, Iterable
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from model.config import comparable

Status = Literal["unfinished", "finished", "stopped early", "failed"]


class Baseline(NamedTuple):
    name: str
    """For folders, MLflow and JSON."""
    label: str
    """For people."""


TFIDF, PROBE = -1, -2
BASELINES = {TFIDF: Baseline("tfidf", "TF-IDF"), PROBE: Baseline("probe", "frozen probe")}
"""A baseline has a `TrialRecord` with one of these numbers. It is no trial: the study doesn't have it."""


class Point(BaseModel):
    """One evaluation of a trial on the dev set: a point on its learning curve."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    step: int
    time: float
    """When the driver received it, as a Unix time."""
    scores: dict[str, float]
    """The dev scores by task name, and overall ones such as `mean`."""
    losses: dict[str, float]
    lr: float
    steps_per_second: float
    failure_reason: str | None = Field(validation_alias="defect", serialization_alias="defect")
    """Why these weights must not be chosen, such as NaN or constant predictions. None if they are sound."""
    train_scores: dict[str, float] = Field(default_factory=dict)
    seconds: float = 0.0
    """How long the scoring took. The first release did not measure it."""
    sample_scores: dict[str, float] = Field(default_factory=dict)
    """With each large dev set cut to `search.early_dev_rows`. It is empty if there is none."""
    is_sampled: bool = False
    """Whether `scores` too are on those rows alone. Such an evaluation is never a trial's best."""
    merits: dict[str, float] = Field(default_factory=dict)
    """If weights are kept per task: each trained task's score, on a scale where higher is better."""

    def merit(self, task: str) -> float:
        return self.merits.get(task, -math.inf)

    @property
    def rung_scores(self) -> dict[str, float]:
        """The scores on the rows that every evaluation of the search reads, which are the ones to compare early."""
        return self.sample_scores or self.scores


class TrialRecord(BaseModel):
    """One trial's configuration, progress and results. It is immutable: `changed` makes an updated copy."""

    model_config = ConfigDict(frozen=True)

    number: int
    config: dict[str, Any]
    """The whole `TrialConfig`, as a dict."""
    values: dict[str, Any]
    """The settings that have an effect, by names such as `lr` or `<task>.pooling`.

    The trial's first report adds the values that the worker resolved, such as the precision.
    """
    row: str | None = None
    """In an ablation, the name that the trials of one configuration share."""
    finalist_of: int | None = None
    """For a finalist's rerun, the number of the trial whose configuration it repeats with a new seed."""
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
    has_weights: bool = False
    """Whether the weights of `best` were saved. `search.trials.retention` decides whether they are kept."""
    task_bests: list[Point] = Field(default_factory=list)
    """Other evaluations whose weights were saved, because each was the trial's best for some task."""
    is_task_best: bool = Field(default=False, exclude=True)
    """Set only on a copy from `checkpoints`, whose `best` is one of the trial's `task_bests`."""
    milliseconds: dict[str, float] = Field(default_factory=dict)
    """By task, the time to predict one row on the trial's own hardware. Earlier releases did not measure it."""
    megabytes: float | None = None
    """The size of its weights."""
    micro_batches: int = 1
    """The number of parts that each batch is split into. It goes up when memory runs out."""
    deaths: int = 0
    """How often its worker has died since its last checkpoint."""
    hangs: int = 0
    """How often its worker has been replaced for making no progress."""
    error: str | None = None
    traceback: str | None = None
    run_id: str | None = Field(default=None, exclude=True)
    """The id of its MLflow run. It is set only on a record that was read from MLflow."""

    @property
    def name(self) -> str:
        return f"trial-{self.key}"

    @property
    def key(self) -> int | str:
        """The `checkpoint_id`, or the baseline's name."""
        return BASELINES[self.number].name if self.number in BASELINES else self.checkpoint_id

    @property
    def checkpoint_id(self) -> int | str:
        """The trial's number or, for one of its `task_bests`, a name such as `3-step-400`."""
        return f"{self.number}-step-{self.best.step}" if self.is_task_best and self.best else self.number

    @property
    def checkpoints(self) -> list[Self]:
        """The record itself if it has a score, then a copy for each of `task_bests`, with that as its `best`."""
        others = [
            self.changed(best=each, has_weights=True, is_task_best=True, task_bests=[]) for each in self.task_bests
        ]
        return [self, *others] if self.best else []

    @property
    def label(self) -> str:
        step = f" at step {self.best.step}" if self.is_task_best and self.best else ""
        return BASELINES[self.number].label if self.number in BASELINES else f"trial {self.number}{step}"

    @property
    def is_over(self) -> bool:
        """Whether the trial has ended for good. A paused trial has not."""
        return self.status != "unfinished"

    @property
    def objective(self) -> float:
        """What the search maximises: the mean dev score of the best evaluation, or -inf if there is none."""
        return self.best.scores["mean"] if self.best else -math.inf

    @property
    def scores(self) -> dict[str, float]:
        """The dev scores of its best evaluation, by task and overall. It is empty if there is none."""
        return self.best.scores if self.best else {}

    @property
    def merits(self) -> dict[str, float]:
        return self.best.merits if self.best else {}

    def merit(self, task: str) -> float:
        return self.merits.get(task, -math.inf)

    @property
    def cost(self) -> dict[str, float]:
        """`latency_ms`, which is that of its slowest task, and `size_mb`. It is empty if they were not measured."""
        return {"latency_ms": max(self.milliseconds.values()), "size_mb": self.megabytes} if self.megabytes else {}

    def trains(self, task: str) -> bool:
        """Whether the trial trains on `task`, which it does unless the task's weight is 0."""
        return task not in self.untrained

    @property
    def untrained(self) -> set[str]:
        """The tasks of weight 0, whose heads are scored though they never learned."""
        return {task for task in self.config.get("task", {}) if self.values.get(f"{task}.weight") == 0}

    @property
    def settings(self) -> dict[str, Any]:
        """`values` for comparing trials: a task with no `max_layers` gets infinity, so that it sorts last."""
        return comparable(self.values, self.config.get("task", {}))

    def without_weights(self, ids: Collection[int | str]) -> Self:
        """A copy in which the checkpoints of these ids have no weights."""
        task_bests = [each.best for each in self.checkpoints[1:] if each.checkpoint_id not in ids]
        return self.changed(has_weights=self.has_weights and self.number not in ids, task_bests=task_bests)

    def changed(self, **changes: Any) -> Self:
        """A copy with these fields replaced."""
        return self.model_copy(update=changes)


def ranked(records: Iterable[TrialRecord]) -> list[TrialRecord]:
    """The trials that have a score, best first."""
    return sorted((record for record in records if record.best), key=lambda record: (-record.objective, record.number))
