"""Decorators that add a metric, a loss, a pooling or a head of your own, under a name that a space can use.

Registering a name again replaces it, as when a notebook's cell runs twice. A built-in name can't be replaced.

Examples:
    >>> import model
    >>> @model.register.metric("worst_error", task_type="regression", lower_is_better=True)
    ... def worst_error(labels, predictions):
    ...     return abs(labels - predictions).max()
    >>> model.register.forget("metric", "worst_error")
"""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
from torch import Tensor, nn

from model.batching.packing import Layout
from model.encoder.interface import BertShape
from model.errors import InputError, suggest
from model.heads.layers import HEADS, SEQUENCE_HEADS, Head, PoolingFunction
from model.heads.output import Output
from model.heads.pooling import POOLINGS, Pooling
from model.objectives.losses import LOSSES, class_weights, loss_key, standardised
from model.objectives.metrics import METRICS, Metric
from model.tasks import TASK_TYPES, class_of
from model.tasks.base import Task, TaskTraining
from model.tasks.capabilities import ClassProbabilities
from model.tasks.predictions import Combined
from model.utils.settings import Values
from model.utils.user_code import REGISTERED, Component

Decorated = TypeVar("Decorated", bound=Callable[..., Any])
_TABLES: dict[str, dict[str, Any]] = {"metric": METRICS, "pooling": POOLINGS, "head": HEADS, **LOSSES}
_ABOUT = "The user's own."


def metric(
    name: str, task_type: str = "classification", lower_is_better: bool = False, probabilities: bool = False
) -> Callable[[Decorated], Decorated]:
    """Register `function(labels, predictions) -> float`, for a task's `metric`, with scikit-learn's conventions.

    Args:
        name: What a tasks file calls it.
        task_type: For `classification` and `regression`, the two arrays hold your own class labels, or values in your
            units. For `multilabel` they are matrices of 0 and 1, and for `tagging` lists of each row's BIO tags.
        lower_is_better: Set it for an error or a cost.
        probabilities: Give the function probabilities in place of predicted classes. They are shaped (rows, classes),
            in the order of the sorted labels. With two classes they are a vector: the probability of the later label.
    """
    task_class = _task_class(task_type)
    if probabilities and not issubclass(task_class, ClassProbabilities):
        raise InputError(f"The metric {name!r}: a {task_type} has no probabilities.")
    as_entry = partial(
        _UserMetric, _ABOUT, is_error=lower_is_better, uses_probabilities=probabilities, task_type=task_type
    )
    return _decorator("metric", name, as_entry)


def loss(name: str, task_type: str = "classification") -> Callable[[Decorated], Decorated]:
    """Register `function(scores, targets) -> Tensor`, for `class_loss` or `regression_loss`.

    A classification gives it logits shaped (examples, classes) and class indices. A regression gives it two vectors,
    both scaled so that the training labels have mean 0 and deviation 1. It returns a loss per example. Their mean
    will do, except with `class_balance`.
    """
    if (key := loss_key(_task_class(task_type))) is None:
        raise InputError(f"The loss {name!r}: only a classification or a regression can have a loss of your own.")
    return _decorator(key, name, lambda function: partial(_LOSS_ADAPTERS[key], function))


def pooling(name: str) -> Callable[[Decorated], Decorated]:
    """Register `function(states, mask) -> Tensor`, for `pooling`.

    `states` is shaped (sequences, tokens, width), and `mask` (sequences, tokens) is false at padding. The result is
    shaped (sequences, width).
    """
    return _decorator("pooling", name, lambda function: Pooling(_ABOUT, partial(_on_padded, function)))


def head(name: str) -> Callable[[Decorated], Decorated]:
    """Register an `nn.Module` class, for `head`. It is built as `Class(width, dropout)`, and called as a pooling is.

    The task's last linear layer is added after it.
    """
    return _decorator("head", name, lambda module: type(name, (_UserHead,), {"new_layers": staticmethod(module)}))


def forget(key: str, name: str) -> None:
    """Undo a registration. `key` is `metric`, `class_loss`, `regression_loss`, `pooling` or `head`."""
    del REGISTERED[key, name], _TABLES[key][name]
    if key == "head":
        SEQUENCE_HEADS.remove(name)


