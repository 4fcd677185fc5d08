"""Knowledge distillation (Hinton et al., 2015): trains a student with the teacher's outputs as its labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from model.batching.sampling import Batch, Source, TaskMixer, plan_steps
from model.batching.tokens import LabelledTokens
from model.bundle import Member
from model.config import TaskConfig, TrialConfig
from model.data.ragged import flat
from model.encoder.pretrained import Pretrained, empty_encoder
from model.hardware.devices import load_onto, to_device
from model.network import Network
from model.predictor import Predictor
from model.tasks.base import Task
from model.tasks.calibration import calibrated
from model.tasks_file.task_data import TaskData, tokenise
from model.training.scoring import evaluate
from model.training.supervised import count_steps
from model.training.trainer import Trainer

Texts = Sequence[tuple[str, ...]]
_MOST_DROPPED = 0.3


def new_student(teacher: Predictor, pretrained: Pretrained | None, changes: Mapping[str, Any]) -> Member:
    """The student to train: new linear heads on `pretrained` if given, or else a copy of the teacher's best member.

    `changes` overrides keys of the student's `TrialConfig`.
    """
    best = teacher.networks()[0]
    tasks = list(teacher.tasks.values())
    config = best.network.config
    settings = {"scheduler": "linear", "dropout": 0.0, "averaging": 0.0, "evaluations": 4, **changes}
    torch.manual_seed(config.seed)
    if pretrained:
        kept = config.model_dump(include={"steps", "epochs", "batch_size", "max_length", "long_text", "seed"})
        heads = {task.name: TaskConfig(head="linear", pair_order=config.of(task).pair_order) for task in tasks}
        network = Network(pretrained.build(), tasks, TrialConfig(**kept | settings, task=heads))
        return Member(load_onto(network, best.network.device), pretrained.vocabulary)
    settings["task"] = {
        name: _made_trainable(own) if name in teacher.tasks and not own.weight else own
        for name, own in config.task.items()
    }
    tasks = [teacher.tasks.get(task.name, task) for task in best.network.tasks]  # the weights have a head for each
    network = Network(
        empty_encoder(best.network.encoder.shape), tasks, TrialConfig.stored(config.model_dump() | settings)
    )
    weights = {name: tensor.to("cpu", copy=True) for name, tensor in best.network.state_dict().items()}
    network.load_state_dict(weights, assign=True)
    return Member(load_onto(network, best.network.device), best.vocabulary)


def _made_trainable(untrained: TaskConfig) -> TaskConfig:
    """Settings that let the student train a task which had weight 0 in the member that it copies.

    `max_layers` is dropped, as it may have been set only to save time, unless `top_layers` ties the task to that depth.
    """
    max_layers = untrained.max_layers if untrained.top_layers else None
    return untrained.model_copy(update={"weight": 1.0, "max_layers": max_layers})


def examples_shown(config: TrialConfig, data: Sequence[TaskData], unlabelled: Mapping[str, Texts]) -> dict[str, int]:
    """How many examples of each task the student will train on."""
    sizes = _sizes(data, unlabelled)
    batches = plan_steps(sizes, config.sampling, count_steps(config, sizes), config.seed).sum(axis=0)
    return {item.task.name: max(int(count) * config.batch_size, 1) for item, count in zip(data, batches, strict=True)}


def _sizes(data: Sequence[TaskData], unlabelled: Mapping[str, Texts]) -> list[int]:
    return [len(item.train) + len(unlabelled.get(item.task.name, [])) for item in data]


def build_distiller(
    teacher: Predictor, student: Member, data: Sequence[TaskData], unlabelled: Mapping[str, Texts]
) -> Trainer:
    """A trainer that fits the student to the teacher's mean outputs on unlabelled and training texts."""
    config = student.network.config
    sizes = _sizes(data, unlabelled)
    counts = examples_shown(config, data, unlabelled)
    random = np.random.default_rng(config.seed)
    sources = []
    for item, size in zip(data, sizes, strict=True):
        shown = _transfer_set(
            item.task, unlabelled.get(item.task.name, []), item.train.inputs, counts[item.task.name], random
        )
        targets = np.mean(teacher.outputs(item.task, shown), axis=0)
        tokens = student.vocabulary.encode_for(item.task, shown, config.tokens_read)
        shuffles = student.network.settings[item.task.name].get("pair_order", "given") != "given"
        sources.append(Source(item.task.name, LabelledTokens(tokens, targets), 1, size, shuffles_pairs=shuffles))
    batches = TaskMixer(sources, config.sampling, count_steps(config, sizes), config.batch_size, config.seed)
    scored = tokenise([replace(item, extra=None) for item in data], student.vocabulary, config.tokens_read)
    return Trainer(student.network, batches, imitation_loss, partial(evaluate, data=scored))


