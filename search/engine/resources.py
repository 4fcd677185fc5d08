"""Chooses the CPUs and GPUs for each trial, and works out how many trials fit on the cluster."""

import math
from dataclasses import dataclass

from model.errors import InputError
from model.wording import counted
from search.space.sections import Resources

Node = dict[str, float]
"""A node's Ray resources, such as `CPU`, `GPU` and `memory`."""

HEAD_RESOURCE = "node:__internal_head__"
_LARGE_ENCODER = 40_000_000  # parameters
_THREADS_FOR_LARGE = 4
_GPU_FOR_SMALL = 0.25
# Weights, gradients, two moments, a checkpoint on its way and activations, beside the libraries themselves.
_BYTES_PER_PARAMETER = 40
_BYTES_PER_WORKER = 1e9
_MOST_WAITING = 256


@dataclass(frozen=True)
class NodeType:
    """A kind of node that the autoscaler can add."""

    resources: Node
    count: int
    """The most nodes of this type that the autoscaler may run."""


@dataclass(frozen=True)
class Cluster:
    """The nodes that a Ray cluster has now, and those that it may add."""

    nodes: list[Node]
    """Each live node's resources."""
    node_types: list[NodeType] | None
    """What an autoscaler may add. None if there may be one whose settings can't be read."""


@dataclass(frozen=True)
class TrialResources:
    """The CPUs and GPUs that each trial reserves, and the concurrency that follows from them."""

    cpus: int
    gpus: float
    slots: int
    """How many trials can run at once on the nodes that are up."""
    most_at_once: int
    """The limit on concurrent trials: `max_concurrent`, or else the number of trials."""
    capacity: int | None
    """How many trials fit on the cluster at its largest, if that is known."""
    may_grow: bool = False
    """Whether an autoscaler might add room for more trials."""
    most_with_folds: int = 0
    """Workers are added for trials' folds until there are this many. It is 0 if they could add nodes or share GPUs."""

    @property
    def most_waiting(self) -> int:
        """The most workers that may be pending at once. Pending workers are what makes an autoscaler add nodes."""
        return min(self.capacity or _MOST_WAITING, self.most_at_once, _MOST_WAITING)

    @property
    def trials_per_gpu(self) -> int:
        return _trials_per_gpu(self.gpus)

    def __str__(self) -> str:
        cpus = counted(self.cpus, "CPU")
        return f"{cpus} and {self.gpus:g} GPU" if self.gpus else cpus


def choose_trial_resources(asked: Resources, cluster: Cluster, parameters: int, trials: int) -> TrialResources:
    """Resolve the space's `resources` section, with its `auto` values, for this cluster.

    `parameters` is the size of the largest encoder, and `trials` the number of trials in the search. Raises
    `InputError` if no node could fit a trial, or if the cluster shows too little to resolve `auto`.
    """
    node_types = cluster.node_types or []
    possible = cluster.nodes + [node_type.resources for node_type in node_types]
    has_no_workers = not any(node.get("CPU") for node in possible)  # a bare head: they are still to come
    is_unknown = cluster.node_types is None or has_no_workers
    gpus = asked.gpus_per_trial
    if gpus is None and has_no_workers:
        raise InputError(
            "resources: the cluster has no worker yet, and the nodes that it may add can't be read from here. "
            "Say what to wait for, with `--set resources.gpus_per_trial=1`, or 0 to train on CPUs."
        )
    if gpus is None and not any(node.get("GPU") for node in possible):
        gpus = 0.0
    elif gpus is None:
        gpus = 1.0 if parameters >= _LARGE_ENCODER else _GPU_FOR_SMALL
    at_once = max(min(asked.max_concurrent or trials, trials), 1)
    cpus = asked.cpus_per_trial or (1 if gpus else _cores_per_trial(possible, parameters, at_once))

    def fitting(node: Node) -> int:
        by_cpu = int(node.get("CPU", 0) // cpus)
        return min(by_cpu, int(node.get("GPU", 0)) * _trials_per_gpu(gpus)) if gpus else by_cpu

    if not is_unknown and not any(map(fitting, possible)):
        sizes = sorted({f"{node.get('CPU', 0):g} CPUs and {node.get('GPU', 0):g} GPUs" for node in possible})
        raise InputError(
            f"resources: each trial asks for {cpus} CPUs and {gpus:g} GPUs, but no node has that. Nodes have "
            f"{'; '.join(sizes)}. Lower cpus_per_trial or gpus_per_trial, or set them to auto."
        )
    now = sum(map(fitting, cluster.nodes))
    added = sum(fitting(node_type.resources) * node_type.count for node_type in node_types)
    on_head = sum(fitting(node) for node in cluster.nodes if HEAD_RESOURCE in node)
    capacity = None if is_unknown else max(now, on_head + added)  # the workers that are up count among `added`
    adds_fold_workers = cluster.node_types == [] and not 0 < gpus < 1
    return TrialResources(
        cpus,
        gpus,
        slots=min(now, at_once),
        most_at_once=asked.max_concurrent or max(trials, 1),
        capacity=capacity,
        may_grow=capacity is None or capacity > now,
        most_with_folds=min(now, asked.max_concurrent or now, _MOST_WAITING) if adds_fold_workers else 0,
    )


def _trials_per_gpu(share: float) -> int:
    return int(1 / share + 1e-6)


def _cores_per_trial(nodes: list[Node], parameters: int, at_once: int) -> int:
    """The `auto` number of cores for a trial on CPUs.

    Many trials with few cores each get more done than a few with many. So a trial gets more only if its encoder is
    large, if cores would otherwise be idle, or if memory can't hold that many trials.
    """
    workers = [node for node in nodes if node.get("CPU", 0) >= 1] or [{"CPU": 1.0}]
    smallest = min(workers, key=lambda node: node["CPU"])
    cores = int(smallest["CPU"])
    fit = max(1, smallest.get("memory", math.inf) / (parameters * _BYTES_PER_PARAMETER + _BYTES_PER_WORKER))
    spare = int(sum(node["CPU"] for node in workers)) // at_once
    return min(cores, max(_THREADS_FOR_LARGE if parameters >= _LARGE_ENCODER else 1, spare, math.ceil(cores / fit)))
