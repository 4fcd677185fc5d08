"""Tracks a search's workers and their GPUs: those requested from Tune, those up, and whether more could help."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ray

from model.training.cross_validation import FoldResult
from model.training.trainer import Conditions
from search.engine.messages import Assignment, Gpu, SnapshotLost, Tensors, TrialFold, Weights
from search.engine.resources import TrialResources
from search.engine.watchdog import Watchdog

_MOST_FALSE_STARTS = 8
_MOST_HUNG_STARTS = 2
_MOST_BAD_NODES = 3
_BAD_NODE_SECONDS = 900
_IDLE_WORKER_SECONDS = 30.0
_FETCH_SECONDS = 600  # once Tune has been interrupted, nothing kills a worker that hangs
MOST_ERRORS = 3


@dataclass(eq=False)
class RemoteWorker:
    """The driver's handle on a `TrialWorker` actor, with the number of the trial that it is running.

    No method waits. Ray runs one caller's calls in order, so each takes effect before Tune's next step.

    `weights` and `checkpoint` implement `Snapshots`. A snapshot stays in the object store of the worker's node until it
    is fetched, so it survives the death of the worker, but not that of the node.
    """

    actor: Any
    gpu: Gpu | None
    started: float
    idle_since: float
    trial: int | None = None
    unsaved_seconds: float = 0.0
    """Training time since the trial's last checkpoint."""
    has_stepped: bool = False
    """Whether its trial has reported any progress, and so is past compiling and the first-use check."""
    wanted_folds: range = range(0)
    """As its trial last reported them."""
    shared_fold: TrialFold | None = None
    """The fold that it trains for another worker's trial, while it has no `trial`."""
    fold_conditions: set[Conditions] = field(default_factory=set)
    """All that it has trained that fold under."""

    @property
    def is_idle(self) -> bool:
        return self.trial is None and self.shared_fold is None

    def start(self, assignment: Assignment, checkpoint: Path | None, reader: Executor) -> Future[None] | None:
        """Give the worker a trial.

        If there is a `checkpoint`, `reader` loads it in the background while the worker idles, and the future of that
        read is returned.
        """
        self.trial = assignment.number
        self.unsaved_seconds = 0.0
        self.has_stepped = False
        self.actor.assign.remote(None if checkpoint else assignment)
        return reader.submit(self._resume, assignment, checkpoint) if checkpoint else None

    def start_fold(self, assignment: Assignment, fold: int) -> None:
        self.shared_fold = TrialFold(assignment.number, fold)
        self.fold_conditions = set()
        self.actor.assign.remote(replace(assignment, first_fold=fold, seconds=None))

    def take_fold(self, result: FoldResult) -> None:
        """Pass on what another worker got for one of this trial's folds."""
        self.actor.take_fold.remote(result)

    def release(self, now: float) -> None:
        """Take the worker's trial or fold away, which drops its training state and leaves it idle."""
        self.trial = None
        self.shared_fold = None
        self.wanted_folds = range(0)
        self.idle_since = now
        self.actor.assign.remote(None)

    def complete_evaluation(self) -> None:
        """Have the next report repeat the last one's evaluation, on every dev row."""
        self.actor.complete_evaluation.remote()

    def weights(self) -> Callable[[], Weights]:
        return partial(_fetch, self.actor.weights.remote())

    def checkpoint(self) -> Callable[[], Tensors]:
        self.unsaved_seconds = 0.0
        return partial(_fetch, self.actor.checkpoint.remote())

    def _resume(self, assignment: Assignment, checkpoint: Path) -> None:
        self.actor.assign.remote(replace(assignment, checkpoint=ray.put(np.fromfile(checkpoint, np.uint8))))


def _fetch(reference: ray.ObjectRef) -> Any:
    try:
        return ray.get(reference, timeout=_FETCH_SECONDS)
    except ray.exceptions.RayError as error:
        raise SnapshotLost from error


