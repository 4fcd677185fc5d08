"""What each trial gets of the cluster."""

import math
from dataclasses import dataclass

from model.errors import InputError
from search.space.sections import Resources

Node = dict[str, float]

_LARGE_ENCODER = 40_000_000  # parameters
_THREADS_FOR_LARGE = 4
_GPU_FOR_SMALL = 0.25
# Weights, gradients, two moments, a checkpoint on its way and activations, beside the libraries themselves.
_BYTES_PER_PARAMETER, _BYTES_PER_WORKER = 40, 1e9
_MOST_WAITING = 16


@dataclass(frozen=True)
class Cluster:
    nodes: list[Node]
    """Each live node's resources."""
    node_types: list[Node]
    """What an autoscaler may add."""


@dataclass(frozen=True)
class Share:
    cpus: int
    gpus: float
    slots: int
    """How many trials fit on the nodes that are up."""
    most_at_once: int
    most_waiting: int
    """Waiting trials are what makes an autoscaler add nodes."""

    def __str__(self) -> str:
        cpus = f"{self.cpus} CPU{'s' * (self.cpus > 1)}"
        return f"{cpus} and {self.gpus:g} GPU" if self.gpus else cpus


def choose_share(asked: Resources, cluster: Cluster, parameters: int, trials: int) -> Share:
    """`parameters` is the size of the largest encoder."""
    possible = cluster.nodes + cluster.node_types
    large = parameters >= _LARGE_ENCODER
    gpus = asked.gpus_per_trial
    if gpus is None:
        gpus = (1.0 if large else _GPU_FOR_SMALL) if any(node.get("GPU") for node in possible) else 0.0
    at_once = min(asked.max_concurrent or trials, trials)
    cpus = asked.cpus_per_trial or (1 if gpus else _cores_per_trial(possible, parameters, at_once))

    def fitting(node: Node) -> int:
        by_cpu = int(node.get("CPU", 0) // cpus)
        return min(by_cpu, int(node.get("GPU", 0)) * int(1 / gpus + 1e-6)) if gpus else by_cpu

    if not any(map(fitting, possible)):
        sizes = sorted({f"{node.get('CPU', 0):g} CPUs and {node.get('GPU', 0):g} GPUs" for node in possible})
        raise InputError(
            f"resources: each trial asks for {cpus} CPUs and {gpus:g} GPUs, but no node has that. Nodes have "
            f"{'; '.join(sizes)}. Lower cpus_per_trial or gpus_per_trial, or set them to auto."
        )
    slots = min(sum(map(fitting, cluster.nodes)), at_once)
    # Tune keeps a finished worker only for a trial that is already waiting, and two may finish together.
    waiting = _MOST_WAITING if cluster.node_types else max(1, min(slots, 2))
    return Share(cpus, gpus, slots, asked.max_concurrent or max(trials, 1), waiting)


def _cores_per_trial(nodes: list[Node], parameters: int, at_once: int) -> int:
    """Many narrow trials do more work than a few wide ones, as long as they fit in memory."""
    workers = [node for node in nodes if node.get("CPU", 0) >= 1] or [{"CPU": 1.0}]
    smallest = min(workers, key=lambda node: node["CPU"])
    cores = int(smallest["CPU"])
    fit = max(1, smallest.get("memory", math.inf) / (parameters * _BYTES_PER_PARAMETER + _BYTES_PER_WORKER))
    spare = int(sum(node["CPU"] for node in workers)) // at_once
    return min(cores, max(_THREADS_FOR_LARGE if parameters >= _LARGE_ENCODER else 1, spare, math.ceil(cores / fit)))
