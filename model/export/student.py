"""Distils one task of any model into a network that transformers' own classifier can hold."""

import math
from collections.abc import Callable
from typing import Any, cast

import torch

from model.batching.packing import Packed
from model.bundle import Member
from model.config import TaskConfig, TrialConfig
from model.encoder.pretrained import Pretrained
from model.encoder.wrapped import WrappedEncoder
from model.export.hub_model import new_classifier
from model.export.standard_head import obstacle, task_encoder
from model.hardware.devices import load_onto
from model.heads.output import Output
from model.network import Network
from model.predictor import Predictor
from model.tasks.base import Task
from model.tasks.capabilities import WordLevel
from model.tasks_file.task_data import TaskData
from model.training.distillation import as_model, build_distiller
from model.training.trainer import Evaluation

_EPOCHS = 2
_FEWEST_STEPS = 200
_MOST_STEPS = 1000
_NEW_HEAD_LR_FACTOR = 10


class StandardNetwork(Network):
    """A network of one task that is transformers' own classifier, for an encoder whose layers are out of our reach."""

    def __init__(self, pretrained: Pretrained, task: Task, config: TrialConfig) -> None:
        encoder = cast(WrappedEncoder, pretrained.build())
        super().__init__(encoder, [task], config)
        self.standard: Any = new_classifier(encoder.shape, encoder.state_dict(), task)
        encoder.model = self.standard.base_model

    def read(self, task: str, tokens: Packed, shortcut: bool = True) -> Output:
        logits = self.standard(**cast(WrappedEncoder, self.encoder).padded(tokens)).logits.float()
        return Output(tokens.layout.one_block.unpad([logits]) if isinstance(self.tasks[0], WordLevel) else logits, [])


def distilled(
    teacher: Predictor, data: TaskData, steps: int | None, watch: Callable[[Evaluation, int], None]
) -> Predictor:
    """A student of the task, which goes on from its best member. `watch` gets each evaluation, and the steps in all."""
    best = teacher.networks(data.task)[0]
    usual = math.ceil(_EPOCHS * len(data.train) / best.network.config.batch_size)
    network = _new_network(best, data.task, steps or min(max(usual, _FEWEST_STEPS), _MOST_STEPS))
    student = Member(load_onto(network, best.network.device), best.vocabulary)
    trainer = build_distiller(teacher, student, [data], {})
    trainer.fit(lambda evaluation: watch(evaluation, trainer.steps))
    student.network.cpu()
    return as_model(student, teacher, [data])


def _new_network(best: Member, task: Task, steps: int) -> Network:
    """It keeps the member's head if that can be converted. Otherwise it has a new one that can."""
    shape, weights = task_encoder(best.network, task)
    pretrained = Pretrained(shape, {name: tensor.cpu().numpy() for name, tensor in weights.items()}, best.vocabulary)
    keeps_head = not obstacle(best.network, task)
    own = best.network.config

    def config(head: str, pooling: str) -> TrialConfig:
        return TrialConfig(
            **own.model_dump(include={"encoder", "batch_size", "max_length"}),
            steps=steps,
            lr=pretrained.usual_lr / 2 if own.frozen else own.lr / 2,
            head_lr_factor=1 if keeps_head else _NEW_HEAD_LR_FACTOR,
            dropout=0,
            task={task.name: TaskConfig(head=head, pooling=pooling)},
        )

    torch.manual_seed(own.seed)
    if shape.transformers_config:
        return StandardNetwork(pretrained, task, config("linear", "mean"))
    if keeps_head:
        network = Network(pretrained.build(), [task], config(own.of(task).head, own.of(task).pooling))
        network.head(task.name).load_state_dict(best.network.head(task.name).state_dict())
        return network
    network = Network(pretrained.build(), [task], config("linear", "mean"))
    return Network(network.encoder, [task], config("linear", "cls")) if obstacle(network, task) else network
