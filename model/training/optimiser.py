"""Fused AdamW, with each parameter's own learning rate and decay."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from model.hardware.devices import is_out_of_memory
from model.network import Network

_UNCERTAINTY_LR = 1e-2  # at an encoder's rate, a log variance would hardly move in a whole run
_USUAL: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


class UpdateInterrupted(RuntimeError):
    """Some weights may have changed and others not, so the step can't be taken again."""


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
        self._kernel_loaded = False

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """Everything is allocated before any weight changes, so after an out-of-memory error, none has."""
        used = [[each for each in group["params"] if each.grad is not None] for group in self.param_groups]
        states = [list(map(self._of, parameters)) for parameters in used]
        if not self._kernel_loaded:
            self._load_kernel()
        try:
            for group, parameters, own in zip(self.param_groups, used, states, strict=True):
                self._apply(parameters, own, group["lr"], group["weight_decay"])
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise UpdateInterrupted("memory ran out in the middle of a weight update") from error
            raise

    def _apply(self, parameters: list[Any], states: list[dict[str, Tensor]], lr: float, weight_decay: float) -> None:
        first, second, steps = ([state[name] for state in states] for name in ("first", "second", "step"))
        settings: dict[str, Any] = _USUAL | {"grad_scale": self.grad_scale, "found_inf": self.found_inf}
        settings |= {"lr": lr, "weight_decay": weight_decay}
        adamw(parameters, [each.grad for each in parameters], first, second, [], steps, fused=True, **settings)

    def _load_kernel(self) -> None:
        """Update a spare tensor. CUDA copies a kernel to the GPU when it is first launched, and that takes memory."""
        spare = self.parameters[0].new_zeros(1)
        spare.grad = torch.zeros_like(spare)
        self._apply([spare], [_new_state(spare)], lr=0.0, weight_decay=0.0)
        self._kernel_loaded = True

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
            self._state[parameter] = _new_state(parameter)
        return self._state[parameter]


def _new_state(parameter: Tensor) -> dict[str, Tensor]:
    moments = {name: torch.zeros_like(parameter) for name in ("first", "second")}
    return moments | {"step": torch.zeros((), device=parameter.device)}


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
