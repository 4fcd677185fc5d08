"""Decides, as Tune asks, what runs next and when the search ends."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray

from search.display.progress import Progress
from search.engine.folder import SearchFolder
from search.engine.ledger import Ledger
from search.engine.mailbox import Orders
from search.engine.messages import Assignment, Report
from search.engine.publisher import Publisher
from search.engine.resources import Share
from search.engine.retention import score_to_keep
from search.inputs import Inputs
from search.records import TrialRecord

EARLY_FAILURES = 5
_PAUSE_GRACE_SECONDS = 30.0


class Coordinator:
    def __init__(
        self,
        inputs: Inputs,
        folder: SearchFolder,
        ledger: Ledger,
        publisher: Publisher,
        progress: Progress,
        mailbox: Any,
        share: Share,
        deadline: float | None,
    ) -> None:
        self._inputs, self._folder, self._ledger = inputs, folder, ledger
        self._publisher, self._progress, self._mailbox = publisher, progress, mailbox
        self._share, self._deadline = share, deadline
        self._queue = [number for number, record in ledger.records.items() if not record.is_over]
        self._placed: dict[str, int] = {}
        """The trial behind each of Tune's ids."""
        self._running: set[int] = set()
        self._failures = 0
        self._paused_at: float | None = None
        self.interrupted = False
        self.timed_out = False
        self.fault: Exception | None = None
        self._post_orders()

    @property
    def gave_up(self) -> bool:
        return self._is_failing and not self._placed and not self._queue

    @property
    def _is_failing(self) -> bool:
        """No new trial starts. Those under way may yet get a score, since failing is quicker than training."""
        return self._failures >= EARLY_FAILURES and not any(record.best for record in self._ledger.records.values())

    @property
    def is_finished(self) -> bool:
        return not self._placed and (self._paused_at is not None or not self._has_work())

    def assign(self, tune_id: str) -> Assignment | None:
        if self._paused_at is not None or not self._has_work() or len(self._placed) >= self._share.most_at_once:
            return None
        if self._is_failing and not self._queue:
            return None
        with self._guarded():
            record = self._ledger.records[self._queue.pop(0)] if self._queue else self._ledger.new_trial()
            if record is None:
                return None
            checkpoint = self._folder.checkpoint(record.number)
            if has_checkpoint := checkpoint.exists():
                ray.get(self._mailbox.post_checkpoint.remote(record.number, [ray.put(checkpoint.read_bytes())]))
            self._placed[tune_id] = record.number
            return Assignment(
                number=record.number,
                config=record.config,
                best_so_far=record.objective,
                always_keeps_weights=record.finalist_of is not None,
                has_checkpoint=has_checkpoint,
                micro_batches=record.micro_batches,
                threads=min(record.values.get("threads", self._share.cpus), self._share.cpus),
                checkpoint_seconds=self._inputs.space.search.checkpoint_seconds,
            )
        return None

    def on_start(self, tune_id: str) -> None:
        self._running.add(self._placed[tune_id])

    def on_report(self, tune_id: str, report: Report) -> bool:
        """Whether the trial goes on."""
        goes_on = False
        with self._guarded():
            record = self._ledger.take_report(self._placed[tune_id], report)
            goes_on = not (record.is_over or report.paused)
            if self._share.gpus and report.values.get("device") == "cpu":
                self._progress.note(
                    f"Warning: trial {record.number} holds a GPU that its PyTorch can't use, so it runs on a CPU."
                )
            self._progress.on_report(record, report)
            self._after_change(record)
        report.release()
        if not goes_on:
            self._running.discard(self._placed.pop(tune_id))
        return goes_on

    def on_death(self, tune_id: str, out_of_memory: bool) -> None:
        number = self._placed.pop(tune_id, None)
        if number is None:
            return
        self._running.discard(number)
        if self.interrupted:  # the same signal may have reached the workers
            return
        with self._guarded():
            record = self._ledger.take_death(number, out_of_memory)
            if not record.is_over:
                self._queue.append(number)
            self._progress.on_death(record, out_of_memory)
            self._after_change(record)

    def should_stop(self) -> bool:
        """Tune calls this ten times a second."""
        now = time.monotonic()
        if self._paused_at is None and not self.is_finished:
            self.timed_out = self._deadline is not None and now >= self._deadline
            if self.timed_out or self.interrupted:
                self._paused_at = now
                self._progress.note("Pausing: running trials are saving checkpoints.")
                self._post_orders()
        self._progress.refresh(self._running, waiting=len(self._placed) - len(self._running))
        paused = self._paused_at is not None and (not self._running or now - self._paused_at > _PAUSE_GRACE_SECONDS)
        return paused or self.gave_up or self.fault is not None

    def _has_work(self) -> bool:
        return bool(self._queue) or self._ledger.lacks_trials

    def _after_change(self, record: TrialRecord) -> None:
        self._publisher.wake()
        if record.is_over:
            self._failures += record.status == "failed"
            self._post_orders()

    def _post_orders(self) -> None:
        bar = score_to_keep(self._ledger.records.values(), self._inputs.space.search.keep)
        self._mailbox.post_orders.remote(Orders(self._paused_at is not None, bar))

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Tune would blame the trial for an error of the driver's, such as a full disk."""
        try:
            yield
        except Exception as error:
            self.fault = self.fault or error