def as_model(student: Member, teacher: Predictor, data: Sequence[TaskData]) -> Predictor:
    """A trained student, or one member of the teacher, as a model of its own.

    If the teacher was calibrated or has a threshold for unsure rows, this gets its own, fitted on dev. If the
    teacher has learned dev, its own fit is kept.
    """
    alone = Predictor([student])
    tasks = {task.name: task for task in student.network.tasks}
    for item in data:
        name = item.task.name
        original = teacher.task(item.task.name)
        task = _always_answering(tasks[name])
        if teacher.has_seen_dev:
            tasks[name] = task.with_tuning(original.tuning)
            continue
        if original.temperature != 1:
            task = calibrated(task, alone.outputs(task, item.dev.inputs), item.dev.labels)
        if "least_confidence" in original.tuning:
            task = _with_threshold(task, alone, teacher, item.dev.inputs)
        tasks[name] = task
    student.network.tasks = list(tasks.values())
    about = {key: value for key, value in teacher.about.items() if key in ("name", "search_id", "refitted", "folds")}
    return Predictor([student], about=about)


def _always_answering(task: Task) -> Task:
    """A copy without any threshold for abstaining or for an out-of-scope class."""
    return task.model_validate(task.model_dump(exclude={"least_confidence", "out_of_scope"}))


def _with_threshold(task: Task, student: Predictor, teacher: Predictor, texts: Texts) -> Task:
    """The student's task, unsure of as many of these rows as the teacher is. Their probabilities differ in scale."""
    original = teacher.task(task.name)
    threshold = original.tuning["least_confidence"]
    out_of_scope = original.tuning.get("out_of_scope")

    def confidence(predictor: Predictor, answering: Task) -> np.ndarray:
        found = predictor.combined(answering, texts)
        return found.lead_over(task.classes.index(out_of_scope)) if out_of_scope else found.decided_probabilities

    unsure = (confidence(teacher, _always_answering(original)) < threshold).sum()
    below, above = np.concatenate([[0], np.sort(confidence(student, task)), [1]])[unsure : unsure + 2]
    if threshold and not below < threshold <= above:
        threshold = float(below + above) / 2
    return task.with_tuning({"least_confidence": threshold, "out_of_scope": out_of_scope})


def _transfer_set(task: Task, new: Texts, known: Texts, count: int, random: np.random.Generator) -> Texts:
    """`count` examples: the new texts, then the training texts, then copies of both with words left out.

    On its training rows a teacher mostly repeats the labels, so unseen text teaches the student more.
    """

    def thinned(text: str) -> str:
        words = text.split()
        kept = random.random(len(words)) >= random.uniform(0, _MOST_DROPPED)
        return " ".join(word for word, keep in zip(words, kept, strict=True) if keep) or text

    def with_thinned_texts(row: tuple[str, ...]) -> tuple[str, ...]:
        [own] = task.texts_in([row])
        return (*map(thinned, own), *row[len(own) :])

    texts = [*new, *known]
    one_pass = np.append(random.permutation(len(new)), len(new) + random.permutation(len(known)))
    order = np.resize(one_pass, count)
    return [texts[row] if place < len(texts) else with_thinned_texts(texts[row]) for place, row in enumerate(order)]


def imitation_loss(network: Network, batch: Batch) -> Tensor:
    """The student's distillation loss on a batch whose `labels` are the teacher's outputs."""
    targets = to_device(flat(batch.labels), network.device)
    task = network.head(batch.task).task
    return task.imitation_loss(network(batch.task, batch.tokens).scores, targets) * task.loss_scale(batch.labels)