def install(components: Iterable[Component]) -> None:
    """Add components to their tables. A search calls this on each worker, with those that the driver has."""
    for component in components:
        if (component.key, component.name) in REGISTERED:
            forget(component.key, component.name)
        if component.name in _TABLES[component.key]:
            raise InputError(f"The {component.key} {component.name!r} is built in. Register yours under another name.")
        REGISTERED[component.key, component.name] = component
        _TABLES[component.key][component.name] = component.entry
        if component.key == "head":
            SEQUENCE_HEADS.append(component.name)


def _decorator(key: str, name: str, as_entry: Callable[[Any], Any]) -> Callable[[Decorated], Decorated]:
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(f'A {key} is registered under a name of letters, digits and _, as in `("my_name")`.')

    def add(decorated: Decorated) -> Decorated:
        module = sys._getframe(1).f_globals["__name__"]  # the caller's: the function itself may be a library's
        install([Component(key, name, module, as_entry(decorated))])
        return decorated

    return add


def _task_class(task_type: str) -> type[Task]:
    if task_type not in TASK_TYPES:
        raise InputError(f"{task_type!r} is not a task type. {suggest(task_type, TASK_TYPES)}")
    return class_of(task_type)


@dataclass(frozen=True)
class _UserMetric(Metric):
    compute: Callable[[Any, Any], float]

    def score(self, task: Task, predicted: Combined, labels: np.ndarray) -> float:
        if self.uses_probabilities:
            assert isinstance(task, ClassProbabilities)
            assert predicted.probabilities is not None
            given = task.in_label_order(predicted.probabilities)
        else:
            given = task.in_users_type(predicted.decisions)
        try:
            return float(self.compute(_ragged_as_list(task.in_users_type(labels)), _ragged_as_list(given)))
        except Exception as error:  # the user's code may raise anything
            raise InputError(f"The metric {task.metric_name!r} failed: {type(error).__name__}: {error}") from error


def _ragged_as_list(rows: np.ndarray) -> np.ndarray | list[Any]:
    """seqeval's metrics take lists, where scikit-learn's take arrays."""
    return list(rows) if rows.dtype == object else rows


def _class_loss(
    function: Callable[..., Tensor], output: Output, labels: Tensor, task: TaskTraining, settings: Values
) -> Tensor:
    losses = function(output.scores, labels)
    if settings["class_balance"] and not losses.ndim:
        raise InputError(
            f"`class_balance` needs a loss per example, and {settings['class_loss']!r} returned one number. "
            'With PyTorch\'s losses, give `reduction="none"`.'
        )
    return (losses * class_weights(labels, task, settings)).mean()


def _value_loss(
    function: Callable[..., Tensor], output: Output, labels: Tensor, task: TaskTraining, settings: Values
) -> Tensor:
    return function(output.scores[:, 0], standardised(labels, task)[:, 0]).mean()


_LOSS_ADAPTERS = {"class_loss": _class_loss, "regression_loss": _value_loss}


def _on_padded(function: Callable[[Tensor, Tensor], Tensor], states: Tensor, layout: Layout) -> Tensor:
    [block] = layout.one_block.pad(states)  # (sequences, tokens, width)
    [mask] = layout.one_block.masks
    vectors = function(block, mask)
    if vectors.shape[1:] != block.shape[2:]:
        raise InputError(
            f"Your pooling or head must give one vector of width {block.shape[2]} per sequence, "
            f"and gave the shape {tuple(vectors.shape)}."
        )
    return vectors


class _UserHead(Head):
    reads_sequence = True
    uses_pooling = False
    can_tag = False
    new_layers: ClassVar[Callable[[int, float], nn.Module]]

    def __init__(self, shape: BertShape, dropout: float) -> None:
        super().__init__(shape, dropout)
        self.layers = type(self).new_layers(shape.hidden_size, dropout)

    def forward(self, states: Tensor, layout: Layout, pool: PoolingFunction) -> Tensor:
        return _on_padded(self.layers, states.float(), layout)