class WorkerPool:
    """The driver's list of workers, each under the id of its trial in Tune.

    `expected` has those that were requested and have not reported yet, and `workers` has those that have.
    """

    def __init__(self, per_trial: TrialResources, clock: Callable[[], float]) -> None:
        self._per_trial = per_trial
        self._clock = clock
        self.expected: list[str] = []
        self.workers: dict[str, RemoteWorker] = {}
        self.gpus = GpuHealth(clock)
        self.watchdog = Watchdog(clock)
        """Times each worker from when it has a place on a node."""
        self._false_starts = 0
        self._places: dict[str, tuple[str, int]] = {}
        """For each worker that is starting, its node, and how often workers had hung there when it was placed."""
        self._hung_starts: Counter[str] = Counter()
        self._last_heard = 0.0
        """When a usable worker last spoke or any worker joined, by the watchdog's `awake_seconds`."""
        self.was_usable = False
        """Whether any worker has ever been able to take a trial."""

    @property
    def usable(self) -> list[RemoteWorker]:
        return [worker for worker in self.workers.values() if self.is_usable(worker)]

    @property
    def busy(self) -> list[RemoteWorker]:
        return [worker for worker in self.workers.values() if worker.trial is not None]

    @property
    def working(self) -> list[RemoteWorker]:
        """Those that are `busy` with a trial, and those that train a fold of one."""
        return [worker for worker in self.workers.values() if not worker.is_idle]

    @property
    def size(self) -> int:
        """The number of workers that are usable or expected."""
        return len(self.expected) + len(self.usable)

    @property
    def to_come(self) -> int:
        """How many of the expected workers the cluster has room for."""
        room = len(self.expected) if self._per_trial.capacity is None else self._per_trial.capacity - len(self.workers)
        return max(min(len(self.expected), room), 0)

    @property
    def avoided_nodes(self) -> set[str]:
        """The nodes that get no new workers: all their GPUs were given up, or workers keep hanging as they start."""
        return {*self.gpus.given_up_nodes, *self._stuck_nodes}

    @property
    def _stuck_nodes(self) -> list[str]:
        return [node_id for node_id, count in self._hung_starts.items() if count >= _MOST_HUNG_STARTS]

    @property
    def dead_end(self) -> str | None:
        """A message that says why no usable worker will ever come, or None while there is or may be one."""
        per_trial = self._per_trial
        bad = self.gpus.given_up
        if self.usable:
            return None
        waited = self.watchdog.awake_seconds - self._last_heard
        is_stuck = self._stuck_nodes and waited > _BAD_NODE_SECONDS
        if is_stuck or self._false_starts >= _MOST_FALSE_STARTS + per_trial.most_waiting:
            return f"{self._false_starts} workers in a row died or hung as they started. See the search's ray.log."
        if not bad:
            return None
        none_left = per_trial.capacity is not None and len(bad) * per_trial.trials_per_gpu >= per_trial.capacity
        may_be_replaced = per_trial.may_grow and self.was_usable  # once the autoscaler has removed a bad node
        # An autoscaler's nodes are alike, and each one that it adds in vain costs money.
        all_alike = per_trial.may_grow and len({gpu and gpu.node_id for gpu in bad}) >= _MOST_BAD_NODES
        if (none_left and not may_be_replaced) or all_alike or waited > _BAD_NODE_SECONDS:
            gpu, cause = list(bad.items())[-1]
            return f"No GPU can be used. {gpu}: {cause.rstrip('.')}."
        return None

    def is_usable(self, worker: RemoteWorker) -> bool:
        """Whether the worker may take trials, which it may unless its GPU was given up on."""
        return worker.gpu not in self.gpus.given_up

    def is_spare(self, worker: RemoteWorker) -> bool:
        """Whether the worker should be stopped, so that an autoscaler can remove its node."""
        if not worker.is_idle:
            return False
        if worker.gpu and worker.gpu.node_id in self.gpus.given_up_nodes:  # new workers are kept off that node
            return True
        if self._clock() - worker.idle_since <= _IDLE_WORKER_SECONDS:
            return False
        if self.is_usable(worker):
            return len(self.usable) > 1
        # Ray can't be told to avoid one GPU of a node, so this worker holds it while others look for a place.
        return not self.expected

    def expect(self, tune_id: str) -> None:
        self.expected.append(tune_id)

    def place(self, tune_id: str, node_id: str) -> None:
        """An expected worker has a place on a node, so it is starting."""
        self._places.setdefault(tune_id, (node_id, self._hung_starts[node_id]))
        self.watchdog.watch(tune_id)

    def cancel_beyond(self, size: int) -> list[str]:
        """Drop the newest expected workers until the pool is down to `size` or expects none. Returns their ids."""
        cancelled = [self.expected.pop() for _ in range(min(self.size - size, len(self.expected)))]
        for tune_id in cancelled:
            self.watchdog.forget(tune_id)
        return cancelled

    def add(self, tune_id: str, worker: RemoteWorker, gpu_problem: str | None) -> None:
        """Register an expected worker that has started. With a `gpu_problem`, its GPU gets no trials."""
        self.expected.remove(tune_id)
        self.workers[tune_id] = worker
        self._false_starts = 0
        if tune_id in self._places:
            node_id, _ = self._places.pop(tune_id)
            del self._hung_starts[node_id]
        self.watchdog.watch(tune_id)
        self._last_heard = self.watchdog.awake_seconds
        if gpu_problem:
            self.gpus.given_up.setdefault(worker.gpu, gpu_problem)
        self.was_usable |= self.is_usable(worker)

    def hear_from(self, tune_id: str) -> RemoteWorker | None:
        """The worker that has sent a message. None if it was given up as hung while the message was on its way."""
        self.watchdog.hear(tune_id)
        worker = self.workers.get(tune_id)
        if worker and self.is_usable(worker):
            self._last_heard = self.watchdog.awake_seconds
        return worker

    def remove(self, tune_id: str) -> None:
        del self.workers[tune_id]
        self.watchdog.forget(tune_id)

    def take_hang(self, tune_id: str) -> RemoteWorker | None:
        """As `take_death`. Workers that started side by side count against their node once."""
        if tune_id in self._places:
            node_id, earlier = self._places.pop(tune_id)
            self._hung_starts[node_id] = earlier + 1
        return self.take_death(tune_id)

    def take_death(self, tune_id: str) -> RemoteWorker | None:
        """Remove a dead worker and return it. One that died as it started counts as a false start, and gives None."""
        self.watchdog.forget(tune_id)
        if tune_id in self.expected:
            self.expected.remove(tune_id)
            self._false_starts += 1
        return self.workers.pop(tune_id, None)


