"""Chooses an ensemble, or the best trial, from a search's stored predictions, and estimates what the choice gains."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from model.ensemble.candidates import Outputs, TaskPredictions
from model.ensemble.choice import GREEDY_ROUNDS, Fits, Members, Reruns, Rule, Trains, best_first, choose
from model.ensemble.confidence import Confidence
from model.ensemble.estimates import Bootstrap, Estimate, Estimates, Progress, corrected, corrected_gains, silent
from model.ensemble.top_classes import TopClasses
from model.errors import InputError
from model.objectives.metrics import with_means
from model.tasks import Task
from model.tasks.predictions import Combined
from search.storage.description import Description
from search.storage.tracking import SearchResults
from search.trials.record import PROBE, TrialRecord, ranked


@dataclass(frozen=True)
class Ensemble:
    """The trials that a rule chose from a search, with their scores and bootstrap intervals. It holds no weights."""

    search: str
    """The search's name."""
    description: Description
    rule: Rule
    members: list[TrialRecord]
    """The chosen trials, best first."""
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
    baselines: list[tuple[TrialRecord, Estimates]] = field(default_factory=list)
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
        return self.built_cost or ensemble_cost(self.members, self.task_members)

    def trials_of(self, task: str) -> list[int]:
        """The trial numbers of the task's members, with any repeats. The frozen probe's is `PROBE`."""
        return [self.members[index].number for index in self.task_members[task]]

    def dev_predictions(self, stored: TaskPredictions) -> Combined:
        """The model's predictions for one of `by_task`, with its `tuning` where every probability was stored."""
        members, method = self.task_members[stored.task.name], self.rule.combination
        tuning = self.tuning.get(stored.task.name)
        if not tuning or isinstance(stored.outputs[0], TopClasses):
            return stored.combined(members, method)
        return stored.task.with_tuning(tuning).combine(stored.arrays(members), method)

    def summary(self) -> dict[str, Any]:
        """The rule, members and scores as plain data, for the model folder, MLflow and `ensemble --json`."""
        names = list(self.dev)
        members = [
            {"trial": member.number, "run_id": member.run_id, "dev": {name: member.scores[name] for name in names}}
            | ({"baseline": member.key} if member.number == PROBE else {})
            | ({"checkpoint": member.key} if member.is_task_best else {})
            for member in self.members
        ]
        checkpoints = {
            task: [self.members[index].checkpoint_id for index in own] for task, own in self.task_members.items()
        }
        estimates = {"dev": self.dev, "corrected": self.corrected} | ({"test": self.test} if self.test else {})
        values = {kind: {name: each.value for name, each in found.items()} for kind, found in estimates.items()}
        ends = {
            kind: {name: [each.low, each.high] for name, each in found.items()} for kind, found in estimates.items()
        }
        by_shots = {
            task: {name: {str(shots): asdict(each) for shots, each in found.items()} for name, found in models.items()}
            for task, models in self.by_shots.items()
        }
        baselines = {record.key: {name: record.scores[name] for name in names} for record, _ in self.baselines}
        confidence = {
            task: {split: asdict(each, dict_factory=_without_none) for split, each in found.items()}
            for task, found in self.confidence.items()
        }
        return {
            "name": self.search,
            **asdict(self.rule),
            "members": members,
            "trials_by_task": {task: self.trials_of(task) for task in self.task_members},
            **({"checkpoints_by_task": checkpoints} if any(each.is_task_best for each in self.members) else {}),
            **values,
            "test_digest": self.description.test_digest,
            "gain_over_best_member": self.gain.value,
            **({"baselines": baselines} if baselines else {}),
            **({"by_shots": by_shots} if by_shots else {}),
            **({"confidence": confidence} if confidence else {}),
            **({"tuning": self.tuning} if self.tuning else {}),
            **({"refitted": True} if self.is_refitted else {}),
            **self.cost,
            "intervals": ends | {"gain_over_best_member": [self.gain.low, self.gain.high]},
        }

    def with_scores_of(self, summary: dict[str, Any]) -> "Ensemble":
        """A copy with the scores of the model that was built of these members, from its `summary`.

        Its test scores are left out if the test rows have changed since.
        """
        ends, gain = summary["intervals"], "gain_over_best_member"
        scores = {
            kind: {name: Estimate(value, *ends[kind][name]) for name, value in summary.get(kind, {}).items()}
            for kind in ("dev", "corrected", "test")
        }
        by_shots = {
            task: {
                name: {int(shots): Estimate(**each) for shots, each in found.items()} for name, found in models.items()
            }
            for task, models in summary.get("by_shots", {}).items()
        }
        has_same_test = summary["test_digest"] == self.description.test_digest
        confidence = {
            task: {split: Confidence(**each) for split, each in found.items() if has_same_test or split != "test"}
            for task, found in summary.get("confidence", {}).items()
        }
        return replace(
            self,
            dev=scores["dev"],
            corrected=scores["corrected"],
            gain=Estimate(summary[gain], *ends[gain]),
            is_exact=True,
            test=scores["test"] if has_same_test and scores["test"] else None,
            by_shots=by_shots if has_same_test else {},
            tuning=summary.get("tuning", {}),
            confidence=confidence,
            is_refitted=summary.get("refitted", False),
            built_cost={key: summary[key] for key in ("latency_ms", "size_mb") if key in summary},
        )

    def with_predictions(self, predicted: Mapping[str, Combined], progress: Progress = silent) -> "Ensemble":
        """A copy with exact `dev` and `gain`, from the loaded ensemble's own dev predictions.

        `predicted` has those for each task whose score the stored predictions don't give.
        """
        by_task = [
            replace(predictions, known={self.task_members[name]: predicted[name]})
            if (name := predictions.task.name) in predicted
            else predictions
            for predictions in self.by_task
        ]
        dev = Bootstrap(by_task, progress=progress).estimates(self.task_members, self.rule.combination)
        gain = Bootstrap(by_task, by_text=True, progress=progress).gain(
            self.task_members, self.rule.combination, over=0
        )
        return replace(self, by_task=by_task, dev=dev, gain=gain, is_exact=True)


