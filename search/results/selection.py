"""Chooses an ensemble, or the best trial, from a search's stored predictions, and estimates what the choice gains."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from model.ensemble.candidates import TaskPredictions
from model.ensemble.choice import GREEDY_ROUNDS, Fits, Members, Reruns, Rule, Trains, best_first, choose
from model.ensemble.confidence import Confidence
from model.ensemble.estimates import Bootstrap, Estimate, Estimates, Progress, corrected, corrected_gains, silent
from model.ensemble.top_classes import TopClasses
from model.errors import InputError
from model.objectives.metrics import with_means
from model.tasks.base import Task
from model.tasks.predictions import Combined
from search.storage.description import Description
from search.storage.tracking import SearchResults
from search.trials.candidates import Baseline, Candidate, CandidateId, Checkpoint, Source, ranked_baselines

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
        return self.built_cost or _cost(self.members, self.task_members)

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


@dataclass(frozen=True)
class Gain:
    """How the best trial compares with another trial, or with a baseline."""

    best: Checkpoint
    over: Candidate
    estimate: Estimate
    """The mean score of `best` minus that of `over`, corrected for the best having been chosen on dev."""


def search_gains(search: SearchResults) -> list[Gain]:
    """The gains over the first trial with a score, if it has rivals, and over the best baseline, if any."""
    checkpoints = search.best_checkpoints()
    references: list[Candidate] = []
    if len(checkpoints) > 1:
        references.append(min(checkpoints, key=lambda checkpoint: checkpoint.trial.number))
    references += search.baselines()[:1]
    if not (checkpoints and references):
        return []
    by_task = _stored_predictions(search, search.description.tasks, [*checkpoints, *references])
    estimates = corrected_gains(by_task, len(checkpoints))
    return [Gain(checkpoints[0], over, estimate) for over, estimate in zip(references, estimates, strict=True)]


def select(
    search: SearchResults,
    rule: Rule,
    progress: Progress = silent,
    built: Mapping[str, Sequence[CandidateId]] | None = None,
    timed: Callable[[list[Candidate]], list[Candidate]] = list,
) -> Ensemble:
    """Choose members by `rule` among the candidates that have weights, and estimate the ensemble's dev scores.

    It uses the stored dev predictions alone, and loads no model. Raises `InputError` if no trial has weights.
    Where only some trials trained a task, every rule is `per_task`, so that an untrained head has no say.
    A task that no trial with weights trained is left out, of the mean scores too.
    `built` replaces the choice with the candidates' ids for each task of an earlier ensemble, which need no weights.
    `timed` gives the candidates the latencies that `rule.max_latency` is to judge.
    """
    checkpoints = search.best_checkpoints()
    baselines = search.baselines()
    joining = [baseline for baseline in baselines if baseline.has_weights and _may_join(baseline, rule, built)]
    untrained_sets = {frozenset(candidate.untrained) for candidate in [*checkpoints, *joining]}
    if not built and len(untrained_sets) > 1:
        rule = replace(rule, per_task=True)
    task_bests = search.task_bests() if rule.per_task else []
    candidates: list[Candidate] = [*checkpoints, *task_bests, *joining]
    if built:
        built_ids = {member for own in built.values() for member in own}
        candidates = [candidate.changed(has_weights=candidate.id in built_ids) for candidate in candidates]
        tasks = [task for task in search.description.tasks if task.name in built]
    else:
        tasks = [
            task
            for task in search.description.tasks
            if any(candidate.has_weights and candidate.trains(task.name) for candidate in candidates)
        ]
    untrained = [task.name for task in search.description.tasks if task not in tasks]
    if untrained:
        baselines = ranked_baselines(
            baseline.changed(dev_scores=with_means(tasks, baseline.scores)) for baseline in baselines
        )

    candidates = _affordable(timed(candidates) if rule.max_latency else candidates, rule)
    order = best_first(range(len(candidates)), lambda index: candidates[index].objective, _reruns(candidates))
    candidates = [candidates[index] for index in order]
    kept = [index for index, candidate in enumerate(candidates) if candidate.has_weights]
    if not kept and search.left_out:
        raise InputError(
            f"The search {search.name!r} has no trial left with weights. Restore the files of those that were left "
            "out, or run it with more --trials."
        )
    if not kept:
        raise InputError(f"The search {search.name!r} has no trial with weights yet. Run it until one has finished.")

    predictions = _stored_predictions(search, tasks, candidates)
    with_weights = [candidates[index] for index in kept]
    if built:
        ids = [candidate.id for candidate in with_weights]
        chosen = {task: tuple(map(ids.index, own)) for task, own in built.items()}
    else:
        chosen = _choose(rule, with_weights, _only(predictions, kept), progress)
    used = sorted({index for own in chosen.values() for index in own})
    task_members = {task: tuple(map(used.index, own)) for task, own in chosen.items()}
    by_task = _only(predictions, [kept[index] for index in used])

    gain = Bootstrap(by_task, by_text=True, progress=progress).gain(task_members, rule.combination, over=0)
    keeps_per_task = rule.per_task and any(candidate.normalised_scores for candidate in candidates)
    expected = corrected(
        predictions,
        rule,
        len(candidates) if keeps_per_task else len(kept),
        _reruns(candidates),
        _trains(candidates, tasks),
        progress,
        _budget(rule, candidates),
    )
    rows = search.description.rows["dev"]
    with_baselines = [
        TaskPredictions.of(own.task, rows[own.task.name], [*own.outputs, *others.outputs])
        for own, others in zip(by_task, _stored_predictions(search, tasks, baselines), strict=True)
    ]
    bootstrap = Bootstrap(with_baselines, progress=progress)  # last, so that only one set of resamples is held at once
    alone = [bootstrap.estimates(dict.fromkeys(task_members, (index,))) for index in range(len(used) + len(baselines))]
    return Ensemble(
        search=search.name,
        description=replace(search.description, tasks=tasks),
        rule=rule,
        members=[with_weights[index] for index in used],
        task_members=task_members,
        by_task=by_task,
        dev=bootstrap.estimates(task_members, rule.combination),
        member_dev=alone[: len(used)],
        baselines=list(zip(baselines, alone[len(used) :], strict=True)),
        gain=gain,
        corrected=expected,
        candidates=len({candidate.source for candidate in candidates}),
        is_exact=all(stored.is_exact(task_members[stored.task.name]) for stored in by_task),
        untrained=untrained,
    )


def _may_join(baseline: Baseline, rule: Rule, built: Mapping[str, Sequence[CandidateId]] | None) -> bool:
    """A vote is of trials alone, unless an earlier release built it."""
    return rule.method != "vote" or any(baseline.id in own for own in (built or {}).values())


def _stored_predictions(
    search: SearchResults, tasks: Sequence[Task], candidates: Sequence[Candidate]
) -> list[TaskPredictions]:
    rows = search.description.rows["dev"]
    stored = [search.dev_predictions(candidate) for candidate in candidates]
    return [TaskPredictions.of(task, rows[task.name], [outputs[task.name] for outputs in stored]) for task in tasks]


def _only(by_task: list[TaskPredictions], indices: list[int]) -> list[TaskPredictions]:
    """The predictions of the candidates at these indices."""
    return [replace(stored, outputs=[stored.outputs[index] for index in indices]) for stored in by_task]


def _choose(
    rule: Rule, candidates: list[Candidate], by_task: list[TaskPredictions], progress: Progress
) -> dict[str, Members]:
    """Each task's members, as indices into `candidates`, whose predictions `by_task` has."""
    tasks = [stored.task for stored in by_task]

    def score(task: Task, members: Members) -> float:
        if len(members) == 1:
            return candidates[members[0]].scores[task.name]
        progress("Choosing, members", len(members) - 1, max(len(members), GREEDY_ROUNDS))
        return by_task[tasks.index(task)].score(members, rule.combination)

    def squared_error(task: Task, members: Members) -> float:
        return float(by_task[tasks.index(task)].squared_errors(members).mean())

    count = len(candidates)
    trains = _trains(candidates, tasks)
    chosen = choose(
        rule, tasks, count, count, score, squared_error, _reruns(candidates), trains, _budget(rule, candidates)
    )
    for name, members in chosen.items():
        if not any(candidates[index].trains(name) for index in members):
            raise InputError(f"The budget leaves no room for a trial that was trained on {name}. Raise it.")
    return chosen


