"""Classifies the queries of episodes, from one vector per row."""

import numpy as np
import torch

from model.data.episodes import Episodes
from model.hardware.memory import in_parts
from model.objectives.prototypes import class_logits
from model.utils.settings import Values

_EPISODES_AT_ONCE = 50


def query_probabilities(
    vectors: np.ndarray, labels: np.ndarray, episodes: Episodes, settings: Values, class_count: int
) -> np.ndarray:
    """Classify each episode's queries by its prototypes, giving probabilities shaped (all queries, classes).

    A class that is not in a query's episode has probability 0.
    """
    table = torch.from_numpy(vectors)

    def classify(chosen: slice) -> torch.Tensor:
        support, queries = episodes.support[chosen], episodes.queries[chosen]
        # (episodes, ways * queries, width) against (episodes, ways, width) -> (episodes, ways * queries, ways)
        logits = class_logits(table[queries].flatten(1, 2), table[support].mean(dim=2), settings)
        # (episodes, 1, ways) -> (episodes, ways * queries, ways)
        classes = torch.from_numpy(labels[support[:, None, :, 0]]).expand_as(logits)
        return torch.zeros(*logits.shape[:2], class_count).scatter(2, classes, logits.softmax(dim=2))

    # (episodes, ways * queries, classes) -> (episodes * ways * queries, classes)
    return torch.cat(list(in_parts(classify, len(episodes.support), _EPISODES_AT_ONCE))).flatten(0, 1).numpy()
