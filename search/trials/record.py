"""What is known of one trial. It is stored in the Optuna study and copied to MLflow, and is read from either."""

import math
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from model.config import comparable

Status = Literal["unfinished", "finished", "stopped early", "failed"]


class Point(BaseModel):
    """One evaluation."""

    step: int
    time: float
    scores: dict[str, float]
    losses: dict[str, float]
    lr: float
    steps_per_second: float
    defect: str | None
    train_scores: dict[str, float] = Field(default_factory=dict)


class TrialRecord(BaseModel):
    model_config = ConfigDict(frozen=True)

    number: int
    config: dict[str, Any]
    values: dict[str, Any]
    """The keys that have an effect. The first worker adds what it makes of them, such as the precision."""
    row: str | None = None
    finalist_of: int | None = None
    """The trial whose configuration this one trains again, with a new seed."""
    revision: int = 0
    status: Status = "unfinished"
    started: float | None = None
    ended: float | None = None
    seconds: float = 0.0
    """Time spent on workers."""
    step: int = 0
    steps: int = 0
    history: list[Point] = Field(default_factory=list)
    best: Point | None = None
    has_weights: bool = False
    """Whether the weights of `best` were saved. They are deleted once `keep` trials are better, but for a rerun's."""
    micro_batches: int = 1
    deaths: int = 0
    """How often its worker has died since its last checkpoint."""
    error: str | None = None
    traceback: str | None = None
    run_id: str | None = Field(default=None, exclude=True)
    """Its run in MLflow, if it was read from there."""

    @property
    def name(self) -> str:
        return f"trial-{self.number}"

    @property
    def is_over(self) -> bool:
        return self.status != "unfinished"

    @property
    def objective(self) -> float:
        return self.best.scores["mean"] if self.best else -math.inf

    @property
    def scores(self) -> dict[str, float]:
        """The dev scores of its best evaluation, by task and overall. It is empty if there is none."""
        return self.best.scores if self.best else {}

    def trains(self, task: str) -> bool:
        return task not in self.untrained

    @property
    def untrained(self) -> set[str]:
        """The tasks of weight 0, whose heads are scored though they never learned."""
        return {task for task in self.config.get("task", {}) if self.values.get(f"{task}.weight") == 0}

    @property
    def ranking_is_split(self) -> bool:
        """Whether a lack of memory split its batches, and so left its ranking loss with fewer negatives."""
        trained = set(self.config.get("task", {})) - self.untrained
        ranks = any(self.values.get(f"{task}.ranking_weight") for task in trained)
        return ranks and self.micro_batches > self.config["accumulation"]

    @property
    def settings(self) -> dict[str, Any]:
        return comparable(self.values, self.config.get("task", {}))

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def ranked(records: Iterable[TrialRecord]) -> list[TrialRecord]:
    """The trials that have a score, best first."""
    return sorted((record for record in records if record.best), key=lambda record: (-record.objective, record.number))