def _trains(candidates: list[Candidate], tasks: Sequence[Task]) -> Trains:
    """Of a trial that was trained on a task, only the checkpoint that is best for that task counts."""
    best: dict[tuple[Source, str], int] = {}
    for index, candidate in enumerate(candidates):
        for task in tasks:
            if candidate.trains(task.name):
                rival = candidates[best.setdefault((candidate.source, task.name), index)]
                if candidate.normalised_score(task.name) > rival.normalised_score(task.name):
                    best[candidate.source, task.name] = index
    offered = {(index, name) for (_, name), index in best.items()}
    return lambda index, task: (index, task.name) in offered


def _reruns(candidates: list[Candidate]) -> Reruns:
    """For each finished run of a finalist's configuration, its finished reruns. Both are indices into `candidates`."""
    originals: dict[int, int] = {}
    reruns: dict[int, list[int]] = {}
    for index, candidate in enumerate(candidates):
        if isinstance(candidate, Checkpoint) and candidate.trial.status == "finished":
            trial = candidate.trial
            originals[index] = trial.number if trial.finalist_of is None else trial.finalist_of
            if trial.finalist_of is not None:
                reruns.setdefault(trial.finalist_of, []).append(index)
    return {index: reruns[number] for index, number in originals.items() if number in reruns}


