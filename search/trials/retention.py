"""Which trials keep their weights."""

import math
from collections.abc import Collection

from search.trials.finalists import searched
from search.trials.record import TrialRecord, ranked


def _winners(records: Collection[TrialRecord], keep: int) -> list[TrialRecord]:
    """The best `keep` proposed trials that have ended with weights, best first."""
    # An unfinished trial may yet fail, so it displaces no other.
    return ranked(record for record in searched(records) if record.is_over and record.has_weights)[:keep]


def kept_numbers(records: Collection[TrialRecord], keep: int) -> set[int]:
    """The numbers of the trials whose weights are kept: the best `keep`, unfinished trials and finalists' reruns."""
    exempt = [each for each in records if each.has_weights and (not each.is_over or each.finalist_of is not None)]
    return {record.number for record in _winners(records, keep) + exempt}


def score_to_keep(records: Collection[TrialRecord], keep: int) -> float:
    """The score that a proposed trial must beat for its weights to be worth saving. It is -inf while there is room."""
    winners = _winners(records, keep)
    return winners[-1].objective if len(winners) == keep else -math.inf
