"""An ensemble once its members are chosen: their scores and cost, and the summary that is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from model.ensemble.candidates import TaskPredictions
from model.ensemble.choice import Members, Rule
from model.ensemble.confidence import Confidence
from model.ensemble.estimates import Bootstrap, Estimate, Estimates, Progress, silent
from model.ensemble.top_classes import TopClasses
from model.tasks.base import Task
from model.tasks.predictions import Combined
from search.storage.description import Description
from search.trials.candidates import Baseline, Candidate, CandidateId, Checkpoint

_GAIN = "gain_over_best_member"
_SHOTS = TypeAdapter(dict[str, dict[str, dict[int, Estimate]]])
_CONFIDENCE = TypeAdapter(dict[str, dict[str, Confidence]])


@dataclass(frozen=True)
class Ensemble:
    """The members that a rule chose from a search, with their scores and bootstrap intervals. It holds no weights."""

    search: str
    """The search's name."""
    description: Description
    rule: Rule
    members: list[Candidate]
    """The chosen candidates, best first."""
    task_members: dict[str, Members]
    """Each task's members, as indices into `members`. One that occurs twice counts double."""
    by_task: list[TaskPredictions]
    """The members' dev predictions."""
    dev: Estimates
    member_dev: list[Estimates]
    """Each member's own dev scores, in the order of `members`."""
    gain: Estimate
    """The ensemble's mean dev score minus that of its best member."""
    corrected: Estimates
    """The dev scores, corrected for the optimism of having chosen the members on dev."""
    candidates: int
    """The number of scored trials that the correction chose among, with or without weights."""
    baselines: list[tuple[Baseline, Estimates]] = field(default_factory=list)
    """TF-IDF and the frozen probe with their dev scores, best first."""
    is_exact: bool = True
    """False while `dev` and `gain` are approximated from each member's stored likeliest classes."""
    test: Estimates | None = None
    by_shots: dict[str, dict[str, dict[int, Estimate]]] = field(default_factory=dict)
    """For each few-shot task, by model and split, the accuracy at each number of shots."""
    tuning: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By task, the thresholds and the calibration that were fitted on dev."""
    confidence: dict[str, dict[str, Confidence]] = field(default_factory=dict)
    """By task, the quality of its probabilities: `uncalibrated` on dev, then on `dev` and `test`."""
    is_refitted: bool = False
    """Whether the members trained again with the dev rows. Only the test scores are then those of the model itself."""
    untrained: list[str] = field(default_factory=list)
    """The search's tasks that are left out, as no trial with weights was trained on them."""
    built_cost: dict[str, float] = field(default_factory=dict)
    """The `cost` that was found when the model was built."""

    @property
    def tasks(self) -> list[Task]:
        return self.description.tasks

    @property
    def cost(self) -> dict[str, float]:
        return self.built_cost or members_cost(self.members, self.task_members)

    def dev_predictions(self, stored: TaskPredictions) -> Combined:
        """The model's predictions for one of `by_task`, with its `tuning` where every probability was stored."""
        members = self.task_members[stored.task.name]
        method = self.rule.combination
        tuning = self.tuning.get(stored.task.name)
        if not tuning or isinstance(stored.outputs[0], TopClasses):
            return stored.combined(members, method)
        return stored.task.with_tuning(tuning).combine(stored.arrays(members), method)

    def summary(self) -> dict[str, Any]:
        """The rule, members and scores as plain data, for the model folder, MLflow and `ensemble --json`."""
        by_task = {task: [self.members[index] for index in own] for task, own in self.task_members.items()}
        summary = {
            "name": self.search,
            **asdict(self.rule),
            "members": [self._member_summary(member) for member in self.members],
            "trials_by_task": {task: [_listed_number(member) for member in own] for task, own in by_task.items()},
        }
        if any(isinstance(member, Checkpoint) and member.is_task_best for member in self.members):
            summary["checkpoints_by_task"] = {task: [member.id for member in own] for task, own in by_task.items()}
        intervals: dict[str, Any] = {}
        for kind, estimates in (("dev", self.dev), ("corrected", self.corrected), ("test", self.test)):
            if estimates:
                summary[kind] = {name: estimate.value for name, estimate in estimates.items()}
                intervals[kind] = {name: [estimate.low, estimate.high] for name, estimate in estimates.items()}
        summary["test_digest"] = self.description.test_digest
        summary[_GAIN] = self.gain.value
        intervals[_GAIN] = [self.gain.low, self.gain.high]
        optional = {
            "baselines": {baseline.name: self._dev_scores(baseline) for baseline, _ in self.baselines},
            "by_shots": _SHOTS.dump_python(self.by_shots),
            "confidence": _CONFIDENCE.dump_python(self.confidence, exclude_none=True),
            "tuning": self.tuning,
            "refitted": self.is_refitted,
            "folds": self.description.folds,
        }
        summary |= {key: value for key, value in optional.items() if value}
        return summary | self.cost | {"intervals": intervals}

    def _member_summary(self, member: Candidate) -> dict[str, Any]:
        summary = {"trial": _listed_number(member), "run_id": member.run_id, "dev": self._dev_scores(member)}
        if isinstance(member, Baseline):
            summary["baseline"] = member.name
        if isinstance(member, Checkpoint) and member.is_task_best:
            summary["checkpoint"] = member.id
        return summary

    def _dev_scores(self, candidate: Candidate) -> dict[str, float]:
        return {name: candidate.scores[name] for name in self.dev}

    def with_scores_of(self, summary: dict[str, Any]) -> "Ensemble":
        """A copy with the scores of the model that was built of these members, from its `summary`.

        Its test scores are left out if the test rows have changed since.
        """
        intervals = summary["intervals"]

        def estimates(kind: str) -> Estimates:
            return {name: Estimate(value, *intervals[kind][name]) for name, value in summary[kind].items()}

        has_same_test = summary["test_digest"] == self.description.test_digest
        confidence = _CONFIDENCE.validate_python(summary.get("confidence", {}))
        if not has_same_test:
            for by_split in confidence.values():
                by_split.pop("test", None)
        return replace(
            self,
            dev=estimates("dev"),
            corrected=estimates("corrected"),
            gain=Estimate(summary[_GAIN], *intervals[_GAIN]),
            is_exact=True,
            test=estimates("test") if has_same_test and "test" in summary else None,
            by_shots=_SHOTS.validate_python(summary.get("by_shots", {})) if has_same_test else {},
            tuning=summary.get("tuning", {}),
            confidence=confidence,
            is_refitted=summary.get("refitted", False),
            built_cost={key: summary[key] for key in ("latency_ms", "size_mb") if key in summary},
        )

    def with_predictions(self, predicted: Mapping[str, Combined], progress: Progress = silent) -> "Ensemble":
        """A copy with exact `dev` and `gain`, from the loaded ensemble's own dev predictions.

        `predicted` has those for each task whose score the stored predictions don't give.
        """
        by_task = []
        for stored in self.by_task:
            name = stored.task.name
            if name in predicted:
                by_task.append(replace(stored, known={self.task_members[name]: predicted[name]}))
            else:
                by_task.append(stored)
        method = self.rule.combination
        dev = Bootstrap(by_task, progress=progress).estimates(self.task_members, method)
        gain = Bootstrap(by_task, by_text=True, progress=progress).gain(self.task_members, method, over=0)
        return replace(self, by_task=by_task, dev=dev, gain=gain, is_exact=True)


def _listed_number(member: Candidate) -> CandidateId:
    """What a summary lists a member under: its trial's number, or a baseline's id."""
    return member.trial.number if isinstance(member, Checkpoint) else member.id


def members_cost(candidates: Sequence[Candidate], task_members: Mapping[str, Members]) -> dict[str, float]:
    """As `Candidate.cost`, for members that run one after another. `task_members` has indices into `candidates`."""
    used = [candidates[index] for index in {index for own in task_members.values() for index in own}]
    if not all(member.cost for member in used):
        return {}
    times = (sum(candidates[index].milliseconds[task] for index in set(own)) for task, own in task_members.items())
    return {"latency_ms": round(max(times), 3), "size_mb": round(sum(member.cost["size_mb"] for member in used), 3)}
