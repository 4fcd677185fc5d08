"""The networks that turn a text into the vector that prototypes are made of, and their few-shot accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from model import bundle
from model.batching.tokens import Vocabulary
from model.bundle import Member
from model.config import TaskConfig, TrialConfig
from model.data.episodes import fixed_episodes, rows_by_class
from model.data.examples import Examples
from model.encoder.interface import Encoder
from model.encoder.pretrained import load_pretrained
from model.ensemble.candidates import TaskPredictions
from model.ensemble.estimates import Bootstrap, Estimate
from model.errors import InputError
from model.hardware.devices import choose_device, load_onto
from model.network import Network
from model.objectives.prototypes import query_probabilities
from model.predictor import Predictor, load_predictor
from model.tasks.base import Task
from model.tasks.classification import FewShot
from model.utils.settings import Values

_PLAIN_TASK = FewShot(name="text", text=["text"])
_PLAIN_HEAD = TaskConfig(head="linear", pooling="mean", projection_size=0, distance="cosine", temperature=0.05)

USUAL_SHOTS = (1, 5, 10)


@dataclass(frozen=True)
class Embedder:
    """A model or ensemble, with the few-shot task whose head turns texts into vectors."""

    predictor: Predictor
    task: Task
    """One of the predictor's few-shot tasks."""

    @property
    def method(self) -> str:
        return self.predictor.method

    @property
    def members(self) -> list[Member]:
        return self.predictor.networks(self.task)

    @property
    def settings(self) -> list[Values]:
        return [member.network.settings[self.task.name] for member in self.members]

    def vectors(self, texts: Sequence[tuple[str, ...]]) -> list[np.ndarray]:
        """Each member's vectors for the texts, shaped (texts, width)."""
        return self.predictor.outputs(self.task, texts)


def untrained(name: str | Path, max_length: int = TrialConfig().max_length, device: str | None = None) -> Embedder:
    """An embedder that needs no training: a pretrained encoder with mean pooling and cosine distance."""
    target = choose_device(device)
    pretrained = load_pretrained(name)
    member = _plain(pretrained.build(), pretrained.vocabulary, max_length)
    load_onto(member.network, target)
    return Embedder(Predictor([member]), _PLAIN_TASK)


def open_embedder(source: str | Path, task: str | None = None, device: str | None = None) -> Embedder:
    """Open a model folder or a pretrained encoder. A model with no few-shot task gives its mean-pooled encoders."""
    if not (Path(source) / bundle.MANIFEST).is_file():
        if task:
            raise InputError(f"{source} is not a model folder, so it has no task {task!r}.")
        return untrained(source, device=device)
    predictor = load_predictor(Path(source), device)
    few_shot = [own for own in predictor.tasks.values() if own.episodes]
    if task is None and not few_shot:
        return Embedder(Predictor(list(map(_mean_pooled, predictor.networks())), "mean"), _PLAIN_TASK)
    chosen = few_shot[0] if task is None and len(few_shot) == 1 else predictor.task(task)
    if not chosen.episodes:
        raise InputError(f"{chosen.name} is not a few-shot task. Leave the task out, or name one that is.")
    return Embedder(predictor, chosen)


def _mean_pooled(member: Member) -> Member:
    """A mean-pooling member that reuses this member's encoder, up to the highest layer that a trained task runs."""
    network = member.network
    max_layers = network.depth if network.depth < network.encoder.shape.num_hidden_layers else None
    return _plain(network.encoder, member.vocabulary, network.max_length, max_layers)


def _plain(encoder: Encoder, vocabulary: Vocabulary, max_length: int, max_layers: int | None = None) -> Member:
    head = _PLAIN_HEAD.model_copy(update={"max_layers": max_layers})
    config = TrialConfig(max_length=max_length, task={_PLAIN_TASK.name: head})
    return Member(Network(encoder, [_PLAIN_TASK], config), vocabulary)


def accuracy_by_shots(embedder: Embedder, task: Task, rows: Examples) -> dict[int, Estimate]:
    """Accuracy by number of shots: the task's own, and each of `USUAL_SHOTS` that every class has enough rows for."""
    assert task.episodes
    vectors = embedder.vectors(rows.texts)
    smallest = min(map(len, rows_by_class(rows.labels)))
    found = {}
    for shots in sorted({task.episodes.shots, *(shots for shots in USUAL_SHOTS if shots < smallest)}):
        shape = task.episodes.model_copy(update={"shots": shots})
        episodes = fixed_episodes(rows.labels, shape)
        outputs = [
            query_probabilities(own, rows.labels, episodes, settings, int(np.max(rows.labels)) + 1)
            for own, settings in zip(vectors, embedder.settings, strict=True)
        ]
        predictions = TaskPredictions.of(task.model_copy(update={"episodes": shape}), rows, outputs)
        everyone = {task.name: tuple(range(len(outputs)))}
        found[shots] = Bootstrap([predictions]).estimates(everyone, embedder.method)[task.name]
    return found