class GpuHealth:
    """Decides whether device errors are the fault of a GPU or of a trial.

    An error first counts against the GPU, which is given up on after `MOST_ERRORS` in a row. If the GPU then completes
    another trial, its errors count against the trials that had them instead.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._errors: defaultdict[Gpu | None, list[int]] = defaultdict(list)
        """The trial behind each of a GPU's errors since it last completed one."""
        self._last_error: dict[Gpu | None, float] = {}
        self._blame: Counter[int] = Counter()
        self.given_up: dict[Gpu | None, str] = {}
        """The GPUs that get no more trials, each with the cause."""

    @property
    def given_up_nodes(self) -> set[str]:
        """The ids of the nodes whose every GPU was given up."""
        gpus = [gpu for gpu in self.given_up if gpu]
        on_node = Counter(gpu.node_id for gpu in gpus)
        return {gpu.node_id for gpu in gpus if on_node[gpu.node_id] >= gpu.node_gpus}

    def take_error(self, gpu: Gpu | None, trial: int, cause: str, worker_started: float = math.inf) -> None:
        """Record a device error.

        It is ignored if its worker started before the GPU's last error, as the same incident.
        """
        if "device-side assert" in cause:  # a kernel checked the trial's own indices or values
            self._blame[trial] += 1
            return
        if worker_started < self._last_error.get(gpu, -math.inf):  # one incident hits all who share the GPU
            return
        self._last_error[gpu] = self._clock()
        errors = self._errors[gpu]
        errors.append(trial)
        if len(errors) == MOST_ERRORS:
            self.given_up[gpu] = f"it failed {MOST_ERRORS} times in a row, last with {cause}"
            if set(errors) == {trial}:  # there was no other trial to test it with
                self._blame[trial] += 1

    def take_success(self, gpu: Gpu | None, trial: int) -> None:
        """Record that the GPU completed `trial`.

        Its errors are cleared, and those of other trials count against them.
        """
        self._blame.update(other for other in self._errors.pop(gpu, []) if other != trial)

    def is_to_blame(self, trial: int) -> bool:
        """Whether enough errors count against the trial that its next one should end it."""
        return self._blame[trial] >= MOST_ERRORS - 1

    def should_avoid(self, gpu: Gpu | None, trial: int) -> bool:
        """Whether this trial has brought the GPU within one error of being given up on, so another should test it."""
        return self._errors[gpu].count(trial) >= MOST_ERRORS - 1
