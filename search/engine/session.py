"""One run of `search.run`, from checked inputs to the exit code."""

import os
import re
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ray

from model.data.tokens import tokenise
from model.errors import InputError
from search import cli
from search.description import describe
from search.display.check import cost_warning, data_notes
from search.display.progress import Progress
from search.display.summary import print_summary
from search.display.text import counted
from search.engine import recovery
from search.engine.cluster import ray_session
from search.engine.coordinator import Coordinator
from search.engine.folder import SearchFolder
from search.engine.ledger import Ledger
from search.engine.messages import Materials
from search.engine.pool import WorkerPool
from search.engine.publisher import Publisher
from search.engine.resources import Cluster, Share, choose_share
from search.engine.tuner import run_trials
from search.inputs import Inputs
from search.interrupts import Interrupts
from search.space.sections import Resources
from search.stored_space import store_space
from search.tracking import Tracking, check_address
from search.tracking.store import Unreachable, check_storage

_FULL_DISK = re.compile("No space left on device|Disk quota exceeded|disk is full")
_NO_ROOM_BYTES = 100_000


@dataclass(frozen=True)
class Options:
    name: str
    runs_dir: Path
    address: str | None
    tracking_uri: str | None
    storage: str | None
    deadline: float | None
    """On the clock of `time.monotonic`."""
    prune: bool = False
    rebuild_records: bool = False


def run_search(inputs: Inputs, options: Options, interrupts: Interrupts) -> int:
    check_address(options.tracking_uri)
    folder = SearchFolder(options.runs_dir, options.name)
    with _explaining_a_full_disk(folder), folder.locked():
        return _Session(inputs, options, folder, interrupts).run()


