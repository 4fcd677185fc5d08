"""Sizes a first search for this machine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from model.encoder.pretrained import Pretrained
from model.hardware.cores import usable_cores
from model.hardware.devices import core_flops
from model.tasks_file.audit import sampled_texts
from model.tasks_file.task_data import TaskData

DEFAULT_SECONDS = 600
_SMALL, _BASE = "google/bert_uncased_L-2_H-128_A-2", "google-bert/bert-base-uncased"
_BATCH_SIZE, _EPOCHS, _FEWEST_STEPS, _FEWEST_TRIALS, _MOST_TRIALS = 32, 4, 150, 4, 32
_GPU_FLOPS = 2e13  # an estimate, for a mid-range card
_SHARE_OF_PEAK, _WIDTH_OF_HALF_SPEED = 0.8, 200  # narrow encoders spend their time outside matrix products


@dataclass(frozen=True)
class Sizing:
    """The settings for a first space, with the hardware that they were sized for and the estimated training time."""

    hardware: str
    trials: int
    steps: int
    batch_size: int
    max_length: int
    lr: float
    minutes: float


def default_encoder() -> str:
    """BERT-base if this machine has a GPU, and otherwise a two-layer BERT."""
    return _BASE if torch.cuda.is_available() else _SMALL


def size_search(data: Sequence[TaskData], encoder: Pretrained, seconds: float) -> Sizing:
    """Choose the trials, steps, batch size and length limit that should take about `seconds` on this machine.

    Trials and steps have lower limits, so a small budget can be exceeded. `minutes` has the resulting estimate.
    """
    gpus, width = torch.cuda.device_count(), encoder.shape.hidden_size
    workers = gpus or usable_cores()
    lengths = [encoder.vocabulary.encode(sampled_texts(item)).sequence_lengths for item in data]
    wanted = max(np.percentile(each, 95) for each in lengths)
    max_length = min(max(64, 32 * math.ceil(wanted / 32)), 512 if gpus else 256, encoder.shape.max_tokens)
    rows = [len(item.train) for item in data]
    tokens = np.average([np.minimum(each, max_length).mean() for each in lengths], weights=rows)
    rate = (_GPU_FLOPS if gpus else core_flops()) * _SHARE_OF_PEAK * width / (width + _WIDTH_OF_HALF_SPEED)
    batch_size = _BATCH_SIZE if tokens < 64 else _BATCH_SIZE // 2
    step_seconds = 6 * encoder.layer_parameters * tokens * batch_size / rate
    affordable = seconds * workers / step_seconds  # steps, over all trials
    steps = max(_FEWEST_STEPS, round(min(_EPOCHS * sum(rows) / batch_size, affordable / _FEWEST_TRIALS), -1))
    trials = int(min(max(affordable / steps, _FEWEST_TRIALS), _MOST_TRIALS))
    hardware = f"{gpus} GPU{'s' * (gpus > 1)}" if gpus else f"{workers} CPU core{'s' * (workers > 1)}"
    return Sizing(
        hardware,
        trials,
        int(steps),
        batch_size,
        max_length,
        encoder.usual_lr,
        trials * steps * step_seconds / workers / 60,
    )
