import math

import pytest
import torch

from model.config import TaskConfig
from model.heads.output import Output
from model.objectives.losses import by_uncertainty, task_loss
from model.objectives.schedules import lr_factor
from model.tasks.classification import Classification
from model.tasks.regression import Regression

VALUES = Regression(name="v", text=["a", "b"], mean=2.0, deviation=2.0, low=0.0, high=5.0)
CLASSES = Classification(name="c", text=["a", "b"], classes=["0", "1", "2"], class_counts=[4, 1, 1], ordered=True)
U, V = torch.tensor([[1.0, 0.0], [1.0, 0.0]]), torch.tensor([[0.6, 0.8], [0.8, 0.6]])  # cosines 0.6 and 0.8


def loss(task, scores, labels, vectors=(U, V), **settings):
    output = Output(torch.tensor(scores), list(vectors))
    return task_loss(output, torch.tensor(labels), task, dict(TaskConfig(**settings))).item()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mse", (0.25 + 4) / 2),
        ("l1", (0.5 + 2) / 2),
        ("smooth_l1", (0.125 + 1.5) / 2),
        ("cosine_embedding", ((1 - 0.6) + 0.8) / 2),
    ],
)
def test_regression_losses_by_hand(name, expected):
    # Labels 4 and 0 standardise to 1 and -1, so the errors are 0.5 and 2.
    assert loss(VALUES, [[0.5], [1.0]], [4.0, 0.0], regression_loss=name) == pytest.approx(expected)


LOGITS = [[math.log(2), 0.0, 0.0]]  # probabilities 1/2, 1/4 and 1/4


def test_class_losses_by_hand():
    assert loss(CLASSES, LOGITS, [1]) == pytest.approx(math.log(4))
    assert loss(CLASSES, LOGITS, [1], label_smoothing=0.3) == pytest.approx(0.1 * math.log(2) + 0.9 * math.log(4))
    assert loss(CLASSES, LOGITS, [1], class_balance=1) == pytest.approx(6 / 3 * math.log(4))
    assert loss(CLASSES, LOGITS, [1], class_loss="ordinal") == pytest.approx(math.log(4) + 0.5**2 + 0.25**2)
    assert loss(CLASSES, LOGITS, [2], class_loss="ordinal") == pytest.approx(math.log(4) + 0.5**2 + 0.75**2)


def test_the_ranking_loss_by_hand():
    # Only the first pair is similar. Its u has scaled cosines 12 with its own v and 16 with the other.
    assert loss(VALUES, [[1.0], [-1.0]], [4.0, 0.0], ranking_weight=0.5) == pytest.approx(math.log(1 + math.e**4) / 2)
    assert loss(VALUES, [[-1.0], [-1.0]], [0.0, 0.0], ranking_weight=0.5) == 0


def test_rdrop_and_uncertainty_by_hand():
    first, second = (Output(torch.tensor([scores]), []) for scores in (LOGITS[0], LOGITS[0][::-1]))
    assert CLASSES.disagreement(first.scores, second.scores).item() == pytest.approx(math.log(2) / 4)
    assert by_uncertainty(torch.tensor(6.0), torch.tensor([math.log(2)])).item() == pytest.approx(3 + math.log(2))


@pytest.mark.parametrize(
    ("name", "quarter", "half"),
    [
        ("constant", 1, 1),
        ("linear", 0.75, 0.5),
        ("cosine", 0.853553, 0.5),
        ("linear_cosine_exp", 0.75 * 0.853553 * 0.562341, 0.25 * 0.316228),
    ],
)
def test_schedules_by_hand(name, quarter, half):
    factors = [lr_factor(name, step, steps=10, warmup=0.2) for step in (0, 1, 2, 4, 6)]
    assert factors == pytest.approx([1 / 3, 2 / 3, 1, quarter, half], abs=1e-6)


def test_a_small_warmup_is_not_rounded_away():
    assert lr_factor("constant", 0, steps=10, warmup=0.01) == 0.5
