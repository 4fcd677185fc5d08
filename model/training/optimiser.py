"""Builds the optimiser: PyTorch's fused AdamW (Loshchilov and Hutter, 2019), with a learning rate per layer."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from model.hardware.devices import is_out_of_memory
from model.network import Network

_UNCERTAINTY_LR = 1e-2  # at an encoder's rate, a log variance would hardly move in a whole run
_CHECKPOINT_NAMES = {"exp_avg": "first", "exp_avg_sq": "second", "step": "step"}
"""From PyTorch's name for each part of a parameter's state to its name in a checkpoint."""


class UpdateInterrupted(RuntimeError):
    """Memory ran out after some weights may have changed, so the step can't be tried again."""


class AdamW(torch.optim.AdamW):
    """`torch.optim.AdamW(fused=True)`, made safe to retry when memory runs out, and with a flat checkpoint format."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, fused=True)
        self.parameters: list[nn.Parameter] = [each for group in self.param_groups for each in group["params"]]
        self._kernel_loaded = False

    def step(self, closure: Any = None) -> Any:
        """Update the weights. After an ordinary out-of-memory error, no weight has changed.

        PyTorch allocates each group's state just before it updates that group, so here all of it is allocated first.

        Raises:
            UpdateInterrupted: If memory runs out all the same, once the update has begun.
        """
        for parameter in self.parameters:
            if parameter.grad is not None:
                self._allocated_state(parameter)
        if not self._kernel_loaded:
            self._load_kernel()
        try:
            return super().step(closure)
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise UpdateInterrupted("memory ran out in the middle of a weight update") from error
            raise

    def flat_state(self) -> dict[str, Tensor]:
        """The live state tensors, not copies, under the keys `{index}.first`, `{index}.second` and `{index}.step`.

        `index` is the place in `parameters`. A parameter that has never had a gradient has no keys.
        """
        return {
            f"{index}.{_CHECKPOINT_NAMES[name]}": tensor
            for index, parameter in enumerate(self.parameters)
            for name, tensor in self.state.get(parameter, {}).items()
        }

    def load_flat_state(self, flat: Mapping[str, Tensor]) -> None:
        """Replace the state with a copy of what `flat_state` returned."""
        pytorch_names = {stored: name for name, stored in _CHECKPOINT_NAMES.items()}
        self.state.clear()
        for key, tensor in flat.items():
            index, stored = key.split(".")
            self._allocated_state(self.parameters[int(index)])[pytorch_names[stored]].copy_(tensor)

    def _allocated_state(self, parameter: nn.Parameter) -> dict[str, Tensor]:
        if parameter not in self.state:
            self.state[parameter] = {
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
                "step": torch.zeros((), dtype=torch.float32, device=parameter.device),
            }
        return self.state[parameter]

    def _load_kernel(self) -> None:
        """Update a spare tensor. CUDA copies a kernel to the GPU when it is first launched, and that takes memory."""
        spare = self.parameters[0].new_zeros(1)
        spare.grad = torch.zeros_like(spare)
        torch.optim.AdamW([spare], fused=True).step()
        self._kernel_loaded = True


def build_optimiser(network: Network) -> AdamW:
    """An optimiser for the network's trainable parameters, grouped by learning rate and weight decay.

    Each group has a `peak_lr`, from which the trainer sets its `lr` at every step. In pretrained layers it shrinks by
    `layer_decay` with each layer down: the discriminative fine-tuning of Howard and Ruder (2018).
    """
    config = network.config
    rates = dict.fromkeys(network.log_variances, _UNCERTAINTY_LR)
    for depth, module in network.pretrained_modules():
        rates |= dict.fromkeys(module.parameters(), config.lr * config.layer_decay**depth)
    by_setting: defaultdict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for parameter in network.parameters():
        if parameter.requires_grad:
            decay = config.weight_decay if parameter.ndim > 1 else 0.0  # biases and norms are the vectors
            by_setting[rates.get(parameter, config.lr * config.head_lr_factor), decay].append(parameter)
    groups = [{"params": members, "peak_lr": lr, "weight_decay": decay} for (lr, decay), members in by_setting.items()]
    # A frozen encoder under a head with no weights has nothing to train, and PyTorch refuses an empty list of groups.
    return AdamW(groups or [{"params": [], "peak_lr": config.lr}])
