"""Stores trials' records and files in the background, so that no worker waits for the disk."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from model import bundle
from model.utils.files import atomic
from search.engine.messages import Report, SnapshotLost, Tensors, Weights
from search.space.inputs import Inputs
from search.storage.dev_predictions import write_dev_predictions
from search.storage.folder import SearchFolder
from search.storage.trial_log import Attempt, TrialLog
from search.trials.candidates import CandidateId, checkpoints_of, without_weights
from search.trials.record import Point, TrialRecord
from search.trials.study import StoredStudy
from search.utils.environment import describe_checkout


@dataclass(frozen=True)
class Scored:
    """The files of one evaluation: its dev predictions by task, and its weights if they may be kept."""

    point: Point
    predictions: dict[str, np.ndarray]
    weights: Callable[[], Weights] | None


@dataclass(frozen=True)
class Write:
    """One trial's pending update: its record and any new files. Weights and checkpoints are fetched when written."""

    record: TrialRecord
    drawn: TrialRecord | None = None
    """The trial's first record, if the study lacks it so far."""
    queued: int | None = None
    """With `drawn`, Optuna's number for the waiting trial that gets the record."""
    scored: Sequence[Scored] = ()
    """Those of the record's checkpoints that are new."""
    checkpoint: Callable[[], Tensors] | None = None
    checkpoint_bytes: int = 0

    def after(self, older: "Write") -> "Write":
        """Merge this write with an `older` one of the same trial. Snapshots that it supersedes are never fetched."""
        scored = [*older.scored, *self.scored]
        merged = replace(self, drawn=older.drawn, queued=older.queued, scored=scored).for_record(self.record)
        if self.checkpoint is None and not self.record.is_over:
            merged = replace(merged, checkpoint=older.checkpoint, checkpoint_bytes=older.checkpoint_bytes)
        return merged

    def for_record(self, record: TrialRecord) -> "Write":
        """The write of this record, with only the files that it names."""
        scored = [
            files if checkpoint.has_weights else replace(files, weights=None)
            for files in self.scored
            for checkpoint in checkpoints_of(record)
            if checkpoint.point == files.point
        ]
        return replace(self, record=record, scored=scored)


@dataclass
class Outcomes:
    """What came of recent writes: the records that were stored, and the trials that got a new checkpoint."""

    stored: list[TrialRecord] = field(default_factory=list)
    checkpointed: set[int] = field(default_factory=set)
    lost: set[int] = field(default_factory=set)
    """The trials with a snapshot that never arrived."""


class Writer:
    """Writes records, predictions, weights and checkpoints on one background thread, taking trials in turn.

    Waiting writes of the same trial are merged, and only one snapshot is in memory at a time, so a slow disk does not
    build up a backlog.
    """

    def __init__(self, inputs: Inputs, folder: SearchFolder, study: StoredStudy) -> None:
        self._inputs = inputs
        self._folder = folder
        self._study = study
        self._waiting: dict[int, Write] = {}
        self._current: Write | None = None
        self._outcomes = Outcomes()
        self._changed = threading.Condition()
        self._checkout = describe_checkout()
        self._logging = ThreadPoolExecutor(1)
        self.fault: Exception | None = None
        """What stopped the writing, such as a full disk."""

    def submit(self, write: Write) -> None:
        """Queue a write, and return at once.

        It is dropped after a `fault`, or if the trial has just lost a snapshot.
        """
        number = write.record.number
        with self._changed:
            if self.fault or number in self._outcomes.lost:
                return
            is_running = bool(self._waiting or self._current)
            self._waiting[number] = write.after(self._waiting[number]) if number in self._waiting else write
            if not is_running:
                threading.Thread(target=self._write_all, daemon=True).start()

    def log(self, number: int, report: Report) -> None:
        """Queue the report's part of the trial's log. It is on the disk before any write that is submitted later."""
        attempt = Attempt(time.time(), report.machine | self._checkout) if report.machine else None
        if attempt or report.output or report.changes:
            self._logging.submit(TrialLog(self._folder, number).append, report.output, attempt, report.changes)

    def drop_weights(self, kept: Collection[CandidateId]) -> None:
        """Take the weights of checkpoints that are not in `kept` out of waiting writes: better ones displaced them."""
        with self._changed:
            for number, write in self._waiting.items():
                points = [files.point for files in write.scored if files.weights]
                new = {checkpoint.id for checkpoint in checkpoints_of(write.record) if checkpoint.point in points}
                if displaced := new.difference(kept):
                    self._waiting[number] = write.for_record(without_weights(write.record, displaced))

    def unwritten(self) -> list[Write]:
        """The write under way, if any, and those that are waiting."""
        with self._changed:
            return [*([self._current] if self._current else []), *self._waiting.values()]

    def unsettled(self) -> set[int]:
        """The trials with a write to come, or with one whose outcome `take_outcomes` has not handed over."""
        with self._changed:
            records = [*self._outcomes.stored, *(write.record for write in self.unwritten())]
            return self._outcomes.lost | {record.number for record in records}

    def take_outcomes(self) -> Outcomes:
        """Return and clear the outcomes of the writes since the last call."""
        with self._changed:
            outcomes = self._outcomes
            self._outcomes = Outcomes()
            return outcomes

    def wait(self, give_up: bool = False) -> None:
        """Return once all is written or, with `give_up`, once the write under way has ended."""
        with self._changed:
            if give_up:
                self._waiting.clear()
            self._changed.wait_for(lambda: not self.unwritten())
        self._wait_for_logs()

    def _wait_for_logs(self) -> None:
        """A log that can't be written stops nothing: a full disk is reported by the writes that matter."""
        self._logging.submit(lambda: None).result()

    def _write_all(self) -> None:
        while write := self._next():
            try:
                self._write(write)
            except SnapshotLost:
                with self._changed:  # later writes build on this one
                    self._outcomes.lost.add(write.record.number)
                    self._waiting.pop(write.record.number, None)
            except Exception as error:
                with self._changed:
                    self.fault = error
                    self._waiting.clear()

    def _next(self) -> Write | None:
        with self._changed:
            self._current = self._waiting.pop(next(iter(self._waiting))) if self._waiting else None
            self._changed.notify_all()
            return self._current

    def _write(self, write: Write) -> None:
        record = write.record
        self._wait_for_logs()
        if write.drawn:
            self._study.add(write.drawn, write.queued)
        for files in write.scored:  # before the record that names them
            self._write_best(record, files)
        if record.revision:
            self._study.save(record)
            self._folder.tidy(record)
        with self._changed:
            self._outcomes.stored.append(record)
        if write.checkpoint:  # after the record, or a kill in between would skip an evaluation for good
            self._folder.write_checkpoint(record.number, write.checkpoint())
            with self._changed:
                self._outcomes.checkpointed.add(record.number)

    def _write_best(self, record: TrialRecord, files: Scored) -> None:
        weights = files.weights() if files.weights else None
        with atomic(self._folder.evaluation(record.number, files.point)) as draft:
            for item in self._inputs.data:
                write_dev_predictions(draft / "dev", item, files.predictions[item.task.name])
            if weights:
                encoder = self._inputs.encoders[record.config["encoder"]]
                bundle.write_model(draft / "model", weights.description, weights.tensors, encoder.vocabulary)
