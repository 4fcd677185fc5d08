"""Drops an encoder that is losing, where time is too short to give every encoder a full trial."""

import math
from collections.abc import Collection

from search.trials.record import Point, TrialRecord

_EARLIEST = 0.4  # of the schedule; a larger encoder starts slowly
_SAME_SHARE = 0.1
_SAME_STEPS = 1.5


def is_losing(record: TrialRecord, records: Collection[TrialRecord], rows: int) -> bool:
    """Whether an encoder's first trial, which time has shortened, is clearly behind another encoder's at this point.

    A point is a share of the schedule, reached in about as many steps. Clearly is by over the widest 95% margin that
    an accuracy can have, on the `rows` that a whole evaluation compares.
    """
    latest = record.history[-1]
    share = latest.step / record.steps
    if not record.was_shortened or share < _EARLIEST:
        return False
    if any(other.config["encoder"] == record.config["encoder"] and other.number != record.number for other in records):
        return False
    rivals = [
        _score(point)
        for other in records
        if other.status == "finished"
        for point in other.history
        if point.step / other.steps <= share + _SAME_SHARE and point.step <= _SAME_STEPS * latest.step
    ]
    scored = rows * share if record.runs > 1 else rows  # the folds so far
    return max(rivals, default=-math.inf) > max(map(_score, record.history)) + scored**-0.5


def _score(point: Point) -> float:
    return -math.inf if point.failure_reason else point.rung_scores["mean"]
