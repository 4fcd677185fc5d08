"""The user's own metrics, losses, poolings and heads, and the predictor as a library."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score
from torch import nn

import model
from model import register
from model.bundle import save_model
from model.ensemble.resampling import Resamples, scorer
from model.objectives import metrics
from model.tasks.predictions import Combined
from model.training.supervised import build_trainer
from model.training.trainer import TrainingFailed
from model.utils.user_code import REGISTERED, import_code
from tests.commands import environment
from tests.toys import same_weights, toy_config

TEXTS = ["A wonderful film.", "The story was dull and the music was a bit slow."]


class Gate(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        self.score = nn.Linear(width, 1)

    def forward(self, states, mask):
        return (self.score(states).masked_fill(~mask[..., None], -torch.inf).softmax(dim=1) * states).sum(dim=1)


@pytest.fixture(autouse=True)
def forgetting():
    yield
    for key in list(REGISTERED):
        register.forget(*key)


def trained(trainer):
    list(trainer)
    return trainer.network


def saved(folder, network, pretrained):
    save_model(folder / "model", network, pretrained.vocabulary)
    return folder / "model"


def test_the_users_copies_of_built_in_methods_train_the_same_network(new_trainer):
    register.loss("my_entropy")(lambda logits, classes: nn.functional.cross_entropy(logits, classes, reduction="none"))
    register.loss("my_mse", "regression")(nn.functional.mse_loss)
    register.pooling("my_mean")(lambda states, mask: (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))
    own = {"class_loss": "my_entropy", "regression_loss": "my_mse", "pooling": "my_mean"}
    built_in = {"regression_loss": "mse", "pooling": "mean"}
    first, second = (new_trainer(each_task=loss, dropout=0).fit().dev.predictions for loss in (own, built_in))
    for task in first:
        assert first[task] == pytest.approx(second[task], abs=1e-3)


def test_a_model_names_the_head_that_it_needs_and_never_imports_it(new_trainer, pretrained, tmp_path, monkeypatch):
    register.head("gate")(Gate)
    network = trained(new_trainer(each_task={"head": "gate"}))
    folder = saved(tmp_path, network, pretrained)
    assert same_weights(model.load(folder).members[0].network, network)
    register.forget("head", "gate")

    manifest = json.loads((folder / "model.json").read_text())
    manifest["code"][0]["module"] = "planted"
    (folder / "model.json").write_text(json.dumps(manifest))
    (folder / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(folder)
    with pytest.raises(model.InputError, match="needs the head 'gate', which the module planted registered"):
        model.load(folder)


def test_a_model_loads_without_the_loss_that_trained_it(new_trainer, pretrained, tmp_path):
    register.loss("mine", "regression")(nn.functional.l1_loss)
    folder = saved(tmp_path, trained(new_trainer(each_task={"regression_loss": "mine"})), pretrained)
    register.forget("regression_loss", "mine")
    assert model.load(folder).predict([TEXTS], "similarity")["prediction"].notna().all()


def test_a_metric_sees_the_users_labels_and_its_failure_spoils_only_a_resample(examples):
    @register.metric("recall_of_neutral")
    def recall(labels, predictions):
        return int((predictions[labels == "neutral"] == "neutral").sum()) / int((labels == "neutral").sum())

    task = examples[0].task.model_copy(update={"metric": "recall_of_neutral"})
    neutral = task.classes.index("neutral")
    labels = np.array([neutral, neutral, neutral - 1])
    predicted = Combined(np.array([neutral, 0, 0]), None)
    assert metrics.score(task, predicted, labels) == 0.5
    scores = scorer(task, predicted, labels)(Resamples(np.array([[2.0, 1, 0], [0, 0, 3]])))
    assert scores == pytest.approx([2 / 3, np.nan], nan_ok=True)
    with pytest.raises(model.InputError, match="'recall_of_neutral' failed: ZeroDivisionError"):
        metrics.score(task, replace(predicted, decisions=predicted.decisions[2:]), labels[2:])


@pytest.mark.parametrize("classes", [["ham", "Spam"], ["low", "mid", "high"], [str(number) for number in range(1, 11)]])
def test_scikit_learns_metrics_read_the_probabilities_of_the_right_classes(examples, classes):
    register.metric("log_loss", probabilities=True)(log_loss)
    task = examples[0].task.model_copy(update={"metric": "log_loss", "classes": classes})
    labels = np.arange(len(classes))
    sure = Combined(labels, np.where(np.eye(len(classes)), 0.99, 0.01 / (len(classes) - 1)))
    assert metrics.score(task, sure, labels) == pytest.approx(-np.log(0.99))
    assert REGISTERED["metric", "log_loss"].module == __name__
    if len(classes) == 2:
        register.metric("log_loss", probabilities=True)(roc_auc_score)
        assert metrics.score(task, sure, labels) == 1


def test_a_metric_may_be_undefined_for_the_baseline_and_such_a_model_is_never_kept(examples, tokens, pretrained):
    register.metric("undefined")(lambda labels, predictions: 1 / (len(set(predictions)) - 1) * np.nan)
    task = examples[0].task.model_copy(update={"metric": "undefined"})
    assert metrics.baseline(task, examples[0].dev.labels) == 0
    register.metric("undefined")(lambda labels, predictions: np.nan)
    with pytest.raises(TrainingFailed, match="its score for sentiment is nan"):
        build_trainer(toy_config(), pretrained, [replace(tokens[0], task=task), *tokens[1:]]).fit()


def test_no_setting_is_recorded_that_the_users_class_loss_ignores(new_trainer):
    register.loss("mine")(nn.functional.cross_entropy)
    trainer = new_trainer(each_task={"class_loss": "mine", "class_balance": 1, "label_smoothing": 0.1})
    assert "label_smoothing" not in trainer.network.settings["sentiment"]
    with pytest.raises(model.InputError, match="`class_balance` needs a loss per example"):
        trainer.fit()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: register.pooling("mean")(torch.mean), "'mean' is built in"),
        (lambda: register.pooling(torch.mean), "registered under a name"),
        (lambda: register.loss("mine", "regresion"), "Did you mean 'regression'"),
        (lambda: register.metric("mine", "regression", probabilities=True), "has no probabilities"),
        (lambda: import_code("missing.py"), "there is no file"),
        (lambda: import_code("no_such_module"), "ModuleNotFoundError"),
    ],
)
def test_a_mistake_in_registering_is_named(attempt, message):
    with pytest.raises(model.InputError, match=message):
        attempt()


def test_a_pooling_of_the_wrong_shape_is_named(new_trainer):
    register.pooling("flat")(lambda states, mask: states.mean(dim=2))
    with pytest.raises(model.InputError, match="one vector of width 16 per sequence"):
        new_trainer(each_task={"pooling": "flat"}).advance()


@pytest.fixture(scope="module")
def plain(tmp_path_factory, new_trainer, pretrained):
    return saved(tmp_path_factory.mktemp("plain"), trained(new_trainer(lr=1e-12)), pretrained)


def test_an_embedding_is_the_mean_of_the_encoders_token_states(plain, encoder, monkeypatch):
    import transformers

    monkeypatch.setattr("model.network.choose_precision", lambda *_: "fp32")
    tokenizer, bert = (kind.from_pretrained(encoder) for kind in (transformers.AutoTokenizer, transformers.AutoModel))
    expected = [bert(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0).tolist() for text in TEXTS]
    vectors = model.load(plain).embed(pd.Series([TEXTS[0], None, TEXTS[1]]))
    assert vectors[::2] == pytest.approx(np.array(expected), abs=1e-4)
    assert np.isnan(vectors[1]).all()


def test_a_predictor_saves_over_a_model_and_over_nothing_else(plain, tmp_path):
    predictor = model.load(plain)
    for _ in range(2):
        predictor.save(tmp_path / "copy")
    assert model.load(tmp_path / "copy").predict(TEXTS, "sentiment").equals(predictor.predict(TEXTS, "sentiment"))
    with pytest.raises(model.InputError):
        predictor.save(tmp_path)
    assert (tmp_path / "copy/model.json").exists()


def test_predicting_imports_none_of_the_searchs_libraries(plain):
    program = "import sys, model; model.load(sys.argv[1]).predict(['good'], 'sentiment'); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program, plain], env=environment(), text=True).split()
    assert "torch" in imported
    assert not {"duckdb", "ray", "optuna", "mlflow", "search"} & set(imported)
