"""Sets the trainer up for labelled tasks."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from model.batching.episodes import EpisodeBatch, EpisodeSource
from model.batching.sampling import Batch, Source, TaskMixer
from model.config import TrialConfig
from model.data.ragged import flat
from model.encoder.pretrained import Pretrained
from model.errors import InputError
from model.hardware.devices import choose_device
from model.network import Network
from model.objectives import metrics
from model.objectives.losses import by_uncertainty, task_loss
from model.tasks_file.tokenised import TaskTokens
from model.training.episodic import episode_loss, score_episodes
from model.training.trainer import DevResult, Trainer

_TRAIN_ROWS_SCORED, _TRAIN_EPISODES_SCORED = 256, 4


def build_trainer(
    config: TrialConfig, pretrained: Pretrained, data: Sequence[TaskTokens], device: str | None = None
) -> Trainer:
    sources = training_sources(config, data)
    steps = count_steps(config, [source.size for source in sources])
    batches = TaskMixer(sources, config.sampling, steps, config.batch_size, config.seed)
    torch.manual_seed(config.seed)
    network = Network(pretrained.build(config.dropout), [item.task for item in data], config)
    return Trainer(network.to(choose_device(device)), batches, batch_loss, partial(evaluate, data=data))


def training_sources(config: TrialConfig, data: Sequence[TaskTokens]) -> list[Source]:
    sources = []
    for item in data:
        own = config.of(item.task)
        if own.weight:
            rows = item.rows if own.extra_data else item.train
            usual, shape = (item.task.name, rows, own.weight, len(rows.labels)), item.task.episodes
            sources.append(EpisodeSource(*usual, shape.ways, own.shots) if shape else Source(*usual))
    if not sources:
        raise InputError("Every task has weight 0, so there is nothing to train on.")
    return sources


def count_steps(config: TrialConfig, sizes: Sequence[int]) -> int:
    per_step = config.batch_size * (len(sizes) if config.sampling == "all" else 1)
    return config.steps or math.ceil(config.epochs * sum(sizes) / per_step)


def batch_loss(network: Network, batch: Batch) -> Tensor:
    loss = episode_loss(network, batch) if isinstance(batch, EpisodeBatch) else _labelled_loss(network, batch)
    return by_uncertainty(loss, network.log_variances[network.index(batch.task)]) if network.log_variances else loss


def _labelled_loss(network: Network, batch: Batch) -> Tensor:
    labels = torch.from_numpy(flat(batch.labels)).to(network.device, non_blocking=True)
    task, settings, config = network.head(batch.task).task, network.settings[batch.task], network.config
    output = network(batch.task, batch.tokens)
    loss = task_loss(output, labels, task, settings)
    if config.rdrop and config.dropout:
        again = network(batch.task, batch.tokens)
        loss = (loss + task_loss(again, labels, task, settings)) / 2 + config.rdrop * task.disagreement(
            output.scores, again.scores
        )
    return loss * task.loss_scale(batch.labels)


def evaluate(network: Network, data: Sequence[TaskTokens]) -> DevResult:
    """Score the network on dev. Its `tasks` get any thresholds that were tuned there, and are stored with those."""
    predictions, scores, on_train, tuned = {}, {}, {}, {}
    for item in data:
        name = item.task.name
        if shape := item.task.episodes:
            predictions[name], scores[name] = score_episodes(network, item.task, item.dev, shape)
            few = shape.model_copy(update={"count": _TRAIN_EPISODES_SCORED})
            _, on_train[name] = score_episodes(network, item.task, item.train, few)
            continue
        predictions[name] = network.predict(name, item.dev.tokens)
        task = tuned[name] = item.task.tuned([predictions[name]], item.dev.labels)
        scores[name] = metrics.score(task, task.combine([predictions[name]], "mean"), item.dev.labels)
        count = min(_TRAIN_ROWS_SCORED, len(item.dev.labels), item.own_rows)
        sample = item.train.take(np.arange(count) * item.own_rows // count)
        predicted = task.combine([network.predict(name, sample.tokens)], "mean")
        on_train[name] = metrics.score_sample(task, predicted, sample.labels)
    tasks = network.tasks = [tuned.get(task.name, task) for task in network.tasks]
    defect = metrics.defect(tasks, predictions) or metrics.undefined_score(scores)
    return DevResult(metrics.with_means(tasks, scores), predictions, defect, metrics.with_means(tasks, on_train))
