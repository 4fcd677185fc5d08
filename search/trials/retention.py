"""Which checkpoints keep their weights: the best `keep` overall and for each task, and the Pareto front."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection

from search.trials.candidates import CandidateId, Checkpoint, checkpoints_of
from search.trials.finalists import searched
from search.trials.objectives import SCORE_ALONE, Objectives
from search.trials.record import Point, TrialRecord, ranked

OVERALL = "mean"


def winners(records: Collection[TrialRecord], keep: int) -> dict[str, list[Checkpoint]]:
    """The best checkpoints with weights, best first, under `OVERALL` and each task's name. No trial is twice in one."""
    # An unfinished trial may yet fail, so it displaces no other.
    ended = [record for record in searched(records) if record.is_over]
    by_task = defaultdict(list)
    for record in sorted(ended, key=lambda record: record.number):  # the earlier trial wins a tie
        if record.best and (saved := _saved(record)):
            for task in record.best.normalised_scores:
                by_task[task].append(max(saved, key=_score_on(task)))
    best = ranked(record for record in ended if record.has_weights)[:keep]
    found = {OVERALL: [checkpoints_of(record)[0] for record in best]}
    for task, checkpoints in by_task.items():
        found[task] = sorted(checkpoints, key=_score_on(task), reverse=True)[:keep]
    return found


def last_winners(records: Collection[TrialRecord], keep: int) -> dict[str, Checkpoint]:
    """The checkpoint to beat, for each list of `winners` that is full."""
    return {name: found[-1] for name, found in winners(records, keep).items() if len(found) == keep}


def kept_checkpoints(
    records: Collection[TrialRecord], keep: int, objectives: Objectives = SCORE_ALONE
) -> set[CandidateId]:
    """The ids of the checkpoints that keep their weights: winners, the front, unfinished trials' and reruns'."""
    kept = {checkpoint.id for found in winners(records, keep).values() for checkpoint in found}
    kept.update(record.number for record in objectives.front(_with_weights(records)))
    for record in records:
        if not record.is_over or record.finalist_of is not None:
            kept.update(checkpoint.id for checkpoint in _saved(record))
    return kept


def may_join_front(record: TrialRecord, point: Point, records: Collection[TrialRecord], objectives: Objectives) -> bool:
    """Whether an evaluation on a sample of dev looks like the trial's best so far, and like one of the front."""
    if record.best and point.rung_scores["mean"] <= record.best.rung_scores["mean"]:
        return False
    return objectives.joins_front(point.rung_scores, record.cost, _with_weights(records), early=True)


def with_evaluation(
    record: TrialRecord,
    point: Point,
    is_replay: bool,
    records: Collection[TrialRecord],
    keep: int,
    objectives: Objectives,
) -> TrialRecord:
    """The record with its `best`, `has_weights` and `task_bests` after a sound evaluation on every dev row.

    Weights are worth saving if they beat the last of some list of `winners`, or if that list has room, or if they
    would join the front. A step that is replayed after a crash may become the best, but not a task's best, so that a
    step names one set of weights.
    """
    to_beat = last_winners(records, keep)
    is_best = point.scores["mean"] > record.objective
    best = point if is_best else record.best
    assert best
    saved = [checkpoint.point for checkpoint in _saved(record)]
    if not is_replay:
        saved.append(point)
    others = [other for other in saved if other.step != best.step]
    task_winners = []
    for task in point.normalised_scores:
        leader = max([best, *others], key=_score_on(task))
        threshold = to_beat[task].normalised_score(task) if task in to_beat else -math.inf
        if leader.normalised_score(task) > threshold:
            task_winners.append(leader)
    if is_best:
        is_winner = OVERALL not in to_beat or point.scores["mean"] > to_beat[OVERALL].objective
        joins_front = objectives.joins_front(point.scores, record.cost, _with_weights(records))
        has_weights = is_winner or joins_front or point in task_winners or record.finalist_of is not None
        record = record.changed(best=point, has_weights=has_weights)
    return record.changed(task_bests=[other for other in others if other in task_winners])


def _with_weights(records: Collection[TrialRecord]) -> list[TrialRecord]:
    return [record for record in records if record.has_weights]


def _saved(record: TrialRecord) -> list[Checkpoint]:
    return [checkpoint for checkpoint in checkpoints_of(record) if checkpoint.has_weights]


def _score_on(task: str) -> Callable[[Point | Checkpoint], float]:
    return lambda scored: scored.normalised_score(task)
