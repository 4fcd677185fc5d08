"""One task's path from encoder states to predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from model.batching.packing import Layout
from model.encoder.dropout import Dropout
from model.encoder.interface import BertShape
from model.heads.layers import HEADS, PoolingFunction
from model.heads.pairs import FEATURES, PAIR_MODES, cosine
from model.tasks.base import Task

_LEAST_SHARE = 1e-9  # a listed class may have no training row


@dataclass(frozen=True)
class Output:
    scores: Tensor
    """Logits shaped (examples, classes), standardised values shaped (examples, 1), or a few-shot task's vectors.

    A tagging task has a row for each word instead of each example.
    """
    vectors: list[Tensor]
    """The vectors before the output layer, each shaped (examples, width): one, or one per stream of a pair."""

    def map(self, function: Callable[[Tensor], Tensor]) -> "Output":
        return Output(function(self.scores), list(map(function, self.vectors)))

    @classmethod
    def joined(cls, parts: Sequence["Output"]) -> "Output":
        streams = zip(*(part.vectors for part in parts), strict=True)
        return cls(torch.cat([part.scores for part in parts]), list(map(torch.cat, streams)))


class TaskHead(nn.Module):
    """One task's layers above the encoder: its head or heads, any pair features, and the output layer."""

    def __init__(self, task: Task, settings: dict[str, Any], shape: BertShape, dropout: float) -> None:
        """`settings` holds the keys of the task's config that apply to it."""
        super().__init__()
        self.task = task
        self.pair = PAIR_MODES[settings.get("pair", "joint")](lambda: HEADS[settings["head"]](shape, dropout))
        # Without `features`, two vectors mean a loss on their cosine.
        self.combine = FEATURES[settings["features"]].combine if "features" in settings else cosine
        by_cosine = self.pair.vectors > 1 and self.combine is cosine
        self.needs_training = not (by_cosine or task.episodes)
        """Whether its answers are noise until it is trained. Distances between vectors mean something before that."""
        self.dropout = Dropout(0.0 if by_cosine else dropout)
        width = self._features([torch.zeros(1, shape.hidden_size)] * self.pair.vectors).shape[1]
        size = task.output_size(settings)
        self.output = nn.Linear(width, size) if size else nn.Identity()
        if by_cosine and (line := task.cosine_line()):
            self._initialise(*line)
        elif (bias := task.initial_bias(settings)) is not None:
            self._initialise(None, bias)

    def forward(self, states: Tensor, layout: Layout, pool: PoolingFunction) -> Output:
        vectors = [vector.float() for vector in self.pair(states, layout, pool)]
        with torch.autocast(states.device.type, enabled=False):  # bf16 would leave a regression 256 levels
            return Output(self.output(self.dropout(self._features(vectors))), vectors)

    @torch.no_grad()
    def ignore_text(self) -> None:
        """Give every row the training labels' shares, or their mean. It needs `needs_training`."""
        assert isinstance(self.output, nn.Linear)
        bias = self.task.initial_bias({"class_balance": 0})
        if bias is None:
            shares = self.task.constant_prediction(np.zeros(1)).probabilities
            bias = np.zeros(1) if shares is None else np.log(shares[0] + _LEAST_SHARE)
        self._initialise(None, bias)
        self.output.weight.zero_()

    @property
    def constant_scores(self) -> Tensor | None:
        """After `ignore_text`, the scores of every row. Otherwise None."""
        ignores_text = isinstance(self.output, nn.Linear) and not self.output.weight.any()
        return cast(Tensor, self.output.bias).detach() if ignores_text else None

    def _features(self, vectors: list[Tensor]) -> Tensor:
        return vectors[0] if len(vectors) == 1 else torch.cat([self.combine(*vectors[:2]), *vectors[2:]], dim=1)

    @torch.no_grad()
    def _initialise(self, weights: np.ndarray | None, bias: np.ndarray) -> None:
        """Start the output layer at values that it would take too long to learn from a random start."""
        assert isinstance(self.output, nn.Linear)
        self.output.bias[:] = torch.from_numpy(bias)
        if weights is not None:
            self.output.weight[:, 0] = torch.from_numpy(weights)