class _Session:
    def __init__(self, inputs: Inputs, options: Options, folder: SearchFolder, interrupts: Interrupts) -> None:
        self._inputs, self._options, self._folder, self._interrupts = inputs, options, folder, interrupts
        self._fingerprint = inputs.fingerprint()
        self._id = folder.stored_id(self._fingerprint)
        self._ledger = Ledger(inputs, folder) if self._id and folder.study.exists() else None
        self._progress = Progress(inputs, options.name, options.deadline)
        self._publisher: Publisher | None = None
        self._coordinator: Coordinator | None = None

    def run(self) -> int:
        for note in data_notes(self._inputs):
            self._progress.note(note)
        if self._ledger:
            self._recover(self._ledger)
        outcome = "FAILED"
        try:
            if self._has_work():
                self._train()
            else:
                self._open_records()
            outcome = self._outcome()
        except KeyboardInterrupt:
            outcome = "KILLED"
            raise
        finally:
            if self._publisher:
                with self._interrupts.deferred():
                    self._publisher.close(outcome)
        return self._conclude()

    def _recover(self, ledger: Ledger) -> None:
        options, folder, note = self._options, self._folder, self._progress.note
        tracking = Tracking(options.tracking_uri, create=True)
        with suppress(cli.SearchError):  # the server is down, and training goes on without it
            must_exist = folder.published.exists() and not options.rebuild_records
            if known := tracking.check_name(options.name, self._id, must_exist, options.storage):
                recovery.check_against(tracking.tracked(known), ledger, folder, describe(self._inputs))
            elif folder.published.exists():
                found = recovery.stage_artifacts(folder, ledger.records, options.storage)
                note(f"Rebuilding the records in {tracking.shown}, with the files of {counted(found, 'trial')}.")
                folder.published.unlink()
        recovery.apply_findings(ledger, folder)
        for number in sorted(ledger.left_out):
            note(f"trial {number} is left out: its run was deleted from MLflow, or its files are damaged.")
        asked, earlier = ledger.keep, recovery.earlier_keep(folder, options.tracking_uri)
        if earlier is None and not options.prune:
            ledger.keep = max(asked, sum(record.has_weights for record in ledger.records.values()))
        elif earlier and earlier > asked and not options.prune:
            note(f"search.keep stays at {earlier}. To delete the weights of all but the best {asked}, add --prune.")
            ledger.keep = earlier
        folder.remember(keep=ledger.keep)

    def _has_work(self) -> bool:
        ledger = self._ledger
        return not ledger or ledger.lacks_trials or not all(record.is_over for record in ledger.records.values())

    def _train(self) -> None:
        inputs, options = self._inputs, self._options
        address = options.address or os.environ.get("RAY_ADDRESS")
        self._progress.note(f"Joining the Ray cluster at {address}." if address else "Starting Ray on this machine.")
        with (
            tempfile.TemporaryDirectory(prefix="minbert-search-") as scratch,
            ray_session(address, self._folder.ray_log, Path(scratch)) as cluster,
        ):
            self._interrupts.install()  # Ray has just replaced a handler
            asked = inputs.space.resources
            share = self._choose_share(asked, cluster)
            with ThreadPoolExecutor(1) as background:
                tokenising = background.submit(_materials, inputs)
                self._open_records()
                materials = {name: ray.put(each) for name, each in tokenising.result().items()}
            pool = self._run_trials(materials, share, Path(scratch))
            if self._interrupts.is_requested:
                return
            if pool.was_usable or not pool.gpus.given_up or not pool.dead_end:
                return
            if asked.gpus_per_trial is not None or share.may_grow:  # rented GPU nodes are dear CPUs
                raise InputError(
                    f"{pool.dead_end} docs/gpu.md says which driver and PyTorch go together. "
                    "To train on CPUs instead, give `--set resources.gpus_per_trial=0`."
                )
            self._progress.note("Warning: no GPU can be used, so the search runs on CPUs.")
            share = self._choose_share(asked.model_copy(update={"gpus_per_trial": 0.0}), cluster)
            self._run_trials(materials, share, Path(scratch))

    def _run_trials(self, materials: dict[str, ray.ObjectRef], share: Share, scratch: Path) -> WorkerPool:
        assert self._ledger and self._publisher
        coordinator = self._coordinator = Coordinator(
            self._inputs,
            self._folder,
            self._ledger,
            self._publisher,
            self._progress,
            share,
            self._options.deadline,
            self._interrupts,
        )
        with self._interrupts.deferred(), closing(coordinator), self._progress.showing(self._ledger.records, share):
            run_trials(coordinator, materials, share, scratch)
        return coordinator.pool

    def _choose_share(self, asked: Resources, cluster: Cluster) -> Share:
        inputs = self._inputs
        sizes = [encoder.parameters for encoder in inputs.encoders.values()]
        try:
            share = choose_share(asked, cluster, max(sizes), inputs.plan.total([]))
        except InputError as error:
            raise InputError(f"{inputs.space.path}: {error}") from error
        if share.capacity is None and asked.gpus_per_trial is None and not share.gpus:
            self._progress.note(
                "No node that is up has a GPU, and the nodes that the cluster may add can't be read from here. "
                "To wait for GPUs, give `--set resources.gpus_per_trial=1`."
            )
        at_once = min(share.capacity or share.slots, share.most_at_once)
        if not share.gpus and (warning := cost_warning(inputs, max(at_once, 1) * share.cpus)):
            self._progress.note(warning)
        return share

    def _open_records(self) -> None:
        inputs, options = self._inputs, self._options
        tracking = Tracking(options.tracking_uri, create=True)
        try:
            known = tracking.check_name(options.name, self._id, self._folder.published.exists(), options.storage)
            if options.storage and not known:
                check_storage(options.storage)
            if self._ledger is None:
                self._id = self._folder.create(self._fingerprint, self._id, inputs.reading)
                self._folder.remember(keep=inputs.space.search.keep)
            if self._ledger is None or not known:
                tracking.check_writable(options.name, str(self._id), self._folder.artifacts, options.storage)
        except Unreachable as error:
            if self._ledger is None:  # for a new search, the address is more likely wrong than the server down
                raise InputError(f"{error} Check --tracking-uri, and that the server is up.") from error
        store_space(self._folder, inputs)
        connect = partial(
            tracking.open_search, options.name, str(self._id), self._folder.artifacts, options.storage, describe(inputs)
        )
        if self._ledger is None:
            self._ledger = Ledger(inputs, self._folder)
        self._publisher = Publisher(
            connect, self._ledger.stored, self._folder, self._ledger.keep, self._progress.note, self._ledger.left_out
        )
        self._publisher.start()

    def _outcome(self) -> str:
        """The parent run's status."""
        assert self._ledger
        coordinator = self._coordinator
        if coordinator and (coordinator.fault or coordinator.gave_up):
            return "FAILED"
        if self._has_work():
            return "KILLED"
        return "FINISHED" if any(record.best for record in self._ledger.records.values()) else "FAILED"

    def _conclude(self) -> int:
        assert self._ledger and self._publisher
        coordinator, records = self._coordinator, list(self._ledger.stored.values())
        if coordinator and coordinator.fault:
            raise coordinator.fault
        if self._publisher.problem and _has_no_room(self._folder):
            raise cli.SearchError(self._publisher.problem)
        if self._outcome() == "FAILED":
            causes = "\n".join(f"  trial {record.number}: {record.error}" for record in records[-10:] if record.error)
            raise cli.SearchError(f"Every trial so far has failed, so there is no model.\n{causes}")
        shown = [each.changed(best=None) if each.number in self._ledger.left_out else each for each in records]
        print_summary(self._inputs, shown, self._options.name, self._options.tracking_uri, self._options.runs_dir)
        if self._publisher.problem:
            print(
                f"MLflow is missing some records ({self._publisher.problem}). They are safe in {self._folder.path}: "
                "run the same command again to send them.",
                file=sys.stderr,
            )
        if self._interrupts.is_requested:
            return cli.INTERRUPTED
        ended_unasked = self._has_work() and not (coordinator and coordinator.timed_out)
        return cli.FAILED if self._publisher.problem or ended_unasked else cli.DONE


def _materials(inputs: Inputs) -> dict[str, Materials]:
    vocabularies = {encoder.vocabulary for encoder in inputs.encoders.values()}
    tokens = {vocabulary: tokenise(inputs.data, vocabulary) for vocabulary in vocabularies}
    return {name: Materials(encoder, tokens[encoder.vocabulary]) for name, encoder in inputs.encoders.items()}


@contextmanager
def _explaining_a_full_disk(folder: SearchFolder) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failure = "".join(traceback.format_exception(error))
        # A failed write takes its draft with it, and so may leave room. SQLite may say only that it can't open a file.
        is_ours = _FULL_DISK.search(failure) and str(folder.path) in str(
            getattr(error, "filename", None) or folder.path
        )
        if not _has_no_room(folder) and (isinstance(error, InputError) or not is_ours):
            raise
        raise cli.SearchError(
            f"The disk that holds {folder.path} is full. Finished trials are safe. "
            "Free some space, then run the same command again."
        ) from error


def _has_no_room(folder: SearchFolder) -> bool:
    return os.access(folder.path, os.W_OK) and shutil.disk_usage(folder.path).free < _NO_ROOM_BYTES
