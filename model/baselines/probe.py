"""A frozen probe (Alain and Bengio, 2016): a linear model on the mean token states of a pretrained encoder.

It is an ordinary `Network`, so it can be saved, ensembled, served and exported.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from model.batching.tokens import TokenTable
from model.config import TaskConfig, TrialConfig
from model.data.ragged import flat
from model.encoder.pretrained import Pretrained
from model.hardware.devices import choose_device
from model.heads.output import Output
from model.heads.pairs import FEATURES
from model.network import Network
from model.objectives import metrics
from model.objectives.losses import task_loss
from model.tasks.base import Task
from model.tasks_file.task_data import TaskTokens

_PAIR_FEATURES = ("uv_diff", "product", "cosine")
_PENALTIES = (3.0, 0.3, 0.03, 3e-3, 3e-4)
_ITERATIONS = 30
_TEXTS_AT_ONCE = 256


@dataclass(frozen=True)
class _Fit:
    merit: float
    features: str
    weight: Tensor
    bias: Tensor
    outputs: np.ndarray


def fit_probe(
    pretrained: Pretrained,
    encoder: str,
    data: Sequence[TaskTokens],
    max_length: int,
    device: str | None = None,
    between_parts: Callable[[], None] = lambda: None,
) -> tuple[Network, dict[str, np.ndarray]]:
    """Fit each task's output layer. Its L2 penalty, and the features of a pair, are chosen on dev.

    Args:
        encoder: The name of `pretrained`, for the network's config.
        between_parts: Called often. It may raise an error to give the work up.

    Returns:
        The network, and its dev outputs by task.
    """
    tasks = [item.task for item in data]
    frozen = pretrained.build()

    def network(features: dict[str, str]) -> Network:
        own = {name: TaskConfig(head="linear", pair="siamese", features=kind) for name, kind in features.items()}
        config = TrialConfig(encoder=encoder, frozen=True, dropout=0, max_length=max_length, task=own)
        return Network(frozen, tasks, config).to(choose_device(device))

    embedder = network({task.name: _PAIR_FEATURES[0] for task in tasks})
    fits = {item.task.name: max(_fits(embedder, item, between_parts), key=lambda fit: fit.merit) for item in data}
    probe = network({name: fit.features for name, fit in fits.items()})
    for name, fit in fits.items():
        probe.head(name).output.load_state_dict({"weight": fit.weight, "bias": fit.bias})
    probe.tasks = [item.task.tuned([fits[item.task.name].outputs], item.dev.labels) for item in data]
    return probe, {name: fit.outputs for name, fit in fits.items()}


def _fits(embedder: Network, item: TaskTokens, between_parts: Callable[[], None]) -> Iterator[_Fit]:
    task = item.task
    settings = embedder.settings[item.task.name]
    vectors = [_vectors(embedder, task, rows.tokens, between_parts) for rows in (item.train, item.dev)]
    labels = torch.tensor(flat(item.train.labels), device=embedder.device)
    for features in _PAIR_FEATURES if task.paired else _PAIR_FEATURES[:1]:
        train, dev = (FEATURES[features].combine(*texts) if task.paired else texts[0] for texts in vectors)
        best = -math.inf
        for weight, bias in _penalised_fits(train, labels, task, settings, between_parts):
            outputs = item.dev.tokens.by_example(task.outputs(dev @ weight.T + bias).cpu().numpy())
            merit = metrics.normalised_score(task, metrics.score_outputs(task, outputs, item.dev.labels))
            yield _Fit(-math.inf if math.isnan(merit) else merit, features, weight, bias, outputs)
            if merit < best:  # a weaker penalty would overfit more
                break
            best = max(best, merit)


def _vectors(embedder: Network, task: Task, examples: TokenTable, between_parts: Callable[[], None]) -> Tensor:
    """Shaped (texts per example, examples or words, width)."""
    embed = embedder.embed if examples.words is None else partial(embedder.embed_words, task.name)
    texts = examples.apart()
    parts = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        between_parts()
        parts.append(torch.from_numpy(embed(texts.take(slice(start, start + _TEXTS_AT_ONCE)))))
    return torch.cat(parts).unflatten(0, (2 if task.paired else 1, -1)).to(embedder.device)


def _penalised_fits(
    features: Tensor, labels: Tensor, task: Task, settings: dict[str, object], between_parts: Callable[[], None]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield a weight and a bias for each penalty, from the strongest. Each fit starts from the last."""
    mean = features.mean(dim=0)
    deviation = features.std(dim=0).clamp(min=1e-6)
    standardised = (features - mean) / deviation
    size = task.output_size(settings)
    start = task.initial_bias(settings)
    weight = features.new_zeros((size, len(mean)), requires_grad=True)
    bias = features.new_tensor(np.zeros(size) if start is None else start, requires_grad=True)

    def minimise(penalty: float) -> None:
        optimiser = torch.optim.LBFGS([weight, bias], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            between_parts()
            optimiser.zero_grad()
            loss = task_loss(Output(standardised @ weight.T + bias, []), labels, task, settings)
            # Divided by the size, as each class's weights are fitted to that share of the rows.
            loss = loss + penalty / size * weight.square().sum()
            loss.backward()
            return loss.detach()

        optimiser.step(objective)

    for penalty in _PENALTIES:
        minimise(penalty)
        unscaled = weight.detach() / deviation
        yield unscaled, bias.detach() - unscaled @ mean
