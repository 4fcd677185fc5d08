"""Chooses an ensemble, or the best trial, from a search's stored predictions, and estimates what the choice gains."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from model.ensemble.candidates import TaskPredictions
from model.ensemble.choice import GREEDY_ROUNDS, Fits, Members, Reruns, Rule, Trains, best_first, choose
from model.ensemble.estimates import Bootstrap, Estimate, Progress, corrected, corrected_gains, silent
from model.errors import InputError
from model.objectives.metrics import with_means
from model.tasks.base import Task
from search.results.chosen import Ensemble, members_cost
from search.storage.tracking import SearchResults
from search.trials.candidates import Baseline, Candidate, CandidateId, Checkpoint, Source, ranked_baselines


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


def _budget(rule: Rule, candidates: Sequence[Candidate]) -> Fits | None:
    """Says whether a choice of members is within the rule's budget. None for a rule that has none."""
    if not (rule.max_latency or rule.max_size):
        return None
    return lambda task_members: _is_within(members_cost(candidates, task_members), rule)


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
