"""Loss functions.

Each takes a head's output, labels in the user's units, the task and its settings, and returns a batch mean.
`cross_entropy` applies any label smoothing (Szegedy et al., 2016). `ordinal` adds the squared earth mover's distance
(Hou, Yu and Samaras, 2016).
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from model.hardware.devices import to_device
from model.heads.output import Output
from model.tasks.base import TaskTraining
from model.utils.settings import Values

Loss = Callable[[Output, Tensor, TaskTraining, Values], Tensor]
_RANKING_SCALE = 20.0


def standardised(labels: Tensor, task: TaskTraining) -> Tensor:
    """Regression labels as z-scores under the training mean and deviation, shaped (examples, 1)."""
    return ((labels - task.mean) / task.deviation).float()[:, None]


def _similar(labels: Tensor, task: TaskTraining, settings: Values) -> Tensor:
    """Whether each pair counts as similar: its label is at least `threshold` of the way up the label range."""
    low, high = task.label_range
    return (labels - low) / (high - low) >= settings["threshold"]


def class_weights(labels: Tensor, task: TaskTraining, settings: Values) -> Tensor | float:
    """Each example's loss weight under `class_balance`, scaled to average 1 over the training rows."""
    if not settings["class_balance"]:
        return 1.0
    counts = to_device(np.maximum(task.class_counts, 1), labels.device)
    weights = counts ** -settings["class_balance"]
    return (weights * counts.sum() / (weights * counts).sum())[labels]


def mse(output: Output, labels: Tensor, task: TaskTraining, settings: Values) -> Tensor:
    """The squared error."""
    return functional.mse_loss(output.scores, standardised(labels, task))


def l1(output: Output, labels: Tensor, task: TaskTraining, settings: Values) -> Tensor:
    """The absolute error."""
    return functional.l1_loss(output.scores, standardised(labels, task))


def smooth_l1(output: Output, labels: Tensor, task: TaskTraining, settings: Values) -> Tensor:
    """Squared below an error of one deviation, absolute above it."""
    return functional.smooth_l1_loss(output.scores, standardised(labels, task))


def cosine_embedding(output: Output, labels: Tensor, task: TaskTraining, settings: Values) -> Tensor:
    """Draws the cosine of u and v to 1 for similar pairs and to 0 for the rest. The cosine is the prediction."""
    u, v = output.vectors
    return functional.cosine_embedding_loss(u, v, torch.where(_similar(labels, task, settings), 1.0, -1.0))


def cross_entropy(output: Output, labels: Tensor, task: TaskTraining, settings: Values) -> Tensor:
    """The negative log-probability of the true class."""
    losses = functional.cross_entropy(
        output.scores, labels, label_smoothing=settings["label_smoothing"], reduction="none"
    )
    return (losses * class_weights(labels, task, settings)).mean()


def ordinal(output: Output, labels: Tensor, task: TaskTraining, settings: Values) -> Tensor:
    """Cross-entropy plus the squared distance between cumulative distributions, so a far miss costs more."""
    if not task.ordered or len(task.classes) < 3:
        return cross_entropy(output, labels, task, settings)
    surplus = output.scores.softmax(dim=1) - functional.one_hot(labels, len(task.classes))
    distances = surplus.cumsum(dim=1).square().sum(dim=1) * class_weights(labels, task, settings)
    return cross_entropy(output, labels, task, settings) + distances.mean()


def ranking(output: Output, labels: Tensor, task: TaskTraining, settings: Values) -> Tensor:
    """The multiple-negatives ranking loss (Henderson et al., 2017).

    In each similar pair, u should be nearer its own v than any other v in the batch.
    """
    with torch.autocast(labels.device.type, enabled=False):
        u, v = (functional.normalize(vectors) for vectors in output.vectors[:2])
        own = (_RANKING_SCALE * u @ v.T).log_softmax(dim=1).diagonal()  # (pairs, pairs) -> (pairs,)
    similar = _similar(labels, task, settings)
    return -torch.where(similar, own, 0).sum() / similar.sum().clamp(min=1)


def contrastive(output: Output, labels: Tensor) -> Tensor:
    """Draws the cosine of two rows of a class to 1, and that of other rows to 0. The two kinds of pair count alike."""
    with torch.autocast(labels.device.type, enabled=False):
        vectors = functional.normalize(output.vectors[0])
        same = (labels[:, None] == labels).float()  # (rows, rows)
        errors = (vectors @ vectors.T - same).square()
    alike = same - torch.eye(len(labels), device=labels.device)
    unlike = 1 - same
    return (errors * alike).sum() / alike.sum().clamp(min=1) + (errors * unlike).sum() / unlike.sum().clamp(min=1)


def by_uncertainty(loss: Tensor, log_variance: Tensor) -> Tensor:
    """Uncertainty weighting (Kendall, Gal and Cipolla, 2018). It is lowest where the variance equals the loss."""
    return (loss * (-log_variance).exp() + log_variance).squeeze()


REGRESSION_LOSSES: dict[str, Loss] = {
    "mse": mse,
    "l1": l1,
    "smooth_l1": smooth_l1,
    "cosine_embedding": cosine_embedding,
}
NEEDS = {"cosine_embedding": {"pair": ["siamese", "separate"]}}
CLASS_LOSSES: dict[str, Loss] = {"cross_entropy": cross_entropy, "ordinal": ordinal}
LOSSES = {"regression_loss": REGRESSION_LOSSES, "class_loss": CLASS_LOSSES}
"""The tables of losses, keyed by the `TaskConfig` key that chooses from each. The first of each is its default."""
LOSS_WEIGHTINGS = {
    "fixed": "Each task's `weight` alone.",
    "uncertainty": "Each task's loss is also divided by a variance that is learned in training.",
}


def loss_key(task_type: type[TaskTraining]) -> str | None:
    """The key of `TaskConfig` that chooses the type's loss. None for a type that has a `loss` of its own."""
    return next((key for key in LOSSES if key in task_type.config_keys), None)


def task_loss(output: Output, labels: Tensor, task: TaskTraining, settings: Values) -> Tensor:
    """The loss that the task's settings name, or its type's own, plus any ranking loss."""
    if settings.get("contrastive"):
        return contrastive(output, labels)
    if key := loss_key(type(task)):
        default = next(iter(LOSSES[key]))
        loss = LOSSES[key][settings.get(key, default)](output, labels, task, settings)
    else:
        loss = task.loss(output.scores, labels, settings)
    if weight := settings.get("ranking_weight"):
        loss = loss + weight * ranking(output, labels, task, settings)
    return loss
