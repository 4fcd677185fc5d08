"""Which checkpoints keep their weights: the best `keep` over all tasks, and the best `keep` for each task."""

import math
from collections import defaultdict
from collections.abc import Collection

from search.trials.finalists import searched
from search.trials.record import Point, TrialRecord, ranked

OVERALL = "mean"


def winners(records: Collection[TrialRecord], keep: int) -> dict[str, list[TrialRecord]]:
    """The best checkpoints with weights, best first, under `OVERALL` and each task's name. No trial is twice in one."""
    # An unfinished trial may yet fail, so it displaces no other.
    ended = [record for record in searched(records) if record.is_over]
    by_task = defaultdict(list)
    for record in ended:
        saved = [each for each in record.checkpoints if each.has_weights]
        for task in record.merits if saved else ():
            by_task[task].append(max(saved, key=lambda each: each.merit(task)))
    return {OVERALL: ranked(record for record in ended if record.has_weights)[:keep]} | {
        task: sorted(found, key=lambda each: (-each.merit(task), each.number))[:keep] for task, found in by_task.items()
    }


def last_winners(records: Collection[TrialRecord], keep: int) -> dict[str, TrialRecord]:
    """The checkpoint to beat, for each list of `winners` that is full."""
    return {name: found[-1] for name, found in winners(records, keep).items() if len(found) == keep}


def kept_checkpoints(records: Collection[TrialRecord], keep: int) -> set[int | str]:
    """The `checkpoint_id` of each whose weights are kept: the winners, unfinished trials' and finalists' reruns."""
    exempt = [record for record in records if not record.is_over or record.finalist_of is not None]
    kept = [each for record in exempt for each in record.checkpoints if each.has_weights]
    return {each.checkpoint_id for found in (kept, *winners(records, keep).values()) for each in found}


def with_evaluation(
    record: TrialRecord, point: Point, is_replay: bool, records: Collection[TrialRecord], keep: int
) -> TrialRecord:
    """The record with its `best`, `has_weights` and `task_bests` after a sound evaluation on every dev row.

    Weights are worth saving if they beat the last of some list of `winners`, or if that list has room. A step that is
    replayed after a crash may become the best, but not a task's best, so that a step names one set of weights.
    """
    full = last_winners(records, keep)
    is_best = point.scores["mean"] > record.objective
    best = point if is_best else record.best
    assert best
    saved = [each.best for each in record.checkpoints if each.has_weights and each.best] + [point] * (not is_replay)
    others = [each for each in saved if each.step != best.step]
    leaders = (max([best, *others], key=lambda each: each.merit(task)) for task in point.merits)
    worthy = [
        leader
        for task, leader in zip(point.merits, leaders, strict=True)
        if leader.merit(task) > (full[task].merit(task) if task in full else -math.inf)
    ]
    if is_best:
        is_in_top = OVERALL not in full or point.scores["mean"] > full[OVERALL].objective
        record = record.changed(best=point, has_weights=is_in_top or point in worthy or record.finalist_of is not None)
    return record.changed(task_bests=[each for each in others if each in worthy])
