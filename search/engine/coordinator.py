"""Decides, as Tune reports, what each worker does next and when the search ends. Nothing here waits for the disk."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from search.engine.backlog import Backlog
from search.engine.budget import Budget
from search.engine.fold_sharing import FoldSharing
from search.engine.launch import Listener
from search.engine.ledger import Ledger
from search.engine.messages import Assignment, Gpu, Idle, Report
from search.engine.pause import Deadline, Pause
from search.engine.pool import RemoteWorker, WorkerPool
from search.engine.resources import TrialResources
from search.engine.watchdog import beat_seconds
from search.space.inputs import Inputs
from search.storage.folder import SearchFolder
from search.storage.publisher import Publisher
from search.trials.record import TrialRecord
from search.utils.errors import SearchError
from search.utils.formatting import format_duration

WAITING_CHECKPOINT_BYTES = 4e9
"""Trials put their next checkpoint off while this many bytes of checkpoints are waiting to be written."""
_LONGEST_PAUSE_SECONDS = 600.0
_REQUEST_SECONDS = 1.0

logger = logging.getLogger(__name__)


class Coordinator:
    """Schedules trials onto long-lived workers, in response to Ray Tune's events.

    `search.engine.tuner` calls its methods from Tune's loop on the driver. Each worker is one trial to Tune, known by
    its `tune_id`, and runs many of our trials in turn. The coordinator takes trials from the `Backlog`, passes
    reports to the `Ledger`, times checkpoints, acts on faults and carries out pauses.

    Attributes:
        timed_out: Whether the deadline paused the search.
        fault: The first error on the driver's side. It stops Tune, and the caller raises it afterwards.
    """

    def __init__(
        self,
        inputs: Inputs,
        folder: SearchFolder,
        ledger: Ledger,
        publisher: Publisher,
        listener: Listener,
        per_trial: TrialResources,
        deadline: Deadline | None,
        pause: Pause,
        clock: Callable[[], float] = time.monotonic,
        budget: Budget | None = None,
    ) -> None:
        """`clock` gives the time in seconds, for the deadline and for every wait."""
        self._clock = clock
        self._inputs = inputs
        self._folder = folder
        self._ledger = ledger
        self._publisher = publisher
        self._listener = listener
        self._per_trial = per_trial
        self._deadline = deadline
        self._pause = pause
        self.pool = WorkerPool(per_trial, clock)
        self.hang_seconds = inputs.space.search.hang_seconds
        self._backlog = Backlog(inputs, ledger, budget, clock)
        self._folds = FoldSharing(self.pool)
        self._reader = ThreadPoolExecutor(1)
        self._reads: list[Future[None]] = []
        self._requests_due = 0.0
        self._path_problems: set[str] = set()
        self._plain_gpus: set[Gpu | None] = set()
        """Those that lost a worker before a trial's first report. The fast path's start-up may have been the cause."""
        self._paused_at: float | None = None
        """By the watchdog's `awake_seconds`."""
        self.timed_out = False
        self.fault: Exception | None = None

    @property
    def is_done(self) -> bool:
        """Whether Tune should end: all is done or paused and has been written, or there is a `fault`."""
        if self.fault:
            return True
        if self.pool.busy or self._ledger.writer.unsettled():
            return False
        return self._paused_at is not None or not self._backlog.startable

    @property
    def gave_up(self) -> bool:
        """Whether the search has ended because its first trials failed and none got a score."""
        return self._backlog.is_failing and not self.pool.busy and not self._backlog.queue

    @property
    def has_time(self) -> bool:
        """Whether `search.time` has room for another trial."""
        return self._backlog.has_time

    @property
    def needs_heartbeats(self) -> bool:
        """Whether a trial is so slow to report that only heartbeats can show it to be healthy."""
        quiet = self.pool.watchdog.silent_for(beat_seconds(self.hang_seconds))
        return any(self.pool.workers.get(tune_id) in self.pool.working for tune_id in quiet)

    def ask_for_worker(self, tune_id: str) -> bool:
        """Whether Tune should start one more worker. If so, the pool expects it under `tune_id`."""
        if self.pool.size >= self._workers_wanted:
            return False
        self.pool.expect(tune_id)
        return True

    def cancel_surplus(self) -> list[str]:
        """Cancel the pending workers that are no longer needed, so that no node is added for them.

        Returns their ids.
        """
        return self.pool.cancel_beyond(self._workers_wanted)

    def on_idle(self, tune_id: str, news: Idle) -> bool:
        """Give an idle or new worker a trial, if there is one. Returns False if Tune should stop the worker."""
        with self._guarded():
            if tune_id in self.pool.expected:
                self._welcome(tune_id, news)
            if (worker := self.pool.hear_from(tune_id)) is None:
                return False
            if worker.is_idle:
                self._give_work(worker)
            if self.pool.is_spare(worker):
                self.pool.remove(tune_id)
        return tune_id in self.pool.workers

    def on_report(self, tune_id: str, report: Report) -> bool:
        """Record a worker's progress or error, and act on it. Returns False if Tune should stop the worker."""
        with self._guarded():
            if (worker := self.pool.hear_from(tune_id)) is None:
                return False
            if worker.trial is not None:
                self._ledger.writer.log(worker.trial, report)
            if worker.trial is not None and report.is_device_error:
                self._take_device_error(worker, worker.trial, report)
            elif worker.trial is not None:
                self._take_progress(worker, worker.trial, report)
            elif worker.shared_fold and not self._folds.take_report(worker, worker.shared_fold, report):
                worker.release(self._clock())
            if report.is_device_error:  # CUDA can't be started again in the same process
                self.pool.remove(tune_id)
        return tune_id in self.pool.workers

    def on_death(self, tune_id: str, out_of_memory: bool) -> None:
        """Handle a worker's death: its trial, if it had one, is queued again or failed."""
        worker = self.pool.take_death(tune_id)
        if worker is None or worker.trial is None:
            return
        if self._pause.is_requested:  # no fault of the trial: the signal may have reached its node
            self._backlog.take_back(self._ledger.records[worker.trial])
            self._listener.on_unsaved([worker.trial])
            return
        with self._guarded():
            self._requeue(self._ledger.take_death(worker.trial, out_of_memory), out_of_memory)
            if worker.gpu and not out_of_memory:
                self._count_against_gpu(worker, worker.trial, "the death of its worker")

    def take_hung(self) -> list[str]:
        """Give up on the workers that have shown no progress for `hang_seconds`. Returns their ids, to be killed."""
        hung = self.pool.watchdog.silent_for(self.hang_seconds)
        for tune_id in hung:
            worker = self.pool.take_hang(tune_id)
            who = "A worker" if worker is None or worker.trial is None else f"The worker of trial {worker.trial}"
            logger.warning(f"{who} has made no progress for {format_duration(self.hang_seconds)}, and is ended.")
            if worker is None or worker.trial is None:
                continue
            with self._guarded():
                self._requeue(self._ledger.take_hang(worker.trial), out_of_memory=False)
                if worker.gpu:
                    self._count_against_gpu(worker, worker.trial, "a hang")
        return hung

    def tick(self) -> None:
        """Do the periodic work: collect finished writes and users' requests, start a due pause, refresh the listener.

        Tune calls this ten times a second.
        """
        self.pool.watchdog.tick()
        writer = self._ledger.writer
        with self._guarded():
            self._take_outcomes()
            if not self._reads and self._clock() >= self._requests_due:
                self._requests_due = self._clock() + _REQUEST_SECONDS
                self._reads.append(self._reader.submit(self._ledger.read_requests))
            if self._paused_at is None:
                self._pause_if_due()
            elif self.pool.watchdog.awake_seconds - self._paused_at > _LONGEST_PAUSE_SECONDS:
                self._abandon_running_trials()
            running = [worker.trial for worker in self.pool.busy if worker.trial is not None]
            self._listener.refresh(running, len(self.pool.expected), len(writer.unwritten()))
            if self.pool.dead_end and not (running or writer.unsettled() or self.is_done):
                raise SearchError(f"{self.pool.dead_end} Finished trials are safe, and the same command resumes.")

    def close(self) -> None:
        """Wait for pending writes. Call this before Ray shuts down, since their snapshots are in its object store."""
        writer = self._ledger.writer
        self._reader.shutdown(cancel_futures=True)
        unsaved = {write.record.number for write in writer.unwritten()} | {worker.trial for worker in self.pool.busy}
        if unsaved and self._pause.is_impatient:
            self._listener.on_unsaved(sorted(number for number in unsaved if number is not None))
        writer.wait(give_up=self._pause.is_impatient)

    @property
    def _workers_wanted(self) -> int:
        if self._paused_at is not None or self.pool.dead_end:
            return 0
        for_trials = min(self._per_trial.most_at_once, len(self.pool.busy) + self._backlog.startable)
        for_folds = len(self.pool.working) - len(self.pool.busy) + len(self._folds.offered)
        return max(for_trials, min(for_trials + for_folds, self._per_trial.most_with_folds))

    def _pause_if_due(self) -> None:
        if not (self.pool.busy or self._backlog.startable):
            return
        deadline = self._deadline
        self.timed_out = deadline is not None and deadline.has_passed(self._clock(), self._backlog.has_score)
        if self.timed_out or self._pause.is_requested:
            self._paused_at = self.pool.watchdog.awake_seconds
            logger.info("Pausing: running trials are saving checkpoints.")

    def _abandon_running_trials(self) -> None:
        for worker in self.pool.busy:
            logger.warning(f"trial {worker.trial} does not answer, and will go on from its last checkpoint.")
            worker.release(self._clock())

    def _welcome(self, tune_id: str, news: Idle) -> None:
        """Add a worker to the pool on its first message."""
        was_good = news.gpu not in self.pool.gpus.given_up
        now = self._clock()
        self.pool.add(tune_id, RemoteWorker(news.actor, news.gpu, started=now, idle_since=now), news.gpu_problem)
        if news.gpu_problem and was_good:
            logger.warning(f"{news.gpu} gets no trials: {news.gpu_problem}")
        elif self._per_trial.may_grow and not news.gpu_problem:
            self._listener.on_new_worker(len(self.pool.usable), self.pool.to_come)

    def _give_work(self, worker: RemoteWorker) -> None:
        """Give the worker a trial or, if none can start, a fold of a running one."""
        if self._paused_at is not None or not self.pool.is_usable(worker):
            return
        is_full = len(self.pool.busy) >= self._per_trial.most_at_once
        if not is_full and (record := self._backlog.take(partial(self.pool.gpus.should_avoid, worker.gpu))):
            self._start_trial(worker, record)
        elif shared := self._folds.take(worker):
            worker.start_fold(self._assignment(self._ledger.records[shared.trial], worker), shared.fold)

    def _start_trial(self, worker: RemoteWorker, record: TrialRecord) -> None:
        assignment = self._assignment(record, worker)
        checkpoint = self._folder.checkpoint(record.number)
        if read := worker.start(assignment, checkpoint if record.steps and checkpoint.exists() else None, self._reader):
            self._reads.append(read)

    def _assignment(self, record: TrialRecord, worker: RemoteWorker) -> Assignment:
        workers = max(self._per_trial.slots, len(self.pool.usable), 1)
        return Assignment(
            record.number,
            record.config,
            record.micro_batches,
            threads=min(record.values.get("threads", self._per_trial.cpus), self._per_trial.cpus),
            seconds=self._backlog.seconds_for(record, workers),
            training_path="plain" if worker.gpu in self._plain_gpus else self._inputs.space.resources.training_path,
            trials_per_worker=max(self._inputs.plan.total / max(workers, self.pool.size), 1),
        )

    def _take_progress(self, worker: RemoteWorker, number: int, report: Report) -> None:
        """Pass a report to the ledger. If the trial has ended or must pause, release its worker for other work."""
        worker.unsaved_seconds += report.seconds
        worker.has_stepped = True
        worker.wanted_folds = report.wanted_folds
        if report.path_problem and report.path_problem not in self._path_problems:
            self._path_problems.add(report.path_problem)
            logger.warning(f"trial {number} trains on the plain path, which is slower: {report.path_problem}.")
        before = self._ledger.records[number]
        must_leave = self._paused_at is not None
        checkpoint = must_leave or self._checkpoint_is_due(worker, report.checkpoint_bytes)
        if self._ledger.needs_every_row(number, report):
            worker.complete_evaluation()
            # No checkpoint until that is done, or a resumed trial would skip it.
            report = replace(report, evaluation=None)
            checkpoint = must_leave = False
        record = self._ledger.take_report(number, report, worker, checkpoint)
        self._listener.on_report(record, report, before.micro_batches)
        if record.is_over and not report.error:
            self.pool.gpus.take_success(worker.gpu, number)
        if record.is_over or must_leave:
            self._backlog.take_back(record)
            worker.release(self._clock())
            self._give_work(worker)

    def _checkpoint_is_due(self, worker: RemoteWorker, size: int) -> bool:
        """Whether the worker's trial should save a checkpoint of `size` bytes now.

        When the disk is behind, the trials that have gone longest without one come first.
        """
        if worker.unsaved_seconds < self._inputs.space.search.checkpoint_seconds:
            return False
        waiting = sum(write.checkpoint_bytes for write in self._ledger.writer.unwritten())
        ahead = waiting + size * sum(other.unsaved_seconds > worker.unsaved_seconds for other in self.pool.busy)
        return not ahead or ahead + size <= WAITING_CHECKPOINT_BYTES

    def _take_device_error(self, worker: RemoteWorker, number: int, report: Report) -> None:
        """End the trial if it is to blame for a GPU error. Otherwise queue it again, and suspect the GPU."""
        if self.pool.gpus.is_to_blame(number):
            self._backlog.take_back(self._ledger.take_report(number, report, worker))
            return
        self._backlog.take_back(self._ledger.records[number])
        logger.warning(f"trial {number} goes on with a new worker, after a device error: {report.error}")
        is_shared = any(other is not worker and other.gpu == worker.gpu for other in self.pool.working)
        if not (is_shared and str(report.error).startswith("out of memory")):  # our own trials fill it
            self._count_against_gpu(worker, number, str(report.error))

    def _count_against_gpu(self, worker: RemoteWorker, number: int, cause: str) -> None:
        was_good = self.pool.is_usable(worker)
        self.pool.gpus.take_error(worker.gpu, number, cause, worker.started)
        if was_good and not self.pool.is_usable(worker):
            logger.warning(f"{worker.gpu} gets no more trials: {self.pool.gpus.given_up[worker.gpu]}")
        elif not (worker.has_stepped or worker.gpu in self._plain_gpus or cause.startswith("out of memory")):
            self._plain_gpus.add(worker.gpu)
            logger.warning(f"Trials on {worker.gpu} take the plain path from now on, after {cause}.")

    def _take_outcomes(self) -> None:
        """Act on the background writes and reads that have ended, and raise any error of theirs."""
        outcomes = self._ledger.writer.take_outcomes()
        for number in outcomes.checkpointed:
            self._ledger.forgive_deaths(number)
        for record in outcomes.stored:
            self._publisher.wake()
            if record.is_over:  # only now is it safe from a kill
                self._listener.on_end(record)
        for number in outcomes.lost:
            for worker in self.pool.busy:
                if worker.trial == number:
                    worker.release(self._clock())
            self._requeue(self._ledger.take_loss(number), out_of_memory=False)
        for read in [read for read in self._reads if read.done()]:
            self._reads.remove(read)
            read.result()
        if self._ledger.writer.fault:
            raise self._ledger.writer.fault

    def _requeue(self, record: TrialRecord, out_of_memory: bool) -> None:
        """After a death or a lost snapshot, queue the trial again, or take it off the queue if it has ended."""
        is_news = not record.is_over and record.number not in self._backlog.queue
        self._backlog.take_back(record)
        if is_news:
            self._listener.on_death(record, out_of_memory)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Catch a driver's error, such as a full disk, in `fault`. If it were raised, Tune would blame the worker."""
        try:
            yield
        except Exception as error:
            self.fault = self.fault or error
