"""Drops an encoder that is losing, where time is too short to give every encoder a full trial."""

import math
from collections.abc import Collection

from search.trials.record import Point, TrialRecord

_EARLIEST = 0.4  # of the schedule; a larger encoder starts slowly
_SAME_SHARE = 0.1
_SAME_STEPS = 1.5


def is_losing(record: TrialRecord, records: Collection[TrialRecord], dev_rows: int) -> bool:
    """Whether an encoder's first trial, which time has shortened, is clearly behind another encoder's at this point.

    A point is a share of the schedule, reached in about as many steps. Clearly is by over the widest 95% margin that
    an accuracy on `dev_rows` can have.
    """
    latest = record.history[-1]
    share = latest.step / record.steps
    own = [other for other in records if other.config["encoder"] == record.config["encoder"]]
    if len(own) > 1 or not record.was_shortened or share < _EARLIEST:
        return False
    rivals = [
        _score(point)
        for other in records
        if other.status == "finished"
        for point in other.history
        if point.step / other.steps <= share + _SAME_SHARE and point.step <= _SAME_STEPS * latest.step
    ]
    return max(rivals, default=-math.inf) > max(map(_score, record.history)) + dev_rows**-0.5


def was_dropped(encoder: str, records: Collection[TrialRecord]) -> bool:
    """Whether the encoder has had trials, and each was both short of time and stopped for its score."""
    own = [record for record in records if record.config["encoder"] == encoder]
    return bool(own) and all(
        record.status == "stopped early" and record.was_shortened and not (record.error or record.is_void)
        for record in own
    )


def _score(point: Point) -> float:
    return -math.inf if point.failure_reason else point.rung_scores["mean"]
