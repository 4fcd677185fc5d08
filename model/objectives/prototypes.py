"""From vectors to class scores. Every function takes any leading dimensions, such as one of episodes."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from model.utils.settings import Values


def squared_euclidean(queries: Tensor, prototypes: Tensor) -> Tensor:
    """The sum of squared differences."""
    centre = prototypes.mean(dim=-2, keepdim=True).detach()  # what the vectors share would cost precision
    queries, prototypes = queries - centre, prototypes - centre
    squares = queries.square().sum(dim=-1, keepdim=True) + prototypes.square().sum(dim=-1).unsqueeze(-2)
    return squares - 2 * queries @ prototypes.mT


def euclidean(queries: Tensor, prototypes: Tensor) -> Tensor:
    """The straight-line distance."""
    return squared_euclidean(queries, prototypes).clamp(min=1e-12).sqrt()


def cosine(queries: Tensor, prototypes: Tensor) -> Tensor:
    """One less the cosine. It lies between 0 and 2, so give it a `temperature` near 0.1."""
    return 1 - functional.normalize(queries, dim=-1) @ functional.normalize(prototypes, dim=-1).mT


DISTANCES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "squared_euclidean": squared_euclidean,
    "euclidean": euclidean,
    "cosine": cosine,
}
"""From (queries, width) and (classes, width) to (queries, classes)."""


def class_logits(queries: Tensor, prototypes: Tensor, settings: Values) -> Tensor:
    with torch.autocast(queries.device.type, enabled=False):
        return -DISTANCES[settings["distance"]](queries, prototypes) / settings["temperature"]


def prototype_loss(support: Tensor, queries: Tensor, classes: Tensor, settings: Values) -> Tensor:
    """The mean negative log-probability of the queries' classes. `support` is shaped (classes, shots, width)."""
    return functional.cross_entropy(class_logits(queries, support.mean(dim=1), settings), classes)
