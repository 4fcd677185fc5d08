"""The distances, the loss and the predictions of prototypical networks (Snell et al., 2017).

The distances and `class_logits` accept leading batch dimensions, such as one of episodes.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from model.data.episodes import Episodes
from model.hardware.devices import in_parts
from model.utils.settings import Values

_EPISODES_AT_ONCE = 50


def squared_euclidean(queries: Tensor, prototypes: Tensor) -> Tensor:
    """The sum of squared differences."""
    centre = prototypes.mean(dim=-2, keepdim=True).detach()  # centring avoids cancellation error below
    queries = queries - centre
    prototypes = prototypes - centre
    # (..., queries, 1) + (..., 1, classes)
    squares = queries.square().sum(dim=-1, keepdim=True) + prototypes.square().sum(dim=-1).unsqueeze(-2)
    return squares - 2 * queries @ prototypes.mT  # (..., queries, classes)


def euclidean(queries: Tensor, prototypes: Tensor) -> Tensor:
    """The straight-line distance."""
    return squared_euclidean(queries, prototypes).clamp(min=1e-12).sqrt()


def cosine(queries: Tensor, prototypes: Tensor) -> Tensor:
    """One less the cosine. It lies between 0 and 2, so give it a `temperature` near 0.1."""
    # (..., queries, classes)
    return 1 - functional.normalize(queries, dim=-1) @ functional.normalize(prototypes, dim=-1).mT


DISTANCES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "squared_euclidean": squared_euclidean,
    "euclidean": euclidean,
    "cosine": cosine,
}
"""From (queries, width) and (classes, width) to (queries, classes)."""


def class_logits(queries: Tensor, prototypes: Tensor, settings: Values) -> Tensor:
    """Negative distances to the prototypes, divided by the temperature, shaped (..., queries, classes)."""
    with torch.autocast(queries.device.type, enabled=False):
        return -DISTANCES[settings["distance"]](queries, prototypes) / settings["temperature"]


def prototype_loss(support: Tensor, queries: Tensor, classes: Tensor, settings: Values) -> Tensor:
    """The mean negative log-probability of the queries' classes. `support` is shaped (classes, shots, width)."""
    return functional.cross_entropy(class_logits(queries, support.mean(dim=1), settings), classes)


def query_probabilities(
    vectors: np.ndarray, labels: np.ndarray, episodes: Episodes, settings: Values, class_count: int
) -> np.ndarray:
    """Classify each episode's queries by its prototypes, giving probabilities shaped (all queries, classes).

    A class that is not in a query's episode has probability 0.
    """
    table = torch.from_numpy(vectors)

    def classify(chosen: slice) -> torch.Tensor:
        support = episodes.support[chosen]
        queries = episodes.queries[chosen]
        # (episodes, ways * queries, width) against (episodes, ways, width) -> (episodes, ways * queries, ways)
        logits = class_logits(table[queries].flatten(1, 2), table[support].mean(dim=2), settings)
        # (episodes, 1, ways) -> (episodes, ways * queries, ways)
        classes = torch.from_numpy(labels[support[:, None, :, 0]]).expand_as(logits)
        return torch.zeros(*logits.shape[:2], class_count).scatter(2, classes, logits.softmax(dim=2))

    # (episodes, ways * queries, classes) -> (episodes * ways * queries, classes)
    return torch.cat(list(in_parts(classify, len(episodes.support), _EPISODES_AT_ONCE))).flatten(0, 1).numpy()
