"""How long a search still needs, at the pace that it has kept so far."""

from collections.abc import Mapping, Sequence

from search.space.cost import Work
from search.trials.record import TrialRecord

_WARM_UP_SHARE = 0.02
_MOST_WARM_UP_STEPS = 100
_PRIOR_SHARE = 0.1
"""Once this share of a trial is timed, its own pace counts as much as that of the others."""


class TimeLeft:
    """Estimates the time left from the work still to do, and the time that workers have spent on the work so far.

    It reads no clock, so a long evaluation or a wait for a node leaves the estimate as it was.
    """

    def __init__(self, works: Sequence[Work], records: Mapping[int, TrialRecord]) -> None:
        """`works` comes from `trial_work`, and `records` must be kept up to date."""
        self._works = works
        self._records = records
        self._resumed = dict(records)
        """Their earlier steps may have run on other hardware."""
        self._warmed_up: dict[int, TrialRecord] = {}

    def take_report(self, record: TrialRecord) -> None:
        """Start timing a running trial once it has warmed up. Loading and compiling say nothing of its later steps."""
        resumed_at = self._resumed[record.number].step if record.number in self._resumed else 0
        if record.step - resumed_at >= min(_WARM_UP_SHARE * record.steps, _MOST_WARM_UP_STEPS):
            self._warmed_up.setdefault(record.number, record)

    def seconds(self, trials: int, workers: int) -> float | None:
        """The seconds until `trials` trials have ended. None before any work is timed, and when nothing is left."""
        timed = [self._timed(record) for record in self._records.values()]
        timed_work = sum(work for _, work in timed)
        under_way = [record for record in self._records.values() if not record.is_over]
        if not timed_work or not (under_way or len(self._records) < trials):
            return None
        pace = sum(seconds for seconds, _ in timed) / timed_work
        running = [self._alone(record, pace) for record in under_way]
        undrawn = sum(sum(self._work(number)) for number in range(trials) if number not in self._records)
        # Idle workers can't help with the last trials.
        return max([(sum(running) + undrawn * pace) / workers, *running])

    def _timed(self, record: TrialRecord) -> tuple[float, float]:
        """The seconds and the work that show this trial's pace. Those of an ended trial include its warm-up."""
        if record.status == "failed" or not (record.is_over or record.number in self._warmed_up):
            return 0.0, 0.0
        start = (self._resumed if record.is_over else self._warmed_up).get(record.number)
        if start is None:
            return record.seconds, self._done(record)
        seconds = record.seconds - start.seconds
        work = self._done(record) - self._done(start)
        return (seconds, work) if seconds > 0 and work > 0 else (0.0, 0.0)  # a lost worker sets a trial back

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

    def _alone(self, record: TrialRecord, pace: float) -> float:
        """The seconds that this trial still needs. Its own pace gradually takes over from `pace`, that of all."""
        whole = sum(self._work(record.number))
        seconds, work = self._timed(record)
        prior = _PRIOR_SHARE * whole
        return (whole - self._done(record)) * (seconds + prior * pace) / (work + prior)
