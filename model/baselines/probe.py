"""A frozen probe (Alain and Bengio, 2016): a linear model on the mean token states of a pretrained encoder.

It is an ordinary `Network`, so it can be saved, ensembled, served and exported.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from model.baselines.linear import Fit, Linear, best_fit, with_offsets
from model.batching.tokens import TokenTable
from model.config import TaskConfig, TrialConfig
from model.data.folds import Fold
from model.data.ragged import flat
from model.encoder.pretrained import Pretrained
from model.hardware.devices import choose_device
from model.heads.output import Output
from model.heads.pairs import FEATURES
from model.network import Network
from model.objectives.losses import task_loss
from model.tasks.base import Task
from model.tasks_file.task_data import TaskTokens

_PAIR_FEATURES = ("uv_diff", "product", "cosine")
_PENALTIES = (3.0, 0.3, 0.03, 3e-3, 3e-4)
_ITERATIONS = 30
TEXTS_AT_ONCE = 256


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
    chosen = {}
    fits = {}
    for item in data:
        name = item.task.name
        chosen[name], fits[name] = max(_fits(embedder, item, between_parts), key=lambda pair: pair[1].score)
    probe = network(chosen)
    for name, fit in fits.items():
        weight, bias = map(torch.from_numpy, fit.model)
        probe.head(name).output.load_state_dict({"weight": weight.T, "bias": bias})
    probe.tasks = [item.task.tuned([fits[item.task.name].outputs], item.dev.labels) for item in data]
    return probe, {name: fit.outputs for name, fit in fits.items()}


def _fits(embedder: Network, item: TaskTokens, between_parts: Callable[[], None]) -> Iterator[tuple[str, Fit]]:
    """The best fit for each kind of features."""
    task = item.task
    settings = embedder.settings[task.name]
    train = item.train
    vectors = [_vectors(embedder, task, rows.tokens, between_parts) for rows in (train, item.dev)]
    places = train.tokens.by_example(np.arange(vectors[0].shape[1]))  # for tagging, those of a row's words

    def path(known: Tensor, new: Tensor, fold: Fold) -> Iterator[tuple[Linear, np.ndarray]]:
        labels = torch.tensor(flat(train.labels[fold.train]), device=embedder.device)
        rows = torch.from_numpy(flat(places[fold.train]))
        for weight, bias in _penalised_fits(known[rows], labels, task, settings, between_parts):
            scores = item.dev.tokens.by_example((new @ weight.T + bias).cpu().numpy())
            yield Linear(weight.T.cpu().numpy(), bias.cpu().numpy()), scores[fold.dev]

    for kind in _PAIR_FEATURES if task.paired else _PAIR_FEATURES[:1]:
        known, new = (FEATURES[kind].combine(*texts) if task.paired else texts[0] for texts in vectors)
        fitting = partial(path, known, new)
        found = best_fit(task, item.dev.labels, len(train.labels), item.folds, fitting, stops_early=True)
        yield kind, with_offsets(task, found, item.dev.tokens.offsets, item.dev.labels)


def _vectors(embedder: Network, task: Task, examples: TokenTable, between_parts: Callable[[], None]) -> Tensor:
    """Shaped (texts per example, examples or words, width)."""
    embed = embedder.embed if examples.words is None else partial(embedder.head_vectors, task.name)
    texts = examples.apart()
    parts = []
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        between_parts()
        parts.append(torch.from_numpy(embed(texts.take(slice(start, start + TEXTS_AT_ONCE)))))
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
