"""Measures what a network costs to use: the time that one row takes, and the size of its weights."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from model.network import Network
from model.tasks_file.tokenised import TaskTokens

_REPEATS = 4


class PredictionCost(NamedTuple):
    milliseconds: dict[str, float]
    """By task, the time to predict one dev row of median length, from its tokens."""
    megabytes: float


def prediction_cost(network: Network, data: Sequence[TaskTokens]) -> PredictionCost:
    """It takes the quickest of a few tries, since other trials may share the device."""

    def milliseconds(item: TaskTokens) -> float:
        rows = item.dev.tokens
        row, times = rows.take(np.argsort(rows.sequence_lengths)[[len(rows) // 2]]), []
        for _ in range(_REPEATS):
            started = time.perf_counter()
            network.predict(item.task.name, row)
            times.append(time.perf_counter() - started)
        return float(f"{1000 * min(times):.3g}")

    size = sum(tensor.nbytes for tensor in network.state_dict().values())
    return PredictionCost({item.task.name: milliseconds(item) for item in data}, float(f"{size / 1e6:.4g}"))
