"""Trains on labelled tasks: sets the trainer up, and refits a chosen configuration with its dev rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from model.batching.sampling import Batch, EpisodeBatch, EpisodeSource, Source, TaskMixer
from model.batching.tokens import TokenTable
from model.config import TaskConfig, TrialConfig
from model.data.examples import joined
from model.data.ragged import flat
from model.encoder.pretrained import Pretrained
from model.errors import InputError
from model.hardware.devices import choose_device, to_device
from model.heads.output import Output
from model.network import Network
from model.objectives.losses import by_uncertainty, task_loss
from model.objectives.prototypes import prototype_loss
from model.tasks_file.task_data import TaskData, TaskTokens, tokenise
from model.training.contrastive import fit_output_layers
from model.training.scoring import FULL_SCORING, Scoring, evaluate, scored_rows
from model.training.trainer import DevResult, Trainer

_FORWARD_SHARE = 1 / 3  # of a training step's time


def build_trainer(
    config: TrialConfig,
    pretrained: Pretrained,
    data: Sequence[TaskTokens],
    device: str | None = None,
    scoring: Scoring = FULL_SCORING,
) -> Trainer:
    batches = mixed_batches(config, data)

    def score(scored: Network, only_samples: bool = False) -> DevResult:
        fit_output_layers(scored, data)
        return evaluate(scored, data, scoring.sample_rows, only_samples)

    preview = partial(score, only_samples=True) if scoring.sample_rows else None
    trainer = Trainer(
        new_network(config, pretrained, data, device, scoring), batches, batch_loss, score, preview=preview
    )
    if trainer.network.device.type == "cpu":  # a GPU scores large batches in the time of a small one
        trained = [item for item in data if config.of(item.task).weight]
        trainer.scoring_steps = _FORWARD_SHARE * sum(map(scored_rows, trained)) / _rows_per_step(config, len(trained))
    return trainer


def new_network(
    config: TrialConfig, pretrained: Pretrained, data: Sequence[TaskTokens], device: str | None, scoring: Scoring
) -> Network:
    torch.manual_seed(config.seed)
    network = Network(pretrained.build(config.dropout), [item.task for item in data], config)
    for item in data:
        head = network.head(item.task.name)
        if scoring.skips_untrained and head.needs_training and not config.of(item.task).weight:
            head.ignore_text()
    return network.to(choose_device(device))


def mixed_batches(config: TrialConfig, data: Sequence[TaskTokens]) -> TaskMixer:
    sources = training_sources(config, data)
    steps = count_steps(config, [source.size for source in sources])
    return TaskMixer(sources, config.sampling, steps, config.batch_size, config.seed)


def training_sources(config: TrialConfig, data: Sequence[TaskTokens]) -> list[Source]:
    sources = [_source(item, own) for item in data if (own := config.of(item.task)).weight]
    if not sources:
        raise InputError("Every task has weight 0, so there is nothing to train on.")
    return sources


def _source(item: TaskTokens, own: TaskConfig) -> Source:
    name = item.task.name
    rows = item.rows if own.extra_data else item.train
    if shape := item.task.episodes:
        return EpisodeSource(name, rows, own.weight, len(rows.labels), shape.ways, own.shots)
    shuffles_pairs = item.task.symmetric and own.pair_order != "given"
    in_effect = own.in_effect(item.task.facts())
    contrasts = bool(in_effect.get("contrastive"))
    ranks = contrasts or bool(in_effect.get("ranking_weight"))
    new = partial(Source, name, weight=own.weight, shuffles_pairs=shuffles_pairs, ranks=ranks, pairs_classes=contrasts)
    ends_on_own_rows = len(rows.labels) > item.own_rows and own.extra_until < 1
    later = (own.extra_until, new(item.train, size=item.own_rows)) if ends_on_own_rows else None
    return new(item.with_class_names(rows) if contrasts else rows, size=len(rows.labels), later=later)


def count_steps(config: TrialConfig, sizes: Sequence[int]) -> int:
    return config.steps or math.ceil(config.epochs * sum(sizes) / _rows_per_step(config, len(sizes)))


def _rows_per_step(config: TrialConfig, tasks: int) -> int:
    return config.batch_size * (tasks if config.sampling == "all" else 1)


def batch_loss(network: Network, batch: Batch) -> Tensor:
    loss = episode_loss(network, batch) if isinstance(batch, EpisodeBatch) else _labelled_loss(network, batch)
    return by_uncertainty(loss, network.log_variances[network.index(batch.task)]) if network.log_variances else loss


def episode_loss(network: Network, batch: EpisodeBatch) -> Tensor:
    """The prototypical-network loss (Snell et al., 2017) of one episode, from one pass over support and queries."""
    parts = batch.support, batch.tokens
    vectors = network(batch.task, batch.support.followed_by(batch.tokens)).scores
    support, queries = vectors.split(list(map(len, parts)))  # (ways * shots, width) and (queries, width)
    classes = to_device(batch.labels, network.device)
    # The support becomes (ways, shots, width).
    return prototype_loss(support.unflatten(0, (batch.ways, -1)), queries, classes, network.settings[batch.task])


def _labelled_loss(network: Network, batch: Batch) -> Tensor:
    labels = to_device(flat(batch.labels), network.device)
    task = network.head(batch.task).task
    settings = network.settings[batch.task]
    config = network.config
    if config.rdrop and config.dropout:
        # One pass over two copies of each row, which get different dropout.
        both = _outputs(network, batch, batch.tokens.take(np.tile(np.arange(len(batch.tokens)), 2)))
        first, second = both.map(lambda rows: rows[: len(labels)]), both.map(lambda rows: rows[len(labels) :])
        loss = (task_loss(first, labels, task, settings) + task_loss(second, labels, task, settings)) / 2
        loss = loss + config.rdrop * task.disagreement(first.scores, second.scores)
    else:
        loss = task_loss(_outputs(network, batch, batch.tokens), labels, task, settings)
    return loss * task.loss_scale(batch.labels)


def _outputs(network: Network, batch: Batch, examples: TokenTable) -> Output:
    """With several `batch.passes`, each part is run again in the backward pass, so only one is ever held in memory."""
    if batch.passes == 1:
        return network(batch.task, examples)
    network.replayed = None  # a recording can't be run again from within a backward pass
    on_device = torch.empty(0, device=network.device)  # `checkpoint` repeats the dropout of its arguments' devices

    def read(rows: np.ndarray, _: Tensor) -> Output:
        return network(batch.task, examples.take(rows))

    parts = np.array_split(np.arange(len(examples)), batch.passes)
    return Output.joined([checkpoint(read, rows, on_device, use_reentrant=False) for rows in parts])


def with_dev_rows(data: TaskData) -> TaskData:
    """The task with its dev rows among its training rows. A few-shot task's are of other classes, and stay out."""
    if data.task.episodes:
        return data
    return replace(data, train=joined([data.train, data.task.in_pieces(data.dev)]))


