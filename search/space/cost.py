"""Estimates what a search would cost on CPUs like this machine's, and how its trials differ in cost."""

from typing import NamedTuple

import numpy as np

from model.batching.windows import MOST_WINDOWS
from model.config import TaskConfig, TrialConfig
from model.hardware.devices import core_flops
from model.tasks_file.task_data import TaskData
from search.space.auto import machine_flops
from search.space.inputs import Inputs

_SAMPLED_ROWS = 200
_SHARE_OF_PEAK = 0.7
_SMALL_SEARCH = 1e13  # operations; not worth timing the CPU for
_PROBE_SHARE = 0.1
_PROBE_ROWS = 5000
_PROBE_ROWS_PER_CLASS = 100
_FEWEST_PROBE_ROWS = 256
_FEWEST_PER_CLASS = 5


class Work(NamedTuple):
    """The floating-point operations of one trial, in training and in scoring the dev set."""

    training: float
    scoring: float


def cpu_seconds(inputs: Inputs) -> float:
    """The estimated core-seconds to run every trial to its end. It is 0 for a search too small to be worth timing."""
    configs = inputs.example_configs[: inputs.plan.trials] if inputs.plan.is_ablation else inputs.example_configs
    operations = inputs.plan.total * sum(_average(_work_of(inputs, configs)))
    return 0.0 if operations < _SMALL_SEARCH else float(operations / core_flops() / _SHARE_OF_PEAK)


def trial_work(inputs: Inputs) -> list[Work]:
    """The estimated work by trial: trial `n` costs `works[n % len(works)]`.

    Only a grid's trials are known in advance. Any other search gets a single entry, the average.
    """
    works = _work_of(inputs, inputs.example_configs)
    return works if inputs.space.sampler == "grid" else [_average(works)]


def probe_rows(inputs: Inputs) -> dict[str, int]:
    """How many training rows of each task the frozen probe gets. Encoding them costs at most a tenth of the search."""
    encoder = next(iter(inputs.encoders.values()))
    operations = inputs.plan.total * sum(_average(_work_of(inputs, inputs.example_configs)))
    if seconds := inputs.space.search.seconds:
        operations = min(operations, seconds * machine_flops(0 if inputs.space.resources.gpus_per_trial == 0 else None))
    longest = max(config.max_length for config in inputs.example_configs)
    rows = {}
    for item, lengths in zip(inputs.data, _sampled_lengths(inputs), strict=True):
        per_row = 2 * encoder.layer_parameters * np.minimum(lengths, longest).mean()
        fewest = max(_FEWEST_PROBE_ROWS, _FEWEST_PER_CLASS * len(item.task.classes))
        affordable = max(int(_PROBE_SHARE * operations / len(inputs.data) / per_row), fewest)
        enough = max(_PROBE_ROWS, _PROBE_ROWS_PER_CLASS * len(item.task.classes))
        rows[item.task.name] = min(len(item.train), enough, affordable)
    return rows


def _average(works: list[Work]) -> Work:
    return Work(*np.mean(works, axis=0).tolist())


def _work_of(inputs: Inputs, configs: list[TrialConfig]) -> list[Work]:
    lengths = _sampled_lengths(inputs)
    return [_work(inputs, config, lengths) for config in configs]


def _sampled_lengths(inputs: Inputs) -> list[np.ndarray]:
    vocabulary = next(iter(inputs.encoders.values())).vocabulary
    samples = (item.train.texts[:_SAMPLED_ROWS] for item in inputs.data)
    return [vocabulary.encode(texts, inputs.tokens_read).sequence_lengths for texts in samples]


def _work(inputs: Inputs, config: TrialConfig, lengths: list[np.ndarray]) -> Work:
    """Estimate one trial's work. `lengths` has the token counts of a sample of each task's rows.

    It counts 2 operations per weight and token in the forward pass, and 4 more in the layers that the backward pass
    goes through.
    """
    encoder = inputs.encoders[config.encoder]
    depth = encoder.shape.num_hidden_layers
    tasks = [config.of(item.task) for item in inputs.data]

    # Each array below has an entry for each task.
    forward_layers = np.minimum([task.max_layers or depth for task in tasks], depth)
    top_layers = [task.top_layers for task in tasks]
    backward_layers = np.clip(forward_layers - _frozen_layers(config, depth), top_layers, forward_layers)
    most_tokens = config.max_length * (MOST_WINDOWS if config.long_text == "windows" else 1)
    tokens = np.array([np.minimum(counts, most_tokens).mean() for counts in lengths])
    rows = np.array([_training_rows(item, task) for item, task in zip(inputs.data, tasks, strict=True)])
    dev_rows = [_scored_rows(item, task) for item, task in zip(inputs.data, tasks, strict=True)]

    tasks_per_step = np.count_nonzero(rows) if config.sampling == "all" else 1
    examples = config.steps * config.batch_size * tasks_per_step if config.steps else config.epochs * rows.sum()
    trained = examples * np.average(tokens * (2 * forward_layers + 4 * backward_layers), weights=rows)
    evaluated = config.evaluations * ((2 * forward_layers * tokens) @ dev_rows)
    if inputs.folds:
        trained *= inputs.folds + 1
        evaluated /= config.evaluations
    per_layer = encoder.layer_parameters / depth
    return Work(float(per_layer * trained), float(per_layer * evaluated))


def _frozen_layers(config: TrialConfig, depth: int) -> int:
    """How many of the lowest layers the backward pass leaves out."""
    if config.adapter == "task_pal":
        return 0
    return depth if config.frozen else config.freeze_layers


def _scored_rows(data: TaskData, config: TaskConfig) -> int:
    """The number of rows that one evaluation reads."""
    if not config.weight:
        return 0
    return 2 * len(data.dev) if config.pair_order == "both" and data.task.symmetric else len(data.dev)


def _training_rows(data: TaskData, config: TaskConfig) -> int:
    """The number of rows that the task trains on. It is 0 for a task of weight 0."""
    if not config.weight:
        return 0
    return len(data.train) + (len(data.extra) if data.extra and config.extra_data else 0)
