"""transformers' Trainer as a competent user would set it up: stock, or with every speed-up that it offers."""

from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
)

from benchmarks.common import BATCH_SIZE, MAX_LENGTH, Row
from model.hardware.devices import choose_device, choose_precision


def encode(encoder: str, rows: list[Row], classes: int) -> list[dict[str, Any]]:
    first, second, labels = zip(*rows, strict=True)
    tokens = AutoTokenizer.from_pretrained(encoder)(list(first), list(second), truncation=True, max_length=MAX_LENGTH)
    return [
        {name: column[row] for name, column in tokens.items()} | {"labels": int(label) if classes > 1 else label}
        for row, label in enumerate(labels)
    ]


def new_trainer(
    encoder: str, classes: int, tuned: bool, folder: Path, arguments: dict[str, Any], **parts: Any
) -> Trainer:
    precision = choose_precision("auto", choose_device())
    fast = {"bf16": precision == "bf16", "fp16": precision == "fp16", "optim": "adamw_torch_fused"}
    fast |= {"train_sampling_strategy": "group_by_length", "per_device_eval_batch_size": 64}
    usual = {"per_device_train_batch_size": BATCH_SIZE, "use_cpu": not torch.cuda.is_available(), "weight_decay": 0.01}
    usual_parts: dict[str, Any] = {
        "model_init": lambda: AutoModelForSequenceClassification.from_pretrained(encoder, num_labels=classes),
        "data_collator": DataCollatorWithPadding(AutoTokenizer.from_pretrained(encoder)),
    }
    return Trainer(
        args=TrainingArguments(str(folder), disable_tqdm=True, **usual | (fast if tuned else {}) | arguments),
        **usual_parts | parts,
    )
