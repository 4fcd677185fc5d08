"""Shares a search's `time` out among its trials."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from search.trials.record import TrialRecord, ranked

_SHARE_FOR_TRAINING = 0.93
"""The rest is left for storing the last weights, stopping Ray and scoring the result."""
_LEAST_SHARE_OF_TIME = 0.1
_LEAST_SHARE_OF_TRIAL = 0.5
_FEWEST_SECONDS = 5.0
_TRIALS_PER_WORKER = 2
SHARE_FOR_BASELINES = 0.3
"""Trials wait for the baselines for at most this share of the time, start-up included."""


@dataclass(frozen=True)
class Budget:
    """The `seconds` that a run of the search may take, from `started` on the clock of `time.monotonic`."""

    started: float
    seconds: float

    @property
    def end(self) -> float:
        """When training should end."""
        return self.started + _SHARE_FOR_TRAINING * self.seconds

    def has_used(self, share: float, now: float) -> bool:
        return now >= self.started + share * self.seconds

    def trials_at_once(self, cores: float, core_seconds_per_trial: float) -> int:
        """How many trials may share these cores, if each is to reach its full length and leave time for another."""
        return max(int(cores * self.seconds / core_seconds_per_trial / _TRIALS_PER_WORKER), 1)

    def can_teach(self, encoder: str, now: float, records: Collection[TrialRecord]) -> bool:
        """Whether a new trial of the encoder has time to learn: half of what its best finished trial took."""
        finished = ranked(record for record in records if record.status == "finished")
        best = next((record for record in finished if record.config["encoder"] == encoder), None)
        return self.end - now >= (_LEAST_SHARE_OF_TRIAL * best.seconds if best else _LEAST_SHARE_OF_TIME * self.seconds)

    def seconds_for(
        self, now: float, encoder: str, untried: Mapping[str, int], workers: int, failures: int = 0
    ) -> float:
        """The time that a trial may take: all that is left, unless other encoders still wait for their first trial.

        `untried` has the size of each encoder that had no trial before this one. They share the time by size, so that
        each sees about as many examples. `failures` counts this run's while the search has no score: a trial may have
        failed for being cut so short, so each doubles the least time.
        """
        left = max(self.end - now, _LEAST_SHARE_OF_TIME * self.seconds / 2, _FEWEST_SECONDS * 2**failures)
        if encoder not in untried or len(untried) <= workers:
            return left
        return left * min(workers * untried[encoder] / sum(untried.values()), 1)
