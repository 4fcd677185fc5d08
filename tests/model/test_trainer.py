import time

import pytest
import torch

from model.objectives.metrics import baseline
from model.training.scoring import prediction_cost
from model.training.trainer import DevResult, TrainingFailed
from tests.toys import same_weights


def trained(trainer):
    list(trainer)
    return trainer.scored


def test_the_same_seed_gives_the_same_weights(new_trainer):
    assert same_weights(trained(new_trainer(seed=1)), trained(new_trainer(seed=1)))
    assert not same_weights(trained(new_trainer(seed=1)), trained(new_trainer(seed=2)))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"precision": "bf16"},
        {"precision": "fp16"},
        {"precision": "fp16", "clip": 0},
        {"averaging": 0.5, "loss_weighting": "uncertainty"},
        {"freeze_layers": 1, "batch_size": 100, "each_task": {"pair_order": "both"}},
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(new_trainer, changes):
    settings = {"steps": 9, "evaluations": 2, "sampling": "annealed"} | changes
    first, second = new_trainer(**settings), new_trainer(**settings)
    for _ in range(4):
        first.advance()
    second.load_state_dict(first.state_dict())
    assert same_weights(trained(second), trained(new_trainer(**settings)))


def test_a_checkpoint_names_the_optimisers_live_tensors_by_parameter_index(new_trainer):
    trainer, resumed = new_trainer(), new_trainer()
    trainer.advance()
    parameters = [parameter for group in trainer.optimiser.param_groups for parameter in group["params"]]
    live = {
        f"optimiser.{index}.{stored}": trainer.optimiser.state[parameter][name].data_ptr()
        for index, parameter in enumerate(parameters)
        if parameter.grad is not None
        for stored, name in {"first": "exp_avg", "second": "exp_avg_sq", "step": "step"}.items()
    }
    state = trainer.state_dict()
    assert live and live == {key: tensor.data_ptr() for key, tensor in state.items() if key.startswith("optimiser.")}
    resumed.load_state_dict(state)
    assert not {tensor.data_ptr() for tensor in resumed.optimiser.flat_state().values()} & set(live.values())


def test_the_clip_limit_scales_with_the_tasks_weight(new_trainer):
    trainer = new_trainer(clip=0.01, precision="fp32", each_task={"weight": 3})
    trainer.advance()
    gradients = [parameter.grad.to_dense() for parameter in trainer.network.parameters() if parameter.grad is not None]
    assert torch.nn.utils.get_total_norm(gradients).item() == pytest.approx(0.03, rel=1e-3)


def test_accumulation_keeps_the_effective_batch(new_trainer):
    [whole], [split] = (list(new_trainer(accumulation=parts, dropout=0)) for parts in (1, 3))
    assert split.losses == pytest.approx(whole.losses, abs=1e-4)


def test_running_out_of_memory_splits_the_batch(new_trainer):
    def refuse_large(network, arguments):
        if network.training and len(arguments[1]) > 2:
            raise torch.OutOfMemoryError("out of memory")

    trainer = new_trainer()
    trainer.network.register_forward_pre_hook(refuse_large)
    assert same_weights(trained(trainer), trained(new_trainer(accumulation=4)))


def test_fit_keeps_the_best_evaluation_not_the_last(new_trainer):
    trainer = new_trainer(evaluations=3)
    scores = iter([0.5, 0.8, 0.6])
    seen = []

    def evaluate(network):
        seen.append(network.encoder.layers[0].expand.weight.clone())
        return DevResult({"mean": next(scores)}, {}, None)

    trainer._evaluate = evaluate
    assert trainer.fit().step == 4
    assert torch.equal(trainer.network.encoder.layers[0].expand.weight, seen[1])
    assert not torch.equal(seen[1], seen[2])


def test_a_loss_that_is_not_a_number_fails_the_run(new_trainer):
    with pytest.raises(TrainingFailed, match="NaN"):
        new_trainer(lr=1e30).fit()


def test_biases_and_norms_are_not_decayed(new_trainer):
    trainer = new_trainer(weight_decay=0.5)
    decay = {
        id(tensor): group["weight_decay"] for group in trainer.optimiser.param_groups for tensor in group["params"]
    }
    for name, parameter in trainer.network.named_parameters():
        assert decay[id(parameter)] == (0 if "bias" in name or "norm" in name else 0.5), name


def test_training_learns_every_task_of_the_sample(new_trainer, examples):
    dev = new_trainer(steps=300, batch_size=16, lr=1e-2, sampling="annealed").fit().dev
    assert dev.train_scores["mean"] > 0.75
    assert dev.scores["mean"] > 0.5
    for item in examples:
        assert dev.scores[item.task.name] > baseline(item.task, item.dev.labels) + 0.1, item.task.name


@pytest.mark.parametrize(("clip", "momentum"), [(0, 0.9), (0.05, 0.5)])
def test_a_step_is_pytorchs_clipping_and_adamw(new_trainer, clip, momentum):
    settings = {"clip": clip, "momentum": momentum, "precision": "fp32", "scheduler": "constant", "warmup": 0}
    ours, plain = (new_trainer(**settings) for _ in range(2))
    groups = [
        {"params": group["params"], "lr": group["peak_lr"], "weight_decay": group["weight_decay"]}
        for group in plain.optimiser.param_groups
    ]
    reference = torch.optim.AdamW(groups, betas=(momentum, 0.999))

    def update(mean_weight):
        words = plain.network.encoder.word_embeddings().weight
        words.grad = words.grad.to_dense()
        if clip:
            torch.nn.utils.clip_grad_norm_(plain.network.parameters(), clip)
        reference.step()

    plain._update = update
    for _ in range(4):
        ours.advance()
        plain.advance()
    # The keys' bias has no true gradient, so Adam turns its rounding errors into whole steps.
    given, wanted = (
        {name: tensor.view(3, -1)[::2] if name.endswith("qkv.bias") else tensor for name, tensor in weights.items()}
        for weights in (ours.network.state_dict(), plain.network.state_dict())
    )
    torch.testing.assert_close(given, wanted, atol=2e-4, rtol=0)


def test_frozen_layers_have_no_dropout_from_the_first_step(new_trainer):
    trainer = new_trainer(freeze_layers=1)
    trainer.advance()
    assert [stage.training for stage in trainer.network.encoder.stages()[:3]] == [False, False, True]


def test_latency_on_a_cpu_is_the_processor_time_of_one_thread(new_trainer, tokens, monkeypatch):
    network = new_trainer().network
    threads = []
    before = torch.get_num_threads()
    network.register_forward_pre_hook(lambda *_: threads.append(torch.get_num_threads()))
    monkeypatch.setattr(time, "thread_time", lambda: 0.007 * len(threads))
    assert set(prediction_cost(network, tokens).milliseconds.values()) == {7.0}
    assert (set(threads), torch.get_num_threads()) == ({1}, before)
