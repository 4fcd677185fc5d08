"""Sets the trainer up for labelled tasks."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from model import metrics
from model.combine import combine
from model.config import TrialConfig
from model.data.sampling import Batch, Source, TaskMixer
from model.data.tokens import TaskTokens
from model.encoder.pretrained import Pretrained
from model.errors import InputError
from model.hardware import choose_device
from model.network import Network
from model.training.losses import by_uncertainty, disagreement, task_loss
from model.training.trainer import DevResult, Trainer


def build_trainer(
    config: TrialConfig, pretrained: Pretrained, data: Sequence[TaskTokens], device: str | None = None
) -> Trainer:
    sources = training_sources(config, data)
    batches = TaskMixer(sources, config.sampling, count_steps(config, sources), config.batch_size, config.seed)
    torch.manual_seed(config.seed)
    network = Network(pretrained.build(config.dropout), [item.task for item in data], config)
    return Trainer(network.to(choose_device(device)), batches, batch_loss, partial(evaluate, data=data))


def training_sources(config: TrialConfig, data: Sequence[TaskTokens]) -> list[Source]:
    sources = []
    for item in data:
        own = config.of(item.task)
        if own.weight:
            sources.append(Source(item.task.name, item.rows if own.extra_data else item.train, own.weight))
    if not sources:
        raise InputError("Every task has weight 0, so there is nothing to train on.")
    return sources


def count_steps(config: TrialConfig, sources: Sequence[Source]) -> int:
    rows = sum(len(source.examples.labels) for source in sources)
    per_step = config.batch_size * (len(sources) if config.sampling == "all" else 1)
    return config.steps or math.ceil(config.epochs * rows / per_step)


def batch_loss(network: Network, batch: Batch) -> Tensor:
    labels = torch.from_numpy(batch.labels).to(network.device, non_blocking=True)
    task, settings, config = network.head(batch.task).task, network.settings[batch.task], network.config
    output = network(batch.task, batch.tokens)
    loss = task_loss(output, labels, task, settings)
    if config.rdrop and config.dropout:
        again = network(batch.task, batch.tokens)
        loss = (loss + task_loss(again, labels, task, settings)) / 2 + config.rdrop * disagreement(output, again, task)
    return by_uncertainty(loss, network.log_variances[network.index(batch.task)]) if network.log_variances else loss


def evaluate(network: Network, data: Sequence[TaskTokens]) -> DevResult:
    predictions, scores = {}, {}
    for item in data:
        name = item.task.name
        predictions[name] = network.predict(name, item.dev.tokens)
        scores[name] = metrics.score(item.task, combine(item.task, [predictions[name]], "mean"), item.dev.labels)
    return DevResult(metrics.with_means(network.tasks, scores), predictions, metrics.defect(network.tasks, predictions))
