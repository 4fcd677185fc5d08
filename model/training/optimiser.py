"""Fused AdamW, with each parameter's own learning rate and decay."""

from collections import defaultdict

from torch import nn
from torch.optim import AdamW

from model.network import Network


def build_optimiser(network: Network) -> AdamW:
    """Each group's `peak_lr` is what the schedule scales."""
    config = network.config
    groups: defaultdict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in network.named_parameters():
        factor = 1.0 if name.startswith("encoder.") else config.head_lr_factor
        decay = config.weight_decay if parameter.ndim > 1 else 0.0  # biases and norms are the vectors
        groups[config.lr * factor, decay].append(parameter)
    return AdamW(
        [{"params": members, "peak_lr": lr, "weight_decay": decay} for (lr, decay), members in groups.items()],
        fused=True,
    )
