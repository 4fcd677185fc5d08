"""Copies trials' records and files to MLflow in the background, so that training never waits for it."""

import logging
import threading
from collections.abc import Callable, Collection, Mapping

from model.utils.files import remove
from search.storage.folder import SearchFolder
from search.storage.tracking import TrackedSearch, brief
from search.storage.trial_log import TrialLog
from search.trials.candidates import Baseline, BaselineName, checkpoints_of, task_bests_of
from search.trials.objectives import SCORE_ALONE, Objectives
from search.trials.record import TrialRecord
from search.trials.retention import kept_checkpoints

_RETRY_SECONDS = 3.0

logger = logging.getLogger(__name__)


class Publisher:
    """A thread that keeps MLflow in step with the stored records, and retries while MLflow is down.

    Each pass compares what MLflow holds with what it should hold, so any pass can be cut short and repeated. A pass
    also deletes the weights that `retention` does not keep, and the local files of ended trials once they are sent.
    """

    def __init__(
        self,
        connect: Callable[[], TrackedSearch],
        records: Mapping[int, TrialRecord],
        folder: SearchFolder,
        keep: int,
        left_out: Collection[int] = (),
        baselines: Mapping[BaselineName, Baseline] | None = None,
        objectives: Objectives = SCORE_ALONE,
    ) -> None:
        """Set up the publisher. Nothing is sent until `start`.

        Args:
            connect: Opens the search in MLflow. It is called again after every failure.
            records: The stored records by trial number. The caller keeps this mapping up to date.
            keep: How many of the best trials keep their weights.
            left_out: The numbers of trials whose runs must not be touched.
            baselines: The stored baselines, which the caller also keeps up to date.
            objectives: The search's objectives, whose front also keeps its weights.
        """
        self._connect = connect
        self._records = records
        self._folder = folder
        self._keep = keep
        self._objectives = objectives
        self._left_out = left_out
        self._baselines = {} if baselines is None else baselines
        self._search: TrackedSearch | None = None
        self._cleared: set[int] = set()
        self._wake = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._loop, daemon=True)
        self.problem: str | None = None
        """The error that ended the last pass, or None if that pass succeeded."""

    def start(self) -> None:
        self._wake.set()
        self._thread.start()

    def wake(self) -> None:
        """Ask for a pass, because a record has changed. It returns at once."""
        self._wake.set()

    def close(self, outcome: str) -> None:
        """Stop the thread, and make a last pass that leaves no run RUNNING. `outcome` is the parent run's status."""
        self._closing.set()
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join()
        self._attempt(outcome)

    def _loop(self) -> None:
        while self._wake.wait(_RETRY_SECONDS if self.problem else None) or self.problem:
            self._wake.clear()
            if self._closing.is_set():
                return
            had_problem = self.problem
            self._attempt(None)
            if self.problem and not had_problem:
                logger.warning(
                    f"MLflow can't take records now ({self.problem}). Training goes on, and they will follow."
                )
            elif had_problem and not self.problem:
                logger.info("MLflow is back, and has caught up.")
            if self.problem:
                self._closing.wait(_RETRY_SECONDS)

    def _attempt(self, outcome: str | None) -> None:
        try:
            self._publish(outcome)
            self.problem = None
        except Exception as error:  # whatever the cause, the records are safe in the study
            self.problem = brief(error, 160)
            self._search = None  # a request that failed may still have taken effect, so read the runs again

    def _was_sent(self, record: TrialRecord) -> bool:
        return record.number in self._cleared or not (record.best and self._folder.best(record).is_dir())

    def _publish(self, outcome: str | None) -> None:
        """Make one pass. `outcome` is None while the search is running, and the parent run's status at its end."""
        records = [record for record in dict(self._records).values() if record.number not in self._left_out]
        kept = kept_checkpoints(records, self._keep, self._objectives)
        for record in records:
            if record.is_over and record.number not in self._cleared:
                for checkpoint in checkpoints_of(record):
                    if checkpoint.id not in kept:
                        remove(self._folder.evaluation(record.number, checkpoint.point) / "model")
        self._search = self._search or self._connect()
        self._folder.published.touch()
        # New winners arrive before the weights that they displace are deleted.
        for record in sorted(records, key=lambda record: (self._was_sent(record), record.number not in kept)):
            if record.started is None:
                continue
            files = self._folder.best(record) if record.best else None
            task_bests = {
                checkpoint.point.step: self._folder.evaluation(record.number, checkpoint.point)
                for checkpoint in task_bests_of(record)
                if checkpoint.id in kept
            }
            log = TrialLog(self._folder, record.number)
            self._search.publish(record, files, record.number in kept, outcome is None, task_bests, log)
            if record.is_over and record.number not in self._cleared:
                self._folder.remove_trial(record.number)
                self._cleared.add(record.number)
        baselines = list(self._baselines.values())
        for baseline in baselines:
            self._search.publish_baseline(baseline, self._folder.baselines / baseline.name)
        if outcome:
            self._search.finish(records, baselines, outcome)
