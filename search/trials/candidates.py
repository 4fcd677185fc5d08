"""What can join an ensemble: a trial's checkpoint, or a baseline."""

import math
from abc import abstractmethod
from collections.abc import Collection, Iterable
from typing import Any, Literal, Self

from search.trials.record import Point, Trained, TrialRecord

BaselineName = Literal["tfidf", "probe"]
BASELINE_LABELS: dict[BaselineName, str] = {"tfidf": "TF-IDF", "probe": "frozen probe"}
_BASELINE_IDS: dict[BaselineName, int] = {"tfidf": -1, "probe": -2}

CandidateId = int | str
Source = int | BaselineName
"""A trial's number or a baseline's name. Each has one MLflow run."""


class Candidate(Trained):
    """One model with stored dev predictions. It can join an ensemble if it `has_weights`."""

    @property
    @abstractmethod
    def id(self) -> CandidateId:
        """What stands for it in an ensemble's summary and in a search's manifest."""

    @property
    @abstractmethod
    def source(self) -> Source:
        """The trial or the baseline that it comes from."""

    @property
    def normalised_scores(self) -> dict[str, float]:
        """As `Point.normalised_scores`. It is empty unless the candidate competes for single tasks."""
        return {}

    def normalised_score(self, task: str) -> float:
        return self.normalised_scores.get(task, -math.inf)


class Checkpoint(Candidate):
    """A trial's model at one evaluation: its best over all tasks, or its best for one task."""

    trial: TrialRecord
    point: Point
    is_task_best: bool

    @classmethod
    def of(cls, trial: TrialRecord, point: Point, is_task_best: bool = False) -> Self:
        facts = {name: getattr(trial, name) for name in Trained.model_fields}
        facts["has_weights"] = is_task_best or trial.has_weights
        return cls(trial=trial, point=point, is_task_best=is_task_best, **facts)

    @property
    def id(self) -> CandidateId:
        """The trial's number or, for one of its `task_bests`, a name such as `3-step-400`."""
        return f"{self.trial.number}-step-{self.point.step}" if self.is_task_best else self.trial.number

    @property
    def source(self) -> int:
        return self.trial.number

    @property
    def key(self) -> int | str:
        return self.id

    @property
    def label(self) -> str:
        return f"{self.trial.label} at step {self.point.step}" if self.is_task_best else self.trial.label

    @property
    def scores(self) -> dict[str, float]:
        return self.point.scores

    @property
    def normalised_scores(self) -> dict[str, float]:
        return self.point.normalised_scores


class Baseline(Candidate):
    """TF-IDF or the frozen probe, fitted once for a search."""

    name: BaselineName
    dev_scores: dict[str, float]
    started: float
    ended: float

    @property
    def id(self) -> CandidateId:
        """Stored files list baselines among trial numbers, so theirs are negative."""
        return _BASELINE_IDS[self.name]

    @property
    def source(self) -> BaselineName:
        return self.name

    @property
    def key(self) -> str:
        return self.name

    @property
    def label(self) -> str:
        return BASELINE_LABELS[self.name]

    @property
    def scores(self) -> dict[str, float]:
        return self.dev_scores

    @property
    def seconds(self) -> float:
        return self.ended - self.started

    def to_stored(self) -> dict[str, Any]:
        """The content of its `record.json`, a file that has the same keys in every run."""
        best = Point(step=0, time=self.ended, scores=self.scores, losses={}, lr=0, steps_per_second=0)
        facts = self.model_dump(exclude={"name", "dev_scores"})
        return TrialRecord(
            number=_BASELINE_IDS[self.name], status="finished", best=best, seconds=self.seconds, **facts
        ).model_dump()

    @classmethod
    def from_stored(cls, name: BaselineName, stored: dict[str, Any]) -> Self:
        """The reverse of `to_stored`. Raises `ValueError` if `stored` is damaged."""
        best = Point.model_validate(stored.get("best"))
        return cls.model_validate(stored | {"name": name, "dev_scores": best.scores})


def checkpoints_of(trial: TrialRecord) -> list[Checkpoint]:
    """The trial's best checkpoint, then those of its `task_bests`. It has none until it has a score."""
    return [Checkpoint.of(trial, trial.best), *task_bests_of(trial)] if trial.best else []


def task_bests_of(trial: TrialRecord) -> list[Checkpoint]:
    return [Checkpoint.of(trial, point, is_task_best=True) for point in trial.task_bests]


def without_weights(trial: TrialRecord, ids: Collection[CandidateId]) -> TrialRecord:
    """A copy of the trial in which the checkpoints of these ids have no weights."""
    task_bests = [checkpoint.point for checkpoint in task_bests_of(trial) if checkpoint.id not in ids]
    return trial.changed(has_weights=trial.has_weights and trial.number not in ids, task_bests=task_bests)


def ranked_baselines(baselines: Iterable[Baseline]) -> list[Baseline]:
    """Best first."""
    return sorted(baselines, key=lambda baseline: (-baseline.objective, baseline.name))
