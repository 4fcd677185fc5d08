"""Rewrites one task of a network as the weights of transformers' own BERT or RoBERTa classifier, with no training.

That classifier reads the first token through a tanh layer, or each token directly. A tanh is linear near 0, so a linear
head fits by scaling. Mean pooling and a dense head need one more encoder layer, whose weights are worked out here:

- With queries and keys of zero, its attention is the mean over tokens.
- Its feed-forward block is the dense head. For a linear head it passes values on, as f(x) - f(-x) = x for GELU or ReLU.
- Its inputs are made so small that the residual connections add nothing.
- Two coordinates hold a large constant, which then sets the layer norms' variance, and so makes them linear.

A regression gets another layer still, which clamps it: x + f(low - x) - f(x - high), as a steep GELU is a ReLU.

The constants are within the range of half precision, and leave logits within about 0.01 of the network's own.
"""

from typing import cast

import torch
from torch import Tensor, nn

from model.encoder.interface import BertShape
from model.network import Network
from model.tasks.base import Task
from model.tasks.capabilities import WordLevel

Weights = dict[str, Tensor]
Affine = tuple[Tensor, Tensor]
"""A weight shaped (outputs, inputs), and a bias."""

_SMALL = 1e-3
_GAIN = 5.0
_LARGE = 1e4
_STEEP = 1e3
_OVERSHOOT = 0.2  # a GELU lies at most 0.17 below a ReLU
_RESERVED = 3
"""The coordinates that carry no value: the two constants, and a zero that tells what a layer norm subtracted."""
_NARROWEST = 64  # a dense head on the mean loses its two weakest directions, which only a wide one can spare


def obstacle(network: Network, task: Task) -> str | None:
    """What keeps the task from being converted, to follow "it", or None if nothing does."""
    settings = network.settings[task.name]
    shape = network.encoder.shape
    head = settings["head"]
    pooling = settings.get("pooling")
    size = task.output_size(settings)
    if shape.transformers_config:
        return "has an encoder that is not BERT, RoBERTa or DistilBERT"
    if network.config.adapter != "none":
        return "has projected attention layers"
    if settings.get("pair", "joint") != "joint":
        return "reads a pair's texts apart"
    if head not in ("linear", "dense"):
        return f"has the head {head}"
    if pooling not in (None, "cls", "mean") and (pooling, head) != ("pooler", "linear"):
        return f"has the pooling {pooling} and a {head} head"
    if pooling == "pooler" and not task.classes:
        return "has the pooling pooler, above which no layer can clamp its values"
    units = shape.hidden_size if head == "dense" else 2 * size
    if _needs_layer(task, head, pooling) and (size > shape.hidden_size - _RESERVED or units > shape.intermediate_size):
        return "has more outputs than its encoder is wide"
    if head == "dense" and (shape.hidden_act != "gelu" or (pooling == "mean" and shape.hidden_size < _NARROWEST)):
        return "has a dense head that does not fit its encoder's layers"
    return None


def task_encoder(network: Network, task: Task) -> tuple[BertShape, Weights]:
    """The encoder as one task runs it: without the layers that it skips, and with its own copies of the top ones."""
    shape = network.encoder.shape
    weights = network.encoder.state_dict()
    if shape.transformers_config:
        return shape, weights
    layers = nn.ModuleList(network.route(task.name).layers)
    weights = {name: tensor for name, tensor in weights.items() if not name.startswith("layers.")}
    return shape.model_copy(update={"num_hidden_layers": len(layers)}), weights | layers.state_dict(prefix="layers.")


def with_standard_head(network: Network, task: Task) -> tuple[BertShape, Weights, Affine]:
    """An encoder, and the last layer above its pooler or, for tagging, its states. `obstacle` must be None."""
    shape, weights = task_encoder(network, task)
    weights = {name: tensor.double() for name, tensor in weights.items()}
    width = shape.hidden_size
    head = network.head(task.name)
    settings = network.settings[task.name]
    last = _affine(head.output)
    pooling = settings.get("pooling")
    if _needs_layer(task, settings["head"], pooling):
        dense = _affine(head.pair.readers[0].dense) if settings["head"] == "dense" else None
        weights |= _head_layer(shape, weights, pooling == "mean", dense, last)
        shape = shape.model_copy(update={"num_hidden_layers": shape.num_hidden_layers + 1})
        if not task.classes:
            weights |= _clamping_layer(shape, weights, task)
            shape = shape.model_copy(update={"num_hidden_layers": shape.num_hidden_layers + 1})
        picked = torch.eye(width, dtype=torch.float64)[_RESERVED - 1 : _RESERVED + len(last[1])]
        last = picked[1:] - picked[0], torch.zeros_like(last[1])
    if pooling != "pooler" and not isinstance(task, WordLevel):
        weights |= {"pooler.weight": _SMALL * torch.eye(width), "pooler.bias": torch.zeros(width)}
        last = last[0] / _SMALL, last[1]
    return shape, weights, last


