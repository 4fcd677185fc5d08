"""A student learns what its teacher knows."""

import numpy as np
import pytest

from model.bundle import Member
from model.predictor import Predictor
from model.training.distillation import build_distiller, new_student


@pytest.fixture(scope="module")
def teacher(new_trainer, pretrained):
    trainer = new_trainer(steps=240, batch_size=16, dropout=0, lr=1e-2)
    list(trainer)
    return Predictor([Member(trainer.network, pretrained.vocabulary)])


def test_a_new_student_comes_close_to_its_teacher_in_every_task(teacher, pretrained, examples):
    student = new_student(teacher, pretrained, {"steps": 240, "lr": 1e-2, "evaluations": 1, "precision": "fp32"})

    def distances():
        pairs = {
            item.task.name: [
                predictor.outputs(item.task, item.train.texts)[0] for predictor in (teacher, Predictor([student]))
            ]
            for item in examples
        }
        return {name: np.abs(first - second).mean() for name, (first, second) in pairs.items()}

    before = distances()
    list(build_distiller(teacher, student, examples, {}))
    ratios = {name: distance / before[name] for name, distance in distances().items()}
    assert max(ratios.values()) < 0.5, ratios
