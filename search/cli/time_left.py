"""How long a search still needs, at the pace that it has kept so far."""

from collections.abc import Mapping, Sequence

from search.space.cost import Work
from search.trials.record import TrialRecord


class TimeLeft:
    """Estimates the time left from the work still to do and the rate at which work has been done."""

    def __init__(self, works: Sequence[Work], records: Mapping[int, TrialRecord], now: float) -> None:
        """The rate is measured from `now`. `works` comes from `trial_work`, and `records` must be kept up to date."""
        self._works, self._records = works, records
        self._since, self._done_then = now, sum(map(self._done, records.values()))

    def seconds(self, trials: int, now: float) -> float | None:
        """The seconds until `trials` trials have ended. None before any progress, and when nothing is left."""
        done, work = sum(map(self._done, self._records.values())), sum(sum(self._work(n)) for n in range(trials))
        under_way = [record for record in self._records.values() if not record.is_over]
        if done <= self._done_then or not (under_way or len(self._records) < trials):
            return None
        all_workers = (work - done) * (now - self._since) / (done - self._done_then)
        # Idle workers can't help with the last trials.
        return max([all_workers, *map(self._alone, under_way)])

    def _work(self, number: int) -> Work:
        record = self._records.get(number)
        source = number if record is None or record.finalist_of is None else record.finalist_of
        return self._works[source % len(self._works)]

    def _done(self, record: TrialRecord) -> float:
        """The part of the trial's work that is no longer to do.

        For one that has ended, even early, that is all of it.
        """
        work = self._work(record.number)
        if record.is_over:
            return sum(work)
        steps = max(record.steps, 1)
        evaluations = min(record.config["evaluations"], steps)
        return work.training * record.step / steps + work.scoring * len(record.history) / evaluations

    def _alone(self, record: TrialRecord) -> float:
        """The seconds that this trial still needs on its one worker, at its own pace so far."""
        done = self._done(record)
        return record.seconds * (sum(self._work(record.number)) / done - 1) if done else 0.0