def select(
    search: SearchResults,
    rule: Rule,
    progress: Progress = silent,
    built: Mapping[str, Sequence[int | str]] | None = None,
    timed: Callable[[list[TrialRecord]], list[TrialRecord]] = list,
) -> Ensemble:
    """Choose members by `rule` among the trials that have weights, and estimate the ensemble's dev scores.

    It uses the stored dev predictions alone, and loads no model. Raises `InputError` if no trial has weights.
    Where only some trials trained a task, every rule is `per_task`, so that an untrained head has no say.
    A task that no trial with weights trained is left out, of the mean scores too.
    `built` replaces the choice with the checkpoint ids of each task of an earlier ensemble, which need no weights.
    `timed` gives the candidates the latencies that `rule.max_latency` is to judge.
    """
    candidates = search.scored_trials() + [record for record in search.baselines if record.has_weights]
    if not built and any(record.untrained != candidates[0].untrained for record in candidates):
        rule = replace(rule, per_task=True)
    stored: dict[int | str, dict[str, Outputs]] = dict((search.dev_predictions | search.baseline_predictions).items())
    task_bests = search.task_bests if rule.per_task else []
    stored |= {record.checkpoint_id: predictions for record, predictions in task_bests}
    scored = search.scored_trials() + [record for record, _ in task_bests]
    scored += [record for record in search.baselines if record.has_weights]
    if built:
        scored = [each.changed(has_weights=any(each.checkpoint_id in own for own in built.values())) for each in scored]
    trained = built or {
        task.name
        for task in search.description.tasks
        if any(trial.has_weights and trial.trains(task.name) for trial in scored)
    }
    about = replace(search.description, tasks=[task for task in search.description.tasks if task.name in trained])
    untrained = [task.name for task in search.description.tasks if task.name not in trained]
    scored = affordable(timed(scored) if rule.max_latency else scored, rule)
    order = best_first(range(len(scored)), lambda index: scored[index].scores["mean"], _reruns(scored))
    trials = [scored[index] for index in order]
    kept = [index for index, trial in enumerate(trials) if trial.has_weights]
    with_weights = [trials[index] for index in kept]
    if not kept and search.left_out:
        raise InputError(
            f"The search {search.name!r} has no trial left with weights. Restore the files of those that were left "
            "out, or run it with more --trials."
        )
    if not kept:
        raise InputError(f"The search {search.name!r} has no trial with weights yet. Run it until one has finished.")
    every_trial = [
        TaskPredictions.of(
            task, about.rows["dev"][task.name], [stored[trial.checkpoint_id][task.name] for trial in trials]
        )
        for task in about.tasks
    ]

    def score_members(task: Task, members: Members) -> float:
        if len(members) == 1:
            return with_weights[members[0]].scores[task.name]
        progress("Choosing, members", len(members) - 1, max(len(members), GREEDY_ROUNDS))
        return every_trial[about.tasks.index(task)].score(tuple(kept[index] for index in members), rule.combination)

    if built:
        ids = [trial.checkpoint_id for trial in with_weights]
        chosen = {task: tuple(map(ids.index, own)) for task, own in built.items()}
    else:
        limits = _reruns(with_weights), _trains(with_weights, about.tasks), budget_of(rule, with_weights)
        chosen = choose(rule, about.tasks, len(kept), len(kept), score_members, *limits)
        for name, members in chosen.items():
            if not any(with_weights[index].trains(name) for index in members):
                raise InputError(f"The budget leaves no room for a trial that was trained on {name}. Raise it.")
    used = sorted({index for members in chosen.values() for index in members})
    task_members = {task: tuple(map(used.index, members)) for task, members in chosen.items()}
    by_task = [
        replace(predictions, outputs=[predictions.outputs[kept[index]] for index in used])
        for predictions in every_trial
    ]
    gain = Bootstrap(by_task, by_text=True, progress=progress).gain(task_members, rule.combination, over=0)
    shortlisted = len(trials) if rule.per_task and any(trial.merits for trial in trials) else len(kept)
    expected = corrected(
        every_trial, rule, shortlisted, _reruns(trials), _trains(trials, about.tasks), progress, budget_of(rule, trials)
    )
    baselines = _ranked_on(about.tasks, search.baselines) if untrained else search.baselines
    with_baselines = [
        TaskPredictions.of(
            each.task,
            about.rows["dev"][each.task.name],
            [*each.outputs, *(stored[record.number][each.task.name] for record in baselines)],
        )
        for each in by_task
    ]
    bootstrap = Bootstrap(with_baselines, progress=progress)  # last, so that only one set of resamples is held at once
    alone = [bootstrap.estimates(dict.fromkeys(task_members, (index,))) for index in range(len(used) + len(baselines))]
    return Ensemble(
        search=search.name,
        description=about,
        rule=rule,
        members=[with_weights[index] for index in used],
        task_members=task_members,
        by_task=by_task,
        dev=bootstrap.estimates(task_members, rule.combination),
        member_dev=alone[: len(used)],
        baselines=list(zip(baselines, alone[len(used) :], strict=True)),
        gain=gain,
        corrected=expected,
        candidates=len({trial.number for trial in trials}),
        is_exact=all(predictions.is_exact(task_members[predictions.task.name]) for predictions in by_task),
        untrained=untrained,
    )


