"""Fused AdamW, with each parameter's own learning rate and decay."""

from collections import defaultdict

from torch import nn
from torch.optim import AdamW

from model.network import Network

_UNCERTAINTY_LR = 1e-2  # at an encoder's rate, a log variance would hardly move in a whole run


def build_optimiser(network: Network) -> AdamW:
    """Each group's `peak_lr` is what the schedule scales."""
    config = network.config
    rates = dict.fromkeys(network.log_variances, _UNCERTAINTY_LR)
    for depth, module in network.pretrained_modules():
        rates |= dict.fromkeys(module.parameters(), config.lr * config.layer_decay**depth)
    groups: defaultdict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for parameter in network.parameters():
        if parameter.requires_grad:
            decay = config.weight_decay if parameter.ndim > 1 else 0.0  # biases and norms are the vectors
            groups[rates.get(parameter, config.lr * config.head_lr_factor), decay].append(parameter)
    return AdamW(
        [{"params": members, "peak_lr": lr, "weight_decay": decay} for (lr, decay), members in groups.items()],
        fused=True,
    )
