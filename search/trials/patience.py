"""How long a search has gone without improving."""

from collections.abc import Collection

from search.trials.finalists import searched
from search.trials.objectives import Objectives
from search.trials.record import TrialRecord


def trials_since_gain(records: Collection[TrialRecord], objectives: Objectives) -> int:
    """How many trials have ended since the best did or, with several objectives, since one joined the front."""
    ended = [record for record in searched(records) if record.is_over and not record.is_void]
    ended.sort(key=lambda record: record.ended or 0)
    if not (scored := [record for record in ended if objectives.values(record)]):
        return 0
    leaders = objectives.front(scored) or [max(scored, key=lambda record: objectives.values(record) or [])]
    numbers = [record.number for record in reversed(ended)]
    return min(numbers.index(leader.number) for leader in leaders)
