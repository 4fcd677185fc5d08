"""Every option, in bf16 and fp16 and on each path on the device, against fp32 on the CPU."""

from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.gpu.comparison import FASTEST, USUAL, agreement, new_run
from benchmarks.gpu.synthetic import SMALL, TASKS, trial_config
from benchmarks.gpu.workers import Failed
from model.config import TaskConfig, TrialConfig, trial_facts, values_in_effect
from model.encoder import flash
from model.utils.settings import OneOf

# The keys with a table of names bring their own values.
VALUES: dict[str, Any] = {
    "frozen": True,
    "adapter_size": 204,
    "accumulation": 3,
    "head_lr_factor": 3,
    "layer_decay": 0.7,
    "freeze_layers": 1,
    "momentum": 0.5,
    "dropout": 0,
    "rdrop": 1,
    "averaging": 0.5,
    "clip": 0,
    "max_length": 12,
    "label_smoothing": 0.1,
    "class_balance": 1,
    "contrastive": True,
    "ranking_weight": 0.5,
    "threshold": 0.8,
    "projection_size": 0,
    "temperature": 3,
    "max_layers": 1,
    "top_layers": 1,
    "weight": 2,
}
IN_EVERY_CHECK = {"encoder", "precision", "steps", "batch_size", "lr", "warmup", "weight_decay", "shots", "evaluations"}
ON_THE_HOST = {"epochs", "extra_data", "extra_until", "seed", "task"}
SHORT_FORM = [("adapter", "task_pal"), ("pair", "three_stream"), ("head", "lstm_cnn")]
_WITH_KINKS = {"cnn", "lstm_cnn", "uv_diff", "l1"}

# What else an option may need before it has an effect. The first that serves is used.
_CONTEXTS: list[dict[str, Any]] = [
    {},
    {"pair": "siamese"},
    {"head": "attention"},
    {"adapter": "task_pal"},
    {"pair": "siamese", "ranking_weight": 0.5},
]


def every_option() -> Iterator[tuple[str, Any]]:
    """Each key with each of its values, less those that the usual settings have."""
    for settings in (TrialConfig, TaskConfig):
        for key, field in settings.model_fields.items():
            if key not in IN_EVERY_CHECK | ON_THE_HOST:
                named = settings.marker(key, OneOf)
                values = named.table if named else [VALUES[key]]
                yield from ((key, value) for value in values if value != USUAL.get(key, field.default))


def settings_for(key: str, value: object) -> dict[str, Any]:
    """The option, with whatever it needs to have an effect."""
    for context in _CONTEXTS:
        config = trial_config(**USUAL | context | {key: value})
        shared = config.in_effect(trial_facts(TASKS))
        has_effect = any(name.rpartition(".")[2] == key for name in values_in_effect(config, TASKS))
        conflicts = (TaskConfig.conflict(config.of(task).in_effect(shared | task.facts())) for task in TASKS)
        if has_effect and not any(conflicts):
            return context | {key: value}
    raise LookupError(f"`{key}: {value}` has an effect in none of the benchmark's contexts")


def check_option(device: str, key: str, value: object) -> str:
    return check_settings(device, settings_for(key, value))


def check_settings(device: str, settings: dict[str, Any], through_transformers: bool = False) -> str:
    sizes = SMALL.model_dump(exclude_defaults=True)
    wrapped = SMALL.model_copy(update={"transformers_config": sizes | {"model_type": "bert"}, "has_pooler": False})
    shape = wrapped if through_transformers else SMALL
    kinks = bool(_WITH_KINKS.intersection(values_in_effect(trial_config(**settings), TASKS).values()))
    wanted = new_run("cpu", settings | {"precision": "fp32"}, shape).finish()
    runs = [("plain", "bf16"), ("plain", "fp16")]
    if not through_transformers and flash.can_run(torch.device(device), "bf16", head_width=64):
        runs += [(FASTEST[device], "bf16"), ("replayed", "fp16")]
    found = []
    for path, precision in runs:
        given = new_run(device, settings | {"precision": precision, "path": path}, shape).finish()
        try:
            found.append(f"{path} {agreement(given, wanted, precision, kinks)}")
        except Failed as error:
            raise Failed(f"{path} {error}") from None
    return ", ".join(found)
