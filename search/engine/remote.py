"""The driver's side of one worker."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ray

from search.engine.messages import Assignment, Gpu, SnapshotLost, Tensors, Weights

_FETCH_SECONDS = 600  # once Tune has been interrupted, nothing kills a worker that hangs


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

    def start(self, assignment: Assignment, checkpoint: Path | None, reader: Executor) -> Future[None] | None:
        """Give the worker a trial.

        If there is a `checkpoint`, `reader` loads it in the background while the worker idles, and the future of that
        read is returned.
        """
        self.trial, self.unsaved_seconds = assignment.number, 0.0
        self.has_stepped = False
        self.actor.assign.remote(None if checkpoint else assignment)
        return reader.submit(self._resume, assignment, checkpoint) if checkpoint else None

    def release(self, now: float) -> None:
        """Take the worker's trial away, which drops its training state and leaves it idle."""
        self.trial, self.idle_since = None, now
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
