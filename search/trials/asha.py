"""Early stopping by asynchronous successive halving, or ASHA (Li et al., 2020).

Rungs are fractions of each trial's own steps, so trials of different lengths can be compared. Decisions depend only on
the trials' records, so a resumed search keeps its whole history.
"""

import math
from collections.abc import Iterable

from search.trials.record import TrialRecord

FEWEST_RIVALS = 3
"""No trial is stopped until this many others have reached its rung, so that enough finish to form an ensemble."""
_GAIN_MARGIN = 2
"""The trials that finished were mostly quick starters, so their gains understate a slow starter's."""


def rungs(grace: float, reduction: float) -> list[float]:
    """The fractions of training at which trials are compared: `grace`, then each `reduction` times the last, below 1.

    >>> rungs(0.25, 2)
    [0.25, 0.5]
    """
    return [grace * reduction**rung for rung in range(math.ceil(round(-math.log(grace, reduction), 9)))]


def should_stop(
    trial: TrialRecord, records: Iterable[TrialRecord], grace: float, reduction: float, is_patient: bool = False
) -> bool:
    """Whether `trial`'s latest evaluation reached a new rung, and is outside the top 1/`reduction` of trials there.

    If `is_patient`, the trial also goes on while it could still win by gaining twice as much as any finished trial did.
    """
    before, now = ([0.0] + [point.step / trial.steps for point in trial.history])[-2:]
    reached = [rung for rung in rungs(grace, reduction) if before < rung <= now]
    if not reached or now == 1:
        return False
    others = [record for record in records if record.number != trial.number and record.status != "failed"]
    rivals = [score for record in others if (score := _score_at(record, reached[-1])) is not None]
    own = _score_at(trial, reached[-1])
    assert own is not None
    better = sum(score > own for score in rivals)
    is_weak = len(rivals) >= FEWEST_RIVALS and better >= math.ceil((len(rivals) + 1) / reduction)
    return is_weak and not (is_patient and _could_win(own, reached[-1], others))


def _could_win(score: float, rung: float, others: list[TrialRecord]) -> bool:
    """Whether the largest gain after this rung, times the margin, would lift `score` to the best."""
    pairs = ((_score_at(record, rung), _score_at(record, 1)) for record in others)
    curves = [(then, end) for then, end in pairs if then is not None and end is not None and math.isfinite(then)]
    return not curves or score + _GAIN_MARGIN * max(end - then for then, end in curves) >= max(end for _, end in curves)


def _score_at(record: TrialRecord, rung: float) -> float | None:
    """The trial's best score up to its first evaluation at or after the rung. None if it has not got that far."""
    best = -math.inf
    for point in record.history:
        if not point.failure_reason:
            best = max(best, point.rung_scores["mean"])
        if point.step / record.steps >= rung:
            return best
    return None