def _needs_layer(task: Task, head: str, pooling: str | None) -> bool:
    return head == "dense" or pooling == "mean" or (pooling == "cls" and not task.classes)


def _affine(module: object) -> Affine:
    linear = cast(nn.Linear, module)
    return linear.weight.detach().double(), linear.bias.detach().double()


def _head_layer(shape: BertShape, encoder: Weights, takes_mean: bool, dense: Affine | None, output: Affine) -> Weights:
    """A new top layer that leaves the scores after the reserved coordinates, and a new last norm for the one below."""
    width = shape.hidden_size
    top = shape.num_hidden_layers
    below = f"layers.{top - 1}."
    eye = torch.eye(width, dtype=torch.float64)
    layer = {
        name.removeprefix(below): torch.zeros_like(tensor) for name, tensor in encoder.items() if name.startswith(below)
    }
    if dense is None:
        both_signs = torch.kron(eye.new_tensor([[1], [-1]]), torch.eye(len(output[1]), dtype=torch.float64))
        dense = (both_signs @ output[0], both_signs @ output[1])
        output = (both_signs.T, torch.zeros_like(output[1]))
    # The norm below now gives plain standardised states, and its gain and bias move into the first linear map.
    gain = encoder[below + "output_norm.weight"]
    bias = encoder[below + "output_norm.bias"]
    expand = dense[0] * gain
    constants = _LARGE * (eye[0] - eye[1])
    # The gain with which a norm undoes its own division.
    undoing = torch.where(constants == 0, _LARGE * (2 / width) ** 0.5 / _GAIN, 0)
    layer["attention_norm.weight"] += _SMALL * (undoing if takes_mean else 1)
    if takes_mean:
        rotation = _rotation_clear_of_constants(expand)
        layer["attention.qkv.weight"][2 * width :] = eye / _SMALL
        layer["attention_output.weight"] = _GAIN * rotation
        layer["attention_output.bias"] = constants
        expand = expand @ rotation.T
    units = len(expand)
    scores = slice(_RESERVED, _RESERVED + len(output[1]))
    layer["expand.weight"][:units] = expand / _SMALL
    layer["expand.bias"][:units] = dense[1] + dense[0] @ bias
    layer["contract.weight"][scores, :units] = _GAIN * output[0]
    layer["contract.bias"][scores] = _GAIN * output[1]
    layer["contract.bias"] += constants
    layer["output_norm.weight"] += undoing
    norm = {"weight": torch.full_like(gain, _SMALL if takes_mean else 1), "bias": torch.zeros_like(bias)}
    changed = {f"{below}output_norm.{kind}": tensor for kind, tensor in norm.items()}
    return changed | {f"layers.{top}.{name}": tensor for name, tensor in layer.items()}


def _clamping_layer(shape: BertShape, encoder: Weights, task: Task) -> Weights:
    """A new top layer that keeps the one score of `_head_layer` within the range of the training labels."""
    width = shape.hidden_size
    top = shape.num_hidden_layers
    below = f"layers.{top - 1}."
    layer = {name.removeprefix(below): torch.zeros_like(own) for name, own in encoder.items() if name.startswith(below)}
    eye = torch.eye(width, dtype=torch.float64)
    score = eye[_RESERVED] - eye[_RESERVED - 1]
    low, high = ((end - task.mean) / task.deviation for end in (task.low, task.high))
    layer["attention_output.bias"] = _LARGE * (eye[0] - eye[1])
    layer["attention_norm.weight"] = _GAIN * encoder[below + "output_norm.weight"]
    layer["expand.weight"][:2] = _STEEP * torch.stack([-score, score])
    layer["expand.bias"][:2] = _STEEP * eye.new_tensor([low, -high]) + _OVERSHOOT
    layer["contract.weight"][_RESERVED, :2] = eye.new_tensor([1, -1]) / _STEEP
    layer["contract.bias"] = layer["attention_output.bias"].clone()
    layer["output_norm.weight"] = layer["attention_norm.weight"].clone()
    return {f"layers.{top}.{name}": own for name, own in layer.items()}


def _rotation_clear_of_constants(reader: Tensor) -> Tensor:
    """Maps standardised states to vectors that sum to 0, and have 0 in the first two coordinates.

    That leaves room for all but two directions, so it drops the two to which the matrix `reader` responds least.
    """
    width = reader.shape[1]
    source = _zero_sum_basis(width)  # (width, width - 1)
    strongest = source @ torch.linalg.svd(reader @ source).Vh[: width - _RESERVED].T  # (width, width - 3)
    return nn.functional.pad(_zero_sum_basis(width - 2), (0, 0, 2, 0)) @ strongest.T


def _zero_sum_basis(size: int) -> Tensor:
    return torch.linalg.svd(torch.ones(1, size, dtype=torch.float64)).Vh[1:].T
