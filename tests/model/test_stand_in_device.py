"""Every option of `full.yaml` on a stand-in for a GPU, where a tensor on the wrong device or a hidden wait shows."""

from dataclasses import replace
from itertools import count
from random import Random

import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook

from model.config import values_in_effect
from model.tasks_file.loading import load_tasks
from model.training import fast_path
from model.training.scoring import Scoring, prediction_cost
from model.training.supervised import build_trainer
from search.space.distributions import Choice, Range, walk
from search.space.file import load_space
from tests.stand_in import DEVICE, stand_in_device
from tests.toys import ROOT, SAMPLE_TASKS, toy_config

pytestmark = pytest.mark.filterwarnings("ignore:.*to a meta parameter")

SPACE = load_space(ROOT / "spaces/full.yaml", [], SAMPLE_TASKS).trial
TASKS = [item.task.model_copy(update={"extra": ["more"]}) for item in load_tasks(SAMPLE_TASKS)]
OPTIONS = {
    (key, option)
    for block in SPACE.blocks().values()
    for key, span in walk(block)
    if isinstance(span, Choice) and key != "steps"
    for option in span.options
}


def options_of(config):
    return {(name.rpartition(".")[2], value) for name, value in values_in_effect(config, TASKS).items()}


def covering_configs():
    """A few draws from the space that have, between them, each of its options in effect."""
    random = Random(0)

    def pick(dimension):
        span = dimension.distribution
        return random.uniform(span.low, span.high) if isinstance(span, Range) else random.choice(list(span.options))

    draws = [SPACE.draw(TASKS, pick, seed=0) for _ in range(100)]
    candidates = [(options_of(config), config) for config in draws]
    missing = set(OPTIONS)
    chosen = []
    while missing:
        options, config = max(candidates, key=lambda candidate: len(candidate[0] & missing))
        assert options & missing, f"no draw has {missing}"
        missing -= options
        chosen.append(config)
    return chosen


CONFIGS = covering_configs()


@pytest.fixture(scope="module")
def data(tokens):
    """The second half of each task's rows serves as its extra source."""
    return [
        replace(item, task=task, own_rows=item.own_rows // 2, dev=item.dev.take(slice(6)))
        for item, task in zip(tokens, TASKS, strict=True)
    ]


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(fast_path, "find_problem", lambda *arguments: None)  # it compares values
    with stand_in_device() as device:
        yield device


def train_on(device, trainer):
    """Take steps until every task has had one, and return the waits."""
    device.waits.clear()
    trained = set()
    trainer.network.register_forward_pre_hook(lambda network, arguments: trained.add(arguments[0]))
    for step in count(trainer.step):
        assert trainer.advance() is None, f"step {step} has an evaluation"
        if len(trained) == len(TASKS):
            return list(device.waits)


@pytest.mark.parametrize("path", ["plain", "replayed"])
@pytest.mark.parametrize("config", CONFIGS)
def test_a_step_never_waits_and_a_trial_is_scored_saved_and_resumed(config, path, device, pretrained, data):
    config = config.model_copy(update={"steps": 40, "evaluations": 1, "max_length": 8, "precision": "bf16"})

    def new_trainer():
        trainer = build_trainer(config, pretrained, data, DEVICE)
        trainer.use_path(path)
        return trainer

    trainer = new_trainer()
    assert train_on(device, trainer) == []
    assert trainer.path.name == path, trainer.path.problem

    checkpoint = {name: tensor.cpu() for name, tensor in trainer.state_dict().items()}
    resumed = new_trainer()
    resumed.load_state_dict(checkpoint | {"step": torch.tensor(38)})  # by when any extra rows have been dropped
    assert {tensor.device.type for tensor in resumed.optimiser.flat_state().values()} == {DEVICE}

    device.waits.clear()
    assert resumed.train_for(seconds=0) is None
    assert device.waits == ["a copy to the host"], "a progress report reads the losses, and nothing else"
    evaluation = resumed.advance()
    assert {name: len(rows) for name, rows in evaluation.dev.predictions.items()} == {task.name: 6 for task in TASKS}


def test_a_split_ranking_loss_never_waits(device, pretrained, data):
    config = toy_config(steps=40, evaluations=1, accumulation=2, each_task={"pair": "siamese", "ranking_weight": 0.5})
    assert train_on(device, build_trainer(config, pretrained, data, DEVICE)) == []


@pytest.mark.parametrize(
    "hidden_wait",
    [
        lambda scores: scores * scores.max().item(),
        lambda scores: scores if scores.isfinite().all() else None,
        lambda scores: scores + torch.ones(1).to(scores.device),
        lambda scores: scores + torch.ones(1).to(scores.device, non_blocking=True),
    ],
)
def test_the_stand_in_shows_a_hidden_wait(hidden_wait, device, pretrained, data):
    trainer = build_trainer(CONFIGS[0].model_copy(update={"max_length": 8}), pretrained, data, DEVICE)
    trainer.network.heads[0].output.register_forward_hook(lambda layer, inputs, scores: hidden_wait(scores))
    assert train_on(device, trainer)


def test_the_stand_in_refuses_a_tensor_on_the_host(device):
    with pytest.raises(RuntimeError, match="on the host and on the device"):
        torch.ones(3, device=DEVICE).index_select(0, torch.arange(2))


@pytest.mark.parametrize(("serve_on", "timed_on"), [("cpu", "cpu"), ("cuda", DEVICE)])
def test_a_row_is_timed_where_the_model_will_serve(serve_on, timed_on, device, pretrained, data):
    network = build_trainer(toy_config(adapter="task_pal", adapter_size=12), pretrained, data, DEVICE).network
    seen = set()
    with register_module_forward_hook(lambda module, *_: seen.update(own.device.type for own in module.parameters())):
        cost = prediction_cost(network, data, Scoring(serve_on=serve_on))
    assert (seen, network.device.type) == ({timed_on}, DEVICE)
    assert min(cost.milliseconds.values()) > 0
