"""Finds and ends the workers that hang, by timing how long each has gone without a sign of progress.

A worker that is inside one long call, such as an evaluation, sends heartbeats. The training code itself sends them, so
a live process that is stuck sends none. They go by way of a mailbox actor, which leaves training on the worker's main
thread: only there does glibc keep all freed memory for reuse.
"""

import time
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import ray
from ray.tune import PlacementGroupFactory

from search.engine.resources import TrialResources

_LONGEST_TICK_SECONDS = 5.0
_BEATS_PER_LIMIT = 24


class Watchdog:
    """Knows how long each watched worker has been silent, counting only the time in which the driver was listening."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._last_tick = clock()
        self._heard_at: dict[str, float] = {}
        self.awake_seconds = 0.0
        """The time so far, less any for which the driver was suspended."""

    def tick(self) -> None:
        """Let time pass. A long gap since the last call means that the driver itself stood still, as after Ctrl-Z."""
        now = self._clock()
        self.awake_seconds += min(now - self._last_tick, _LONGEST_TICK_SECONDS)
        self._last_tick = now

    def watch(self, tune_id: str) -> None:
        """Start timing a worker, unless it is being timed already."""
        self._heard_at.setdefault(tune_id, self.awake_seconds)

    def hear(self, tune_id: str) -> None:
        """Note a sign of progress. One from a worker that is no longer watched is ignored."""
        if tune_id in self._heard_at:
            self._heard_at[tune_id] = self.awake_seconds

    def forget(self, tune_id: str) -> None:
        self._heard_at.pop(tune_id, None)

    def silent_for(self, seconds: float) -> list[str]:
        """The workers that have been silent for longer than this."""
        return [tune_id for tune_id, heard_at in self._heard_at.items() if self.awake_seconds - heard_at > seconds]


def beat_seconds(hang_seconds: float) -> float:
    """The time between a worker's heartbeats, if it is taken for hung after `hang_seconds` without one."""
    return hang_seconds / _BEATS_PER_LIMIT


class Heartbeat:
    """The worker's end of the heartbeats."""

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
    """The driver's end of them. Its actor costs a process, so it is opened only once a worker is slow to report."""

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


def reservation(tune_id: str, per_trial: TrialResources, avoided_nodes: Collection[str]) -> PlacementGroupFactory:
    """A new worker's CPUs and GPUs, on any node but those of these ids.

    The placement group is named after the worker. Through it the driver can see and end a worker that has never
    answered, and so has given it no handle.
    """
    bundle = {"CPU": per_trial.cpus, "GPU": per_trial.gpus}
    selectors = [{"ray.io/node-id": f"!in({','.join(avoided_nodes)})"}] if avoided_nodes else None
    return PlacementGroupFactory([bundle], name=_group_name(tune_id), bundle_label_selector=selectors)


def placed_nodes(tune_ids: Collection[str]) -> dict[str, str]:
    """The node of each of these workers that has a place. The others wait for one, which may rightly take long."""
    if not tune_ids:
        return {}
    groups = ray.util.placement_group_table().values()
    nodes = {group["name"]: group["bundles_to_node_id"][0] for group in groups if group["state"] == "CREATED"}
    return {tune_id: nodes[_group_name(tune_id)] for tune_id in tune_ids if _group_name(tune_id) in nodes}


def evict(tune_id: str) -> None:
    """Free the worker's place. Ray kills its process, even a stopped one, and Tune then reports its death."""
    with suppress(ValueError):  # it has died meanwhile
        ray.util.remove_placement_group(ray.util.get_placement_group(_group_name(tune_id)))


def _group_name(tune_id: str) -> str:
    return f"worker-{tune_id}"