def _listed_number(member: Candidate) -> CandidateId:
    """What a summary lists a member under: its trial's number, or a baseline's id."""
    return member.trial.number if isinstance(member, Checkpoint) else member.id


def _cost(candidates: Sequence[Candidate], task_members: Mapping[str, Members]) -> dict[str, float]:
    """As `Candidate.cost`, for members that run one after another. `task_members` has indices into `candidates`."""
    used = [candidates[index] for index in {index for own in task_members.values() for index in own}]
    if not all(member.cost for member in used):
        return {}
    times = (sum(candidates[index].milliseconds[task] for index in set(own)) for task, own in task_members.items())
    return {"latency_ms": round(max(times), 3), "size_mb": round(sum(member.cost["size_mb"] for member in used), 3)}


def _budget(rule: Rule, candidates: Sequence[Candidate]) -> Fits | None:
    """Says whether a choice of members is within the rule's budget. None for a rule that has none."""
    if not (rule.max_latency or rule.max_size):
        return None
    return lambda task_members: _is_within(_cost(candidates, task_members), rule)


def _affordable(candidates: Sequence[Candidate], rule: Rule) -> list[Candidate]:
    """The candidates that are each within the budget. Raises `InputError` if that rules out all that have weights."""
    fitting = [candidate for candidate in candidates if _is_within(candidate.cost, rule)]
    kept = [candidate for candidate in candidates if candidate.has_weights]
    if not kept or any(candidate.has_weights for candidate in fitting):
        return fitting
    costs = [candidate.cost for candidate in kept if candidate.cost]
    if not costs:
        raise InputError("This search's trials ran under an earlier release, which did not measure speed or size.")
    fastest = min(cost["latency_ms"] for cost in costs)
    smallest = min(cost["size_mb"] for cost in costs)
    remedy = "Search with a smaller `encoder`, `max_layers` or `max_length`, or use `python -m search.distill`."
    if fitting:
        remedy = (
            f"Trial {fitting[0].source} is, but lost its weights to better ones. Next time, add `latency` or `size` "
            "to `search.objectives`."
        )
    raise InputError(
        f"No trial with weights is within the budget. The fastest takes {fastest:g} ms a row, and the smallest has "
        f"{smallest:g} MB. {remedy}"
    )


def _is_within(cost: Mapping[str, float], rule: Rule) -> bool:
    limits = {"latency_ms": rule.max_latency, "size_mb": rule.max_size}
    return all(cost.get(key, math.inf) <= limit for key, limit in limits.items() if limit)
