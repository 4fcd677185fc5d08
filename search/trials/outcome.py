"""How one run of a search ended."""

from dataclasses import dataclass

from search.space.inputs import Inputs
from search.trials.record import TrialRecord


@dataclass(frozen=True, repr=False)
class Outcome:
    inputs: Inputs
    records: list[TrialRecord]
    """Every stored trial. One that MLflow has lost has no `best`."""
    is_complete: bool
    """False if the search was paused, with trials still to run."""
    timed_out: bool
    """Whether the time limit is what paused it."""
    unsent: str | None
    """Why MLflow lacks some of the records, if it does. They are safe in the search's folder."""
