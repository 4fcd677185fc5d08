"""The engine's entry point: `run_search`, its options, and the `Listener` that it tells what happens.

It imports little, so that Ray and its workers can start while MLflow does.
"""

import logging
import os
import re
import shutil
import tempfile
import traceback
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import optuna  # noqa: F401  Its logger keeps the stderr that it finds, which must not be Ray's log.
import torch

from model.errors import InputError
from model.hardware import usable_cores
from search.engine.budget import Budget
from search.engine.cluster import describe_start, ray_session
from search.engine.messages import Report
from search.engine.pause import Deadline, Pause
from search.engine.resources import Cluster, TrialResources, choose_trial_resources
from search.space.inputs import Inputs
from search.storage.folder import SearchFolder
from search.storage.overview import Outcome
from search.trials.candidates import Baseline
from search.trials.record import TrialRecord
from search.utils.errors import SearchError
from search.utils.process_state import library_settings, quiet_loggers

# Not our own modules: until a worker has the driver's path, it might find another copy of them.
_WORKER_LIBRARIES = "torch", "ray.tune"
_FULL_DISK = re.compile("No space left on device|Disk quota exceeded|disk is full")
_NO_ROOM_BYTES = 100_000

logger = logging.getLogger(__name__)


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


@dataclass(frozen=True)
class Options:
    """Where and for how long a search runs. `search.tune` describes the fields that it passes on."""

    name: str
    runs_dir: Path
    address: str | None
    tracking_uri: str | None
    storage: str | None
    deadline: Deadline | None
    prune: bool = False
    rebuild_records: bool = False
    budget: Budget | None = None


class LazyRay(ExitStack):
    """The Ray of one run, which starts when it is first needed and stops on `close`."""

    def __init__(self, inputs: Inputs, options: Options, folder: SearchFolder) -> None:
        super().__init__()
        self._inputs = inputs
        self._folder = folder
        self.address = options.address or os.environ.get("RAY_ADDRESS")
        self._started: tuple[Cluster, Path] | None = None

    def start(self) -> tuple[Cluster, Path]:
        """The cluster, and a scratch folder that lasts as long as it does."""
        if self._started is None:
            logger.info(describe_start(self.address))
            scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="minbert-search-")))
            preload = _WORKER_LIBRARIES if self._fills_this_machine() else ()
            cluster = self.enter_context(ray_session(self.address, self._folder.ray_log, scratch, preload))
            self._started = cluster, scratch
        return self._started

    def _fills_this_machine(self) -> bool:
        """Whether at least every other core would have a worker. If not, preloading would mostly waste memory."""
        inputs = self._inputs
        cores = usable_cores()
        with suppress(InputError):  # the session reports it
            machine = Cluster([{"CPU": cores, "GPU": torch.cuda.device_count()}], [])
            trial = choose_trial_resources(inputs.space.resources, machine, inputs.most_parameters, inputs.plan.total)
            return not trial.gpus and 2 * trial.slots >= cores
        return False


def run_search(inputs: Inputs, options: Options, listener: Listener, pause: Pause) -> Outcome:
    """Run trials until none is left, or until a pause or the deadline."""
    if has_address := bool(options.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")):
        from search.storage.tracking import check_address

        check_address(options.tracking_uri)
    folder = SearchFolder(options.runs_dir, options.name)
    with library_settings(), explaining_a_full_disk(folder), folder.locked():
        listener.on_start()
        with LazyRay(inputs, options, folder) as lazy_ray:
            if not folder.manifest and not folder.study.exists():  # a stored search may have no trial left to run
                with ThreadPoolExecutor(1) as background:
                    if not has_address:  # an error of this work comes again when the session opens the store
                        background.submit(_create_default_store)
                    lazy_ray.start()
            from search.engine.session import Session
            from search.storage.tracking import mlflow_settings

            with mlflow_settings(), quiet_loggers("optuna"):
                return Session(inputs, options, folder, listener, pause, lazy_ray).run()


def _create_default_store() -> None:
    from search.storage.tracking import store

    with quiet_loggers("mlflow", "alembic"):
        store.create_database(store.DEFAULT_DATABASE)


@contextmanager
def explaining_a_full_disk(folder: SearchFolder) -> Iterator[None]:
    """Tell a full disk, which each library reports in its own way, from other errors."""
    try:
        yield
    except Exception as error:
        failure = "".join(traceback.format_exception(error))
        # A failed write takes its draft with it, and so may leave room. SQLite may say only that it can't open a file.
        file = getattr(error, "filename", None) or folder.path
        is_ours = _FULL_DISK.search(failure) and str(folder.path) in str(file)
        if not has_no_room(folder) and (isinstance(error, InputError) or not is_ours):
            raise
        raise SearchError(
            f"The disk that holds {folder.path} is full. Finished trials are safe. "
            "Free some space, then run the same command again."
        ) from error


def has_no_room(folder: SearchFolder) -> bool:
    return os.access(folder.path, os.W_OK) and shutil.disk_usage(folder.path).free < _NO_ROOM_BYTES
