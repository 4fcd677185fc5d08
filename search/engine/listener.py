"""What the engine tells its caller as a search runs."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from search.engine.messages import Report
from search.engine.resources import TrialResources
from search.trials.candidates import Baseline
from search.trials.record import TrialRecord


class Listener:
    """Receives the engine's events. This base class ignores them, and `search.cli.progress.Progress` shows them.

    Methods must return quickly, since most are called from Tune's loop. What is only a line of text is logged instead.
    """

    def on_start(self) -> None:
        """The search's folder is locked, and any search stored there has the same space and data."""

    def on_cpus_only(self, cores: int) -> None:
        """Trials will run on this many cores in all, and on no GPU."""

    @contextmanager
    def showing(self, records: Mapping[int, TrialRecord], per_trial: TrialResources) -> Iterator[None]:
        """Entered for as long as trials run, as for a live display. The engine keeps `records` up to date."""
        yield

    def on_new_worker(self, up: int, expected: int) -> None:
        """A worker has started on a cluster that may grow. `up` are now usable, and `expected` more are to come."""

    def on_report(self, record: TrialRecord, report: Report, earlier_parts: int) -> None:
        """A trial has trained for a few more seconds. `earlier_parts` is its `micro_batches` before this report."""

    def on_baseline(self, baseline: Baseline) -> None:
        """A baseline has its scores. It may come from another thread."""

    def on_end(self, record: TrialRecord) -> None:
        """A trial has ended, and is safe on the disk."""

    def on_death(self, record: TrialRecord, out_of_memory: bool) -> None:
        """A trial has lost its worker, and will go on with another."""

    def on_unsaved(self, numbers: Collection[int]) -> None:
        """These trials were paused without a new checkpoint."""

    def refresh(self, running: Collection[int], waiting: int, unwritten: int) -> None:
        """Called ten times a second, with the running trials' numbers and the counts of pending workers and writes."""
