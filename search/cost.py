"""Estimates what a search would cost on CPUs like this machine's."""

import numpy as np

from model.config import TaskConfig, TrialConfig
from model.data.examples import TaskData
from model.hardware import core_flops
from search.inputs import Inputs

_SAMPLED_ROWS = 200
_SHARE_OF_PEAK = 0.7
_SMALL_SEARCH = 1e13  # operations; not worth timing the CPU for


def cpu_seconds(inputs: Inputs) -> float:
    """Core-seconds for every trial at full length."""
    vocabulary = next(iter(inputs.encoders.values())).vocabulary
    lengths = [vocabulary.encode(item.train.texts[:_SAMPLED_ROWS]).sequence_lengths for item in inputs.data]
    operations = inputs.plan.total([]) * np.mean(
        [_operations(inputs, each, lengths) for each in inputs.example_configs]
    )
    return 0.0 if operations < _SMALL_SEARCH else float(operations / core_flops() / _SHARE_OF_PEAK)


def _operations(inputs: Inputs, config: TrialConfig, lengths: list[np.ndarray]) -> float:
    """Six per weight and token in training, and two in evaluation."""
    size = inputs.encoders[config.encoder].layer_parameters
    tokens = np.array([np.minimum(each, config.max_length).mean() for each in lengths])
    rows = np.array([_training_rows(item, config.of(item.task)) for item in inputs.data])
    tasks_per_step = np.count_nonzero(rows) if config.sampling == "all" else 1
    examples = config.steps * config.batch_size * tasks_per_step if config.steps else config.epochs * rows.sum()
    evaluated = config.evaluations * (tokens @ [len(item.dev) for item in inputs.data])
    return float(size * (6 * examples * np.average(tokens, weights=rows) + 2 * evaluated))


def _training_rows(data: TaskData, config: TaskConfig) -> int:
    return len(data.train) + (len(data.extra) if data.extra and config.extra_data else 0) if config.weight else 0
