"""How one run of a search ended."""

from collections.abc import Sequence
from dataclasses import dataclass

from search.space.inputs import Inputs
from search.trials.record import TrialRecord


@dataclass(frozen=True, repr=False)
class Outcome:
    """The state in which one call of the engine left a search, whether complete or paused."""

    inputs: Inputs
    records: list[TrialRecord]
    """Every stored trial. `best` is None for one whose MLflow run was deleted or is damaged."""
    is_complete: bool
    """False if the search was paused, with trials still to run."""
    timed_out: bool
    """Whether the time limit is what paused it."""
    unsent: str | None
    """The error that kept some records from reaching MLflow, if any. They are safe in the search's folder."""
    baselines: Sequence[TrialRecord] = ()
    """TF-IDF and the frozen probe, best first."""
    time_is_up: bool = False
    """Whether it is complete because `search.time` ran out, and not because it has all its trials."""
