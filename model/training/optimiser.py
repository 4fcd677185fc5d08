"""Updates the weights: PyTorch's fused AdamW (Loshchilov and Hutter, 2019), and their running average."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from model.hardware.devices import is_out_of_memory
from model.network import Network

_UNCERTAINTY_LR = 1e-2  # at an encoder's rate, a log variance would hardly move in a whole run
_SETTINGS: dict[str, Any] = {"beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False, "fused": True}
_CLIP_EPSILON = 1e-6  # as in PyTorch's own clipping
_CHECKPOINT_NAMES = {"exp_avg": "first", "exp_avg_sq": "second", "step": "step"}
"""From PyTorch's name for each part of a parameter's state to its name in a checkpoint."""


class UpdateInterrupted(RuntimeError):
    """Memory ran out after some weights may have changed, so the step can't be tried again."""


class AdamW:
    """PyTorch's fused AdamW, made safe to retry when memory runs out, and with a flat checkpoint format.

    It calls the functional form, because every `torch.optim.Optimizer` imports the compiler, which takes seconds.
    """

    # A GradScaler then sets `grad_scale` and `found_inf`, and needn't wait for the GPU.
    _step_supports_amp_scaling = True

    def __init__(self, groups: list[dict[str, Any]], momentum: float) -> None:
        """Each group has `params`, a `weight_decay` and, by the first step, an `lr`."""
        self.param_groups = groups
        self._momentum = momentum
        self.parameters: list[nn.Parameter] = [weight for group in groups for weight in group["params"]]
        self.state: dict[nn.Parameter, dict[str, Tensor]] = {}
        self._dense_gradients: dict[nn.Parameter, Tensor] = {}
        self._kernel_loaded = False

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def step(self) -> None:
        """Update the weights. After an ordinary out-of-memory error, no weight has changed.

        Raises:
            UpdateInterrupted: If memory runs out once the update has begun, though all its state was allocated first.
        """
        for parameter in self.parameters:
            if parameter.grad is not None:
                self._allocated_state(parameter)
        if not self._kernel_loaded:
            self._load_kernel()
        with self._dense() as gradients:
            try:
                for group in self.param_groups:
                    weights = [weight for weight in group["params"] if weight in gradients]
                    states = [self.state[weight] for weight in weights]
                    self._update(group, weights, [gradients[weight] for weight in weights], states)
            except (RuntimeError, MemoryError) as error:
                if is_out_of_memory(error):
                    raise UpdateInterrupted("memory ran out in the middle of a weight update") from error
                raise

    @torch.no_grad()
    def _update(
        self, group: dict[str, Any], weights: list[Tensor], gradients: list[Tensor], states: list[dict[str, Tensor]]
    ) -> None:
        first, second, steps = ([state[name] for state in states] for name in _CHECKPOINT_NAMES)
        scaling: dict[str, Any] = {name: getattr(self, name, None) for name in ("grad_scale", "found_inf")}
        rates = {"beta1": self._momentum, "lr": group["lr"], "weight_decay": group["weight_decay"]}
        adamw(weights, gradients, first, second, [], steps, **_SETTINGS | scaling | rates)

    @contextmanager
    def _dense(self) -> Iterator[dict[nn.Parameter, Tensor]]:
        """Each gradient as a dense tensor. A sparse one is written into a table of zeros that is kept between steps."""
        gradients = {weight: weight.grad for weight in self.parameters if weight.grad is not None}
        sparse = {weight: gradient.coalesce() for weight, gradient in gradients.items() if gradient.is_sparse}
        for parameter in sparse.keys() - self._dense_gradients.keys():
            self._dense_gradients[parameter] = torch.zeros_like(parameter)
        try:
            for parameter, gradient in sparse.items():
                table = self._dense_gradients[parameter]
                gradients[parameter] = table.index_copy_(0, gradient.indices()[0], gradient.values())
            yield gradients
        finally:
            for parameter, gradient in sparse.items():
                self._dense_gradients[parameter].index_fill_(0, gradient.indices()[0], 0)

    def clip(self, limit: float) -> None:
        """Scale the gradients down to a total norm of at most `limit`."""
        values = []
        for parameter in self.parameters:
            if parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = parameter.grad.coalesce()
                values.append(parameter.grad.values())
            elif parameter.grad is not None:
                values.append(parameter.grad)
        norm = torch.nn.utils.get_total_norm(values, foreach=True)
        torch._foreach_mul_(values, (limit / (norm + _CLIP_EPSILON)).clamp(max=1))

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
            self.state[parameter] = _new_state(parameter)
        return self.state[parameter]

    def _load_kernel(self) -> None:
        """Update a spare tensor. CUDA copies a kernel to the GPU when it is first launched, and that takes memory."""
        spare = self.parameters[0].new_zeros(1)
        self._update({"lr": 0.0, "weight_decay": 0.0}, [spare], [torch.zeros_like(spare)], [_new_state(spare)])
        self._kernel_loaded = True


def _new_state(weight: Tensor) -> dict[str, Tensor]:
    step = torch.zeros((), dtype=torch.float32, device=weight.device)
    return {"exp_avg": torch.zeros_like(weight), "exp_avg_sq": torch.zeros_like(weight), "step": step}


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
    return AdamW(groups, config.momentum)


class WeightAverage:
    """Holds averaged weights (Polyak and Juditsky, 1992) in `network`, a copy of the source.

    It is a plain mean for the first `horizon` steps, and then an exponential average with rate `1 / horizon`.
    """

    def __init__(self, source: Network, horizon: float) -> None:
        # `to` lays a copied LSTM's weights out in one block, which cuDNN would otherwise do on every call.
        self.network = deepcopy(source).to(source.device)
        self.horizon = horizon
        self._averages = _trained_parameters(self.network)
        self._current = _trained_parameters(source)

    @torch.no_grad()
    def update(self, steps_done: int) -> None:
        """Blend the source's current weights into the average, in place and with few kernel launches."""
        if self._averages:
            torch._foreach_lerp_(self._averages, self._current, 1 / min(steps_done, max(self.horizon, 1.0)))


def _trained_parameters(network: Network) -> list[torch.Tensor]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]
