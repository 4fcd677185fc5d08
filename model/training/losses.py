"""Losses. Each takes a head's output, labels in the user's units, the task and its settings, and gives a batch mean."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from model.data.tasks import Task
from model.heads.output import Output
from model.settings import Values

Loss = Callable[[Output, Tensor, Task, Values], Tensor]


def _standardised(labels: Tensor, task: Task) -> Tensor:
    return ((labels - task.mean) / task.deviation).float()[:, None]


def _share_of_range(labels: Tensor, task: Task) -> Tensor:
    return (labels - task.low) / (task.high - task.low)


def mse(output: Output, labels: Tensor, task: Task, settings: Values) -> Tensor:
    """The squared error."""
    return functional.mse_loss(output.scores, _standardised(labels, task))


def l1(output: Output, labels: Tensor, task: Task, settings: Values) -> Tensor:
    """The absolute error."""
    return functional.l1_loss(output.scores, _standardised(labels, task))


def smooth_l1(output: Output, labels: Tensor, task: Task, settings: Values) -> Tensor:
    """Squared below an error of one deviation, absolute above it."""
    return functional.smooth_l1_loss(output.scores, _standardised(labels, task))


def cosine_embedding(output: Output, labels: Tensor, task: Task, settings: Values) -> Tensor:
    """Draws the cosine of u and v to 1 for similar pairs and to 0 for the rest. The cosine is the prediction."""
    u, v = output.vectors
    similar = _share_of_range(labels, task) >= settings["threshold"]
    return functional.cosine_embedding_loss(u, v, torch.where(similar, 1.0, -1.0))


def cross_entropy(output: Output, labels: Tensor, task: Task, settings: Values) -> Tensor:
    """The negative log-probability of the true class."""
    return functional.cross_entropy(output.scores, labels)


REGRESSION_LOSSES: dict[str, Loss] = {
    "mse": mse,
    "l1": l1,
    "smooth_l1": smooth_l1,
    "cosine_embedding": cosine_embedding,
}
NEEDS = {"cosine_embedding": {"pair": ["siamese"]}}


def task_loss(output: Output, labels: Tensor, task: Task, settings: Values) -> Tensor:
    loss = cross_entropy if task.classifies else REGRESSION_LOSSES[settings["regression_loss"]]
    return loss(output, labels, task, settings)
