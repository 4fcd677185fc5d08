"""Fused AdamW, with each parameter's own learning rate and decay."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from model.network import Network

_UNCERTAINTY_LR = 1e-2  # at an encoder's rate, a log variance would hardly move in a whole run
_USUAL: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


class AdamW:
    """PyTorch's fused kernel without its `Optimizer` class, which imports the compiler: 2 s for every new worker."""

    # GradScaler's protocol. It sets `found_inf`, and deletes both after the step.
    _step_supports_amp_scaling = True
    found_inf: Tensor | None = None
    grad_scale: Tensor | None = None
    """Divides each gradient as it is read, which spares clipping a pass of its own."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        self.param_groups = groups
        self.parameters: list[nn.Parameter] = [each for group in groups for each in group["params"]]
        self._state: dict[nn.Parameter, dict[str, Tensor]] = {}

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            used = [each for each in group["params"] if each.grad is not None]
            first, second, steps = ([self._of(each)[name] for each in used] for name in ("first", "second", "step"))
            settings: dict[str, Any] = _USUAL | {"grad_scale": self.grad_scale, "found_inf": self.found_inf}
            settings |= {"lr": group["lr"], "weight_decay": group["weight_decay"]}
            adamw(used, [each.grad for each in used], first, second, [], steps, fused=True, **settings)

    def state_dict(self) -> dict[str, Tensor]:
        states = (self._state.get(parameter, {}) for parameter in self.parameters)
        return {f"{index}.{name}": tensor for index, state in enumerate(states) for name, tensor in state.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._state = {}
        for key, tensor in state.items():
            index, name = key.split(".")
            self._of(self.parameters[int(index)])[name].copy_(tensor)

    def _of(self, parameter: nn.Parameter) -> dict[str, Tensor]:
        if parameter not in self._state:
            moments = {name: torch.zeros_like(parameter) for name in ("first", "second")}
            self._state[parameter] = moments | {"step": torch.zeros((), device=parameter.device)}
        return self._state[parameter]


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
    return AdamW([{"params": members, "peak_lr": lr, "weight_decay": decay} for (lr, decay), members in groups.items()])
