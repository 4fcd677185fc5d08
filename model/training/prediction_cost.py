"""Measures what a network costs to use: the time that one row takes, and the size of its weights."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from model.batching.tokens import TokenTable
from model.hardware.devices import one_thread
from model.network import Network
from model.tasks_file.task_data import TaskTokens

_REPEATS = 4


class PredictionCost(NamedTuple):
    milliseconds: dict[str, float]
    """By task, the time to predict one dev row of median length, from its tokens."""
    megabytes: float


def prediction_cost(network: Network, data: Sequence[TaskTokens]) -> PredictionCost:
    size = sum(tensor.nbytes for tensor in network.state_dict().values())
    milliseconds = {item.task.name: row_milliseconds(network, item.task.name, item.dev.tokens) for item in data}
    return PredictionCost(milliseconds, float(f"{size / 1e6:.4g}"))


@one_thread()
def row_milliseconds(network: Network, task: str, rows: TokenTable, seconds: float = 0.0) -> float:
    """The time to predict the row of median length: the quickest of a few tries, or of as many as fill `seconds`.

    On a CPU it is one thread's processor time. Other work on the machine can make the wall-clock time many times that.
    """
    row = rows.take(np.argsort(rows.sequence_lengths)[[len(rows) // 2]])
    clock = time.thread_time if network.device.type == "cpu" else time.perf_counter
    times: list[float] = []
    while len(times) < _REPEATS or sum(times) <= seconds:
        started = clock()
        network.predict(task, row)
        times.append(clock() - started)
    quickest = min(times) or sum(times) / len(times)  # some sandboxes count processor time in ticks of 10 ms
    return float(f"{1000 * quickest:.3g}")
