"""The second half of contrastive tuning (SetFit; Tunstall et al., 2022): fitting the output layer."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from model.data.examples import evenly_spaced
from model.hardware.devices import to_device
from model.heads.output import Output
from model.network import Network
from model.objectives.losses import task_loss
from model.tasks_file.task_data import TaskTokens

_MOST_ROWS = 2_000
_ROWS_PER_CLASS = 20
_ITERATIONS = 50


def fit_output_layers(network: Network, data: Sequence[TaskTokens]) -> None:
    """Fit a logistic regression for each trained task that is `contrastive`, whose loss leaves that layer untrained."""
    for item in data:
        settings = network.settings[item.task.name]
        if settings.get("contrastive") and settings["weight"]:
            _fit(network, item)


@torch.enable_grad()
def _fit(network: Network, item: TaskTokens) -> None:
    task = item.task
    most = max(_MOST_ROWS, _ROWS_PER_CLASS * len(task.classes))
    rows = item.with_class_names(item.train.take(evenly_spaced(most, item.own_rows)))
    vectors = to_device(network.head_vectors(task.name, rows.tokens), network.device)  # (rows, width)
    labels = to_device(rows.labels, network.device)
    offsets = 0 if rows.tokens.offsets is None else to_device(rows.tokens.offsets, network.device)
    mean = vectors.mean(dim=0)
    settings = network.settings[task.name] | {"contrastive": False}
    weight = vectors.new_zeros((len(task.classes), len(mean)), requires_grad=True)
    bias = vectors.new_zeros(len(task.classes), requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        loss = task_loss(Output((vectors - mean) @ weight.T + bias + offsets, []), labels, task, settings)
        loss = loss + weight.square().sum() / (2 * len(labels))
        loss.backward()
        return loss.detach()

    optimiser.step(objective)
    cast(nn.Linear, network.head(task.name).output).load_state_dict({"weight": weight, "bias": bias - weight @ mean})
