"""Decides which trial starts next: one that was interrupted, or a new one."""

from collections.abc import Callable

from search.engine.budget import Budget
from search.engine.ledger import Ledger
from search.space.inputs import Inputs
from search.trials.record import TrialRecord

EARLY_FAILURES = 5
_MOST_UNWRITTEN_RESULTS = 64


class Backlog:
    """The trials that have no worker: a queue of those that were interrupted, and those not drawn yet."""

    def __init__(self, inputs: Inputs, ledger: Ledger, budget: Budget | None, clock: Callable[[], float]) -> None:
        self._inputs = inputs
        self._ledger = ledger
        self._budget = budget
        self._clock = clock
        self.queue = [number for number, record in ledger.records.items() if not record.is_over]
        self._failures = 0
        self._assignments = 0

    @property
    def startable(self) -> int:
        """How many trials could start now, if they had workers."""
        return len(self.queue) + self._drawable

    @property
    def has_time(self) -> bool:
        """Whether `search.time` has room for another trial."""
        if self._budget is None:
            return True
        if self._assignments and (source := self._ledger.next_finalist):  # a rerun is never shortened
            return self._clock() + source.seconds <= self._budget.end
        return bool(self._encoders_with_time())

    @property
    def has_score(self) -> bool:
        return any(record.best for record in self._ledger.records.values())

    @property
    def is_failing(self) -> bool:
        """Whether `EARLY_FAILURES` trials have failed and none has a score, so that no new trial may start.

        Running trials go on. Failing is quicker than training, so they may yet get a score.
        """
        return self._failures >= EARLY_FAILURES and not self.has_score

    def take(self, should_avoid: Callable[[int], bool]) -> TrialRecord | None:
        """The trial for a free worker: a queued one, or else a new one. None if the worker should stay idle.

        A queued trial that it `should_avoid` is the last resort. A new trial is drawn only now, so that the sampler has
        every result so far.
        """
        writer = self._ledger.writer
        unsettled = writer.unsettled()  # their checkpoints may be on their way
        ready = [number for number in self.queue if number not in unsettled]
        suited = [number for number in ready if not should_avoid(number)]
        is_far_behind = sum(write.record.is_over for write in writer.unwritten()) >= _MOST_UNWRITTEN_RESULTS
        if suited or (ready and not self._drawable):
            record = self._ledger.records[(suited or ready)[0]]
            self.queue.remove(record.number)
        elif self._drawable and not is_far_behind:
            record = self._ledger.new_trial(self._encoders_with_time())
            if record.is_over:  # a queued trial whose values were refused
                return None
        else:
            return None
        self._assignments += 1
        return record

    def take_back(self, record: TrialRecord) -> None:
        """A trial has left its worker. Queue it, unless it has ended."""
        if record.status == "failed":
            self._failures += 1
        if record.is_over and record.number in self.queue:
            self.queue.remove(record.number)
        elif not record.is_over and record.number not in self.queue:
            self.queue.append(record.number)

    def seconds_for(self, record: TrialRecord, workers: int) -> float | None:
        """The time within which a trial that starts now must end, in a search that has a `time`."""
        if self._budget is None or record.finalist_of is not None:
            return None
        tried = {other.config["encoder"] for other in self._ledger.records.values() if other.number != record.number}
        encoders = self._inputs.encoders
        untried = {name: encoder.layer_parameters for name, encoder in encoders.items() if name not in tried}
        waiting = untried if self._inputs.plan.screens_encoders else {}
        failures = 0 if self.has_score else min(self._failures, EARLY_FAILURES)
        return self._budget.seconds_for(self._clock(), record.config["encoder"], waiting, workers, failures)

    def _encoders_with_time(self) -> list[str]:
        """Those that a new trial may have. Each run gets one trial, and a search goes on until it has a score."""
        records = self._ledger.records.values()
        encoders = list(self._inputs.encoders)
        if not (self._budget and self._assignments and any(record.best or not record.is_over for record in records)):
            return encoders
        dropped = self._ledger.dropped_encoders
        racing = [name for name in encoders if name not in dropped] or encoders
        return [name for name in racing if self._budget.can_teach(name, self._clock(), records)]

    @property
    def _drawable(self) -> int:
        """How many new trials could start now."""
        return self._ledger.drawable if self.has_time and not self.is_failing else 0