def _ranked_on(tasks: Sequence[Task], baselines: Sequence[TrialRecord]) -> list[TrialRecord]:
    """The baselines, best first, with their mean scores taken over these tasks alone."""
    return ranked(
        record.changed(best=record.best.model_copy(update={"scores": with_means(tasks, record.scores)}))
        for record in baselines
        if record.best
    )


def _without_none(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in items if value is not None}


def _trains(trials: list[TrialRecord], tasks: Sequence[Task]) -> Trains:
    """Of a trial that was trained on a task, only the checkpoint that is best for that task counts."""
    offered = set()
    for task in tasks:
        rising = sorted(range(len(trials)), key=lambda index: (trials[index].merit(task.name), -index))
        best = {trials[index].number: index for index in rising if trials[index].trains(task.name)}
        offered |= {(index, task.name) for index in best.values()}
    return lambda index, task: (index, task.name) in offered


def _reruns(trials: list[TrialRecord]) -> Reruns:
    """For each finished run of a finalist's configuration, its finished reruns. Both are indices into `trials`."""
    by_source: dict[int, list[int]] = {}
    for index, trial in enumerate(trials):
        if trial.finalist_of is not None and trial.status == "finished":
            by_source.setdefault(trial.finalist_of, []).append(index)
    sources = (trial.number if trial.finalist_of is None else trial.finalist_of for trial in trials)
    return {
        index: by_source[source]
        for index, source in enumerate(sources)
        if source in by_source and trials[index].status == "finished"
    }


