"""Carries signs of progress to the driver from a worker that is inside one long call, such as an evaluation.

The training code itself sends them, so a live process that is stuck sends none. They go by way of a mailbox actor,
which leaves training on the worker's main thread: only there does glibc keep all freed memory for reuse.
"""

import time
import uuid
from contextlib import suppress
from typing import Any

import ray

_BEATS_PER_LIMIT = 24


def beat_seconds(hang_seconds: float) -> float:
    """The time between a worker's heartbeats, if it is taken for hung after `hang_seconds` without one."""
    return hang_seconds / _BEATS_PER_LIMIT


class Heartbeat:
    """The worker's end."""

    def __init__(self, mailbox: str, tune_id: str, interval: float) -> None:
        self._mailbox = mailbox
        self._tune_id = tune_id
        self._interval = interval
        self.postpone()

    def postpone(self) -> None:
        """The driver has just heard from this worker, so no heartbeat is due for a while."""
        self._due = time.monotonic() + self._interval

    def beat(self) -> None:
        """Note progress, and tell the driver if that is due. It is cheap enough to call for every layer."""
        if time.monotonic() < self._due:
            return
        self.postpone()
        with suppress(ValueError):  # the driver has not opened the mailbox yet
            ray.get_actor(self._mailbox).post.remote(self._tune_id)

    def fetch(self, reference: ray.ObjectRef) -> Any:
        """`ray.get`, with heartbeats while a large object crosses the network. Ray ends a transfer that stalls."""
        while not ray.wait([reference], timeout=self._interval)[0]:
            self.beat()
        return ray.get(reference)


class _Senders:
    def __init__(self) -> None:
        self._tune_ids: set[str] = set()

    def post(self, tune_id: str) -> None:
        self._tune_ids.add(tune_id)

    def take(self) -> set[str]:
        taken = self._tune_ids
        self._tune_ids = set()
        return taken


class Mailbox:
    """The driver's end. Its actor costs a process, so it is opened only once a worker is slow to report."""

    def __init__(self) -> None:
        self.name = f"heartbeats-{uuid.uuid4().hex}"
        self._actor: Any = None
        self._answer: ray.ObjectRef | None = None

    def open(self) -> None:
        if self._actor is None:
            here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
            senders = ray.remote(_Senders).options(name=self.name, num_cpus=0, max_restarts=-1, label_selector=here)
            self._actor = senders.remote()
            self._answer = self._actor.take.remote()

    def collect(self) -> set[str]:
        """The workers whose heartbeats have arrived since the last call. It does not wait."""
        if self._answer is None or not ray.wait([self._answer], timeout=0)[0]:
            return set()
        answer = self._answer
        self._answer = self._actor.take.remote()
        try:
            return ray.get(answer)
        except ray.exceptions.RayError:  # Ray restarts the actor, and the workers' next heartbeats reach it
            return set()

    def close(self) -> None:
        if self._actor is not None:
            ray.kill(self._actor)
