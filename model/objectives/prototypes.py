"""The distances and the loss of prototypical networks (Snell et al., 2017).

The distances and `class_logits` accept leading batch dimensions, such as one of episodes.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from model.utils.settings import Values


def squared_euclidean(queries: Tensor, prototypes: Tensor) -> Tensor:
    """The sum of squared differences."""
    centre = prototypes.mean(dim=-2, keepdim=True).detach()  # centring avoids cancellation error below
    queries, prototypes = queries - centre, prototypes - centre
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