def ensemble_cost(trials: Sequence[TrialRecord], task_members: Mapping[str, Members]) -> dict[str, float]:
    """As `TrialRecord.cost`, for members that run one after another. `task_members` has indices into `trials`."""
    used = [trials[index] for index in {index for members in task_members.values() for index in members}]
    if not all(trial.cost for trial in used):
        return {}
    times = (sum(trials[index].milliseconds[task] for index in set(each)) for task, each in task_members.items())
    return {"latency_ms": round(max(times), 3), "size_mb": round(sum(trial.cost["size_mb"] for trial in used), 3)}


def budget_of(rule: Rule, trials: Sequence[TrialRecord]) -> Fits | None:
    """None for a rule that has no budget."""
    return (lambda task_members: _is_within(ensemble_cost(trials, task_members), rule)) if _limits(rule) else None


def affordable(trials: Sequence[TrialRecord], rule: Rule) -> list[TrialRecord]:
    """The trials that are each within the budget. Raises `InputError` if that rules out all that have weights."""
    fitting, kept = [each for each in trials if _is_within(each.cost, rule)], [t for t in trials if t.has_weights]
    if not kept or any(trial.has_weights for trial in fitting):
        return fitting
    costs = [trial.cost for trial in kept if trial.cost]
    if not costs:
        raise InputError("This search's trials ran under an earlier release, which did not measure speed or size.")
    fastest, smallest = (min(cost[key] for cost in costs) for key in ("latency_ms", "size_mb"))
    remedy = "Search with a smaller `encoder`, `max_layers` or `max_length`, or use `python -m search.distill`."
    if fitting:
        remedy = f"Trial {fitting[0].number} is, but lost its weights to better ones: raise `search.keep` next time."
    raise InputError(
        f"No trial with weights is within the budget. The fastest takes {fastest:g} ms a row, and the smallest has "
        f"{smallest:g} MB. {remedy}"
    )


def _limits(rule: Rule) -> dict[str, float]:
    return {key: limit for key, limit in (("latency_ms", rule.max_latency), ("size_mb", rule.max_size)) if limit}


def _is_within(cost: Mapping[str, float], rule: Rule) -> bool:
    return all(key in cost and cost[key] <= limit for key, limit in _limits(rule).items())


@dataclass(frozen=True)
class Gain:
    """How the best trial compares with another trial, or with a baseline."""

    best: TrialRecord
    over: TrialRecord
    estimate: Estimate
    """The mean score of `best` minus that of `over`, corrected for the best having been chosen on dev."""


def search_gains(search: SearchResults) -> list[Gain]:
    """The gains over the first trial with a score, if it has rivals, and over the best baseline, if any."""
    trials, about = search.scored_trials(), search.description
    first = [min(trials, key=lambda trial: trial.number)] if len(trials) > 1 else []
    references = first + ranked(search.baselines)[:1]
    if not (trials and references):
        return []
    stored = search.dev_predictions | search.baseline_predictions
    by_task = [
        TaskPredictions.of(
            task, about.rows["dev"][task.name], [stored[each.number][task.name] for each in trials + references]
        )
        for task in about.tasks
    ]
    found = zip(references, corrected_gains(by_task, len(trials)), strict=True)
    return [Gain(trials[0], over, estimate) for over, estimate in found]
