"""Measures what a network costs to use: the time that one row takes, and the size of its weights."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from model.batching.tokens import TokenTable
from model.network import Network
from model.tasks_file.tokenised import TaskTokens

_REPEATS = 4


class PredictionCost(NamedTuple):
    milliseconds: dict[str, float]
    """By task, the time to predict one dev row of median length, from its tokens."""
    megabytes: float


def prediction_cost(network: Network, data: Sequence[TaskTokens]) -> PredictionCost:
    size = sum(tensor.nbytes for tensor in network.state_dict().values())
    milliseconds = {item.task.name: row_milliseconds(network, item.task.name, item.dev.tokens) for item in data}
    return PredictionCost(milliseconds, float(f"{size / 1e6:.4g}"))


def row_milliseconds(network: Network, task: str, rows: TokenTable, seconds: float = 0.0) -> float:
    """The time to predict the row of median length: the quickest of a few tries, or of as many as fill `seconds`."""
    row = rows.take(np.argsort(rows.sequence_lengths)[[len(rows) // 2]])
    times: list[float] = []
    while len(times) < _REPEATS or sum(times) < seconds:
        started = time.perf_counter()
        network.predict(task, row)
        times.append(time.perf_counter() - started)
    return float(f"{1000 * min(times):.3g}")
