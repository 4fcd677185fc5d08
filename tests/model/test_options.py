"""Every option works, and every key matters. The cases come from the config, so a new one is tested at once."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import model
from model.bundle import Member, save_model
from model.config import TaskConfig, TrialConfig
from model.encoder.pretrained import load_pretrained
from model.errors import InputError
from model.heads import pairs
from model.heads.layers import HEADS
from model.predictor import Predictor
from model.tasks_file.loading import load_tasks
from model.tasks_file.task_data import tokenise
from model.training.distillation import new_student
from model.training.supervised import build_trainer
from model.utils.settings import OneOf
from tests.toys import few_shot_tasks, toy_config, write_toy_encoder

SIAMESE = {"pair": "siamese"}
# Per key: a value other than the default, and what else must be set for the key to apply.
TRIAL_CASES = {
    "frozen": (True, {}),
    "adapter": ("pal", {}),
    "sampling": ("all", {}),
    "loss_weighting": ("uncertainty", {}),
    "scheduler": ("cosine", {}),
    "precision": ("bf16", {}),
    "adapter_size": (4, {"adapter": "task_pal"}),
    "steps": (7, {}),
    "epochs": (2, {"steps": None, "epochs": 1}),
    "batch_size": (4, {}),
    "accumulation": (2, {}),
    "lr": (1e-2, {}),
    "head_lr_factor": (3, {}),
    "layer_decay": (0.7, {}),
    "freeze_layers": (1, {}),
    "warmup": (0.5, {}),
    "weight_decay": (0.3, {}),
    "momentum": (0.5, {}),
    "dropout": (0.2, {}),
    "rdrop": (1, {}),
    "averaging": (0.3, {}),
    "clip": (0.1, {}),
    "max_length": (12, {}),
    "long_text": ("ends", {"max_length": 12}),
    "evaluations": (2, {}),
    "seed": (1, {}),
}
TASK_CASES = {
    "pair": ("siamese", {}),
    "pair_order": ("shuffled", {}),
    "head": ("linear", {}),
    "regression_loss": ("l1", {}),
    "class_loss": ("ordinal", {}),
    "features": ("uv", SIAMESE),
    "pooling": ("cls", {}),
    "label_smoothing": (0.1, {}),
    "class_balance": (1, {}),
    "contrastive": (True, {}),
    "ranking_weight": (0.2, SIAMESE),
    "threshold": (0.8, SIAMESE | {"regression_loss": "cosine_embedding"}),
    "max_layers": (1, {}),
    "top_layers": (1, {}),
    "extra_data": (True, {}),
    "extra_until": (0.5, {"extra_data": True}),
    "weight": (2, {"task": "sentiment"}),
}
FEW_SHOT_CASES = {"projection_size": 3, "distance": "cosine", "temperature": 3, "shots": 3}


@pytest.fixture(scope="module")
def data(examples, pretrained):
    """Eight rows a task, as both train and dev, and eight extra ones."""
    few = [
        replace(item, task=item.task.model_copy(update={"extra": ["more"]}), train=own, dev=own, extra=extra)
        for item in examples
        for own, extra in [(item.train.take(np.arange(8)), item.train.take(np.arange(8, 16)))]
    ]
    return tokenise(few, pretrained.vocabulary)


def outcome(config, pretrained, data):
    evaluations = build_trainer(config, pretrained, data, "cpu")
    return [[values.tolist() for values in evaluation.dev.predictions.values()] for evaluation in evaluations]


@pytest.mark.parametrize("key", sorted(TrialConfig.model_fields.keys() - {"task", "encoder"}))
def test_every_trial_key_takes_effect(key, pretrained, data):
    value, context = TRIAL_CASES[key]
    before, after = (toy_config(**settings) for settings in (context, context | {key: value}))
    assert outcome(before, pretrained, data) == outcome(before, pretrained, data) != outcome(after, pretrained, data)


@pytest.mark.parametrize("key", sorted(TaskConfig.model_fields.keys() - FEW_SHOT_CASES.keys()))
def test_every_task_key_takes_effect(key, pretrained, data):
    value, context = TASK_CASES[key]
    context = dict(context)
    only = context.pop("task", None)
    after = toy_config(task={only: {key: value}}) if only else toy_config(context | {key: value})
    assert outcome(toy_config(context), pretrained, data) != outcome(after, pretrained, data)


@pytest.mark.parametrize("key", FEW_SHOT_CASES)
def test_every_few_shot_key_takes_effect(key, pretrained, tmp_path):
    episodic = tokenise(load_tasks(few_shot_tasks(tmp_path)), pretrained.vocabulary)
    before, after = (
        TrialConfig(steps=3, batch_size=9, evaluations=1, task={"mood": TaskConfig(**{"shots": 2} | own)})
        for own in ({}, {key: FEW_SHOT_CASES[key]})
    )
    assert outcome(before, pretrained, episodic) != outcome(after, pretrained, episodic)


def test_the_encoder_key_takes_effect(pretrained, data, tmp_path):
    other = load_pretrained(write_toy_encoder(tmp_path, seed=1))
    assert outcome(toy_config(), pretrained, data) != outcome(toy_config(), other, data)


def every_option():
    yield pytest.param({}, id="defaults")
    for settings, cases in ((TrialConfig, TRIAL_CASES), (TaskConfig, TASK_CASES)):
        for key, (value, context) in cases.items():
            named = settings.marker(key, OneOf)
            if key in ("steps", "epochs", "extra_data", "extra_until", "weight", "batch_size", "threshold", "lr"):
                continue
            for option in named.table if named else [value]:
                needs = (named.needs or {}).get(option, {}) if named else {}
                values = context | {other: allowed[0] for other, allowed in needs.items()} | {key: option}
                if values != {key: settings.model_fields[key].default}:
                    given = values if settings is TrialConfig else {"each_task": values}
                    yield pytest.param(given, id=f"{key}={option}")


@pytest.mark.parametrize("settings", list(every_option()))
@pytest.mark.slow
def test_every_option_overfits_and_survives_saving(settings, pretrained, data, examples, tmp_path):
    pace = {"steps": 300, "lr": 2e-2} if settings.get("frozen") else {"steps": 180, "lr": 1e-2}
    trainer = build_trainer(toy_config(**pace | {"dropout": 0.01} | settings), pretrained, data, "cpu")
    best = trainer.fit()
    by_threshold = settings.get("each_task", {}).get("regression_loss") == "cosine_embedding"
    assert min(best.dev.scores.values()) > (0.75 if by_threshold else 0.87), best.dev.scores

    save_model(tmp_path / "model", trainer.network, pretrained.vocabulary)
    loaded = model.load(tmp_path / "model", "cpu")
    for item in examples:
        frame = loaded.predict(item.train.texts[:8], item.task.name)
        predicted = frame.filter(like="probability_") if item.task.classes else frame["prediction"]
        assert np.array_equal(predicted.to_numpy(), best.dev.predictions[item.task.name])


@pytest.mark.parametrize("pair", pairs.PAIR_MODES)
@pytest.mark.parametrize("head", HEADS)
def test_an_example_gives_the_same_output_alone_and_in_a_batch(head, pair, new_trainer, tokens):
    settings = {"each_task": {"head": head, "pair": pair}, "adapter": "pal", "steps": 3}
    if head not in pairs.NEEDS.get(pair, {}).get("head", HEADS):
        with pytest.raises(InputError, match="needs `head`"):
            new_trainer(**settings)
        return
    trainer = new_trainer(**settings)
    list(trainer)
    network = trainer.network.eval()
    rows = tokens[1].dev.tokens.take(np.arange(12))
    assert len(set(rows.lengths.ravel())) > 3
    alone = [network("paraphrase", rows.take(np.array([row]))).scores for row in range(12)]
    torch.testing.assert_close(torch.cat(alone), network("paraphrase", rows).scores, atol=1e-5, rtol=0)


def changed_parameters(trainer):
    before = {name: tensor.clone() for name, tensor in trainer.network.state_dict().items()}
    list(trainer)
    return {name for name, tensor in trainer.network.state_dict().items() if not torch.equal(tensor, before[name])}


def test_frozen_layers_and_untrained_tasks_stay_as_they_were(new_trainer):
    changed = changed_parameters(new_trainer(freeze_layers=1, task={"paraphrase": {"weight": 0}}))
    assert {"encoder.layers.1.expand.weight", "heads.0.output.weight"} <= changed
    assert not any(name.startswith(("encoder.embeddings", "encoder.layers.0", "heads.1")) for name in changed)
    changed = changed_parameters(new_trainer(frozen=True, task={"sentiment": {"top_layers": 1}}))
    assert {name.split(".")[0] for name in changed} == {"heads", "top_layers"}


@pytest.mark.parametrize("own", [{}, {"pooling": "cls"}, {"top_layers": 1}, {"pooling": "layer_mean", "top_layers": 2}])
def test_max_layers_gives_the_outputs_of_an_encoder_that_ends_there(own, new_trainer, tokens):
    cut = new_trainer(each_task=own | {"max_layers": 1}).network.eval()
    short = new_trainer(each_task=own | {"top_layers": 0}).network.eval()
    del short.encoder.layers[1:]
    assert torch.equal(cut("sentiment", tokens[0].dev.tokens).scores, short("sentiment", tokens[0].dev.tokens).scores)


def test_layers_above_max_layers_are_neither_trained_nor_lent(new_trainer, pretrained, tmp_path):
    trainer = new_trainer(
        task={"sentiment": {"max_layers": 1}, "paraphrase": {"weight": 0}, "similarity": {"weight": 0}}
    )
    changed = changed_parameters(trainer)
    assert {name.split(".")[2] for name in changed if name.startswith("encoder.layers")} == {"0"}
    answers = []
    for _ in range(2):
        save_model(tmp_path / "model", trainer.network, pretrained.vocabulary)
        answers.append(model.few_shot(tmp_path / "model", ["a good film", "a bad film"], "ab").predict(["good"]))
        trainer.network.encoder.layers[1].expand.weight.data.normal_()
    assert answers[0].equals(answers[1])


def test_a_student_runs_every_layer_for_a_task_that_its_start_did_not_train(new_trainer, pretrained):
    network = new_trainer(task={"sentiment": {"max_layers": 1}, "paraphrase": {"weight": 0, "max_layers": 1}}).network
    members = [Member(network, pretrained.vocabulary), Member(new_trainer().network, pretrained.vocabulary)]
    student = new_student(Predictor(members), None, {})
    assert [own["max_layers"] for own in student.network.settings.values()] == [1, None, None]
    assert all(own["weight"] for own in student.network.settings.values())


@pytest.mark.parametrize("adapter", ["pal", "task_pal"])
def test_a_new_pal_leaves_the_encoder_as_it_is(adapter, new_trainer, tokens):
    plain, adapted = (new_trainer(adapter=name).network.eval() for name in ("none", adapter))
    assert torch.equal(
        plain("sentiment", tokens[0].dev.tokens).scores, adapted("sentiment", tokens[0].dev.tokens).scores
    )


def test_layer_decay_by_hand(new_trainer):
    trainer = new_trainer(lr=1.0, layer_decay=0.5, head_lr_factor=3, each_task={"top_layers": 2})
    rates = {parameter: group["peak_lr"] for group in trainer.optimiser.param_groups for parameter in group["params"]}
    network = trainer.network
    layers = [*network.encoder.layers, *network.top_layers[0]]
    modules = [network.encoder.embeddings.words, *(layer.expand for layer in layers), network.heads[0].output]
    assert [rates[module.weight] for module in modules] == [0.25, 0.5, 1, 0.5, 1, 3]


def test_layer_decay_counts_from_the_highest_layer_in_use(new_trainer):
    trainer = new_trainer(lr=1.0, layer_decay=0.5, each_task={"max_layers": 1, "top_layers": 1})
    rates = {parameter: group["peak_lr"] for group in trainer.optimiser.param_groups for parameter in group["params"]}
    encoder = trainer.network.encoder
    [copy] = trainer.network.top_layers[0]
    modules = [encoder.embeddings.words, encoder.layers[0].expand, copy.expand]
    assert [rates[module.weight] for module in modules] == [0.5, 1, 1]


def test_a_full_length_average_is_the_mean_of_every_step(new_trainer):
    trainer = new_trainer(averaging=1)
    seen = []
    while not trainer.done:
        trainer.advance()
        seen.append(trainer.network.encoder.layers[0].expand.weight.detach().clone())
    torch.testing.assert_close(trainer.scored.encoder.layers[0].expand.weight, torch.stack(seen).mean(dim=0))


def test_a_task_with_nothing_to_train_is_scored_by_the_frozen_encoders_cosine(new_trainer, tokens):
    settings = SIAMESE | {"head": "linear", "regression_loss": "cosine_embedding"}
    trainer = new_trainer(frozen=True, precision="fp16", each_task=settings)
    dev = tokens[2].dev
    first, second = torch.from_numpy(trainer.network.embed(dev.tokens.apart())).chunk(2)
    expected = np.corrcoef(torch.cosine_similarity(first, second), dev.labels)[0, 1]
    assert trainer.fit().dev.scores["similarity"] == pytest.approx(expected, abs=1e-3)
