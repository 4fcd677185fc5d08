"""What the trainer needs for a few-shot task: its loss and its evaluation."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from model.batching.episodes import EpisodeBatch
from model.batching.tokens import LabelledTokens
from model.data.episodes import Episodes, EpisodeShape, fixed_episodes
from model.hardware.devices import to_device
from model.network import Network
from model.objectives import metrics
from model.objectives.episode_scoring import query_probabilities
from model.objectives.prototypes import prototype_loss
from model.tasks import Task


def episode_loss(network: Network, batch: EpisodeBatch) -> Tensor:
    """The prototypical-network loss (Snell et al., 2017) of one episode, from one pass over support and queries."""
    parts = batch.support, batch.tokens
    starts, lengths = np.concatenate([part.starts for part in parts]), np.concatenate([part.lengths for part in parts])
    vectors = network(batch.task, replace(batch.tokens, starts=starts, lengths=lengths)).scores
    support, queries = vectors.split(list(map(len, parts)))  # (ways * shots, width) and (queries, width)
    classes = to_device(batch.labels, network.device)
    # The support becomes (ways, shots, width).
    return prototype_loss(support.unflatten(0, (batch.ways, -1)), queries, classes, network.settings[batch.task])


def score_episodes(network: Network, task: Task, rows: LabelledTokens, shape: EpisodeShape) -> tuple[np.ndarray, float]:
    """The queries' probabilities, and their accuracy. Each text that occurs is embedded once."""
    episodes = fixed_episodes(rows.labels, shape)
    used = np.union1d(episodes.support, episodes.queries)
    vectors = network.predict(task.name, rows.tokens.take(used))
    within = Episodes(used.searchsorted(episodes.support), used.searchsorted(episodes.queries))
    given = query_probabilities(vectors, rows.labels[used], within, network.settings[task.name], len(task.classes))
    return given, metrics.score_outputs(task, given, rows.labels[episodes.queries.ravel()])