def refit(
    config: TrialConfig,
    pretrained: Pretrained,
    data: Sequence[TaskData],
    steps: int,
    kept_step: int,
    on_step: Callable[[int, int], None],
    scoring: Scoring = FULL_SCORING,
) -> tuple[Network, float]:
    """Repeat a trial that had a schedule of `steps`, and whose best checkpoint was at `kept_step`.

    No rows are left to choose a checkpoint by. So both numbers grow with the rows, and the run ends at the same point
    of the schedule, after as many epochs. `on_step` is given the steps done and the steps in all.

    Returns the network, and its mean score on the dev rows that it has now trained on.
    """

    def trained_rows(tasks: Sequence[TaskData]) -> int:
        return sum(len(item.train) for item in tasks if config.of(item.task).weight)

    larger = [with_dev_rows(item) for item in data]
    more_steps = math.ceil(steps * trained_rows(larger) / trained_rows(data))
    config = config.model_copy(update={"steps": more_steps, "evaluations": 1})
    tokens = tokenise(larger, pretrained.vocabulary, config.tokens_read)
    trainer = build_trainer(config, pretrained, tokens, scoring=scoring)
    last = math.ceil(trainer.steps * kept_step / steps)
    evaluation = None
    while evaluation is None:
        on_step(trainer.step, last)
        evaluation = trainer.advance(evaluate=trainer.step + 1 >= last)
    return trainer.scored, trainer.completed(evaluation).dev.scores["mean"]
