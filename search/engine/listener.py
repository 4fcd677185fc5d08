"""What the engine tells its caller as a search runs."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from search.engine.messages import Report
from search.engine.resources import TrialResources
from search.trials.record import TrialRecord


class Listener:
    """This one ignores everything. `search.cli.progress.Progress` shows it. No method may take long."""

    def note(self, text: str) -> None:
        """A line for the user. It may come from another thread."""

    def on_start(self) -> None:
        """The search has its folder to itself, and is the one that is stored there."""

    def on_cpus_only(self, cores: int) -> None:
        """Trials will run on this many cores in all, and on no GPU."""

    @contextmanager
    def showing(self, records: Mapping[int, TrialRecord], per_trial: TrialResources) -> Iterator[None]:
        """Trials run inside this. `records` is kept up to date."""
        yield

    def on_new_worker(self, up: int, expected: int) -> None:
        """A worker has started on a cluster that may grow."""

    def on_report(self, record: TrialRecord, report: Report, earlier_parts: int = 1) -> None:
        """A trial has trained for a few more seconds. Before, it split each batch into `earlier_parts`."""

    def on_end(self, record: TrialRecord) -> None:
        """A trial has ended, and is safe on the disk."""

    def on_death(self, record: TrialRecord, out_of_memory: bool) -> None:
        """A trial has lost its worker, and will go on with another."""

    def on_unsaved(self, numbers: Collection[int]) -> None:
        """These trials were paused without a new checkpoint."""

    def refresh(self, running: Collection[int], waiting: int, unwritten: int) -> None:
        """Called ten times a second, with the running trials, the workers to come and the writes to come."""
