"""Which trials keep their weights."""

import math
from collections.abc import Collection

from search.records import TrialRecord, ranked


def _winners(records: Collection[TrialRecord], keep: int) -> list[TrialRecord]:
    # An unfinished trial may yet fail, so it displaces no other.
    return ranked(record for record in records if record.is_over and record.has_weights)[:keep]


def kept_numbers(records: Collection[TrialRecord], keep: int) -> set[int]:
    unfinished = [record for record in records if record.has_weights and not record.is_over]
    return {record.number for record in _winners(records, keep) + unfinished}


def score_to_keep(records: Collection[TrialRecord], keep: int) -> float:
    """Weights that score no more than this can never be kept."""
    winners = _winners(records, keep)
    return winners[-1].objective if len(winners) == keep else -math.inf
