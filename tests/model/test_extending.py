"""A new task type, and a new pooling, each take one definition and one entry in a table."""

import pandas as pd
import pytest

import model
from model.bundle import save_model
from model.config import TaskConfig, TrialConfig
from model.heads.pooling import POOLINGS, Pooling
from model.tasks import TASK_TYPES
from model.tasks_file.loading import load_tasks
from model.tasks_file.task_data import tokenise
from model.training.supervised import build_trainer
from search import init
from tests.toys import blocks, write_yaml

SHARES = {"good": 0.9, "old": 0.5, "bad": 0.1}


def from_the_manual(name):
    [code] = [block for block in blocks("extending.md", "python") if name in block]
    namespace = {"__name__": __name__}
    exec(code, namespace)
    return namespace[name]


Share = from_the_manual("Share")


def test_a_new_task_type_and_pooling_go_from_a_file_to_a_saved_model(pretrained, tmp_path, monkeypatch):
    monkeypatch.setitem(TASK_TYPES, "share", f"{__name__}:Share")
    monkeypatch.setitem(POOLINGS, "max", Pooling("The maximum over tokens.", from_the_manual("token_max")))
    rows = [
        (f"{word} {'the ' * count}", f"{share * 10:.0f}/10") for word, share in SHARES.items() for count in range(20)
    ]
    pd.DataFrame(rows, columns=["text", "votes"]).to_csv(tmp_path / "rows.csv", index=False)
    entry = {"type": "share", "text": "text", "label": "votes", "train": "rows.csv"}
    [data] = load_tasks(write_yaml(tmp_path / "tasks.yaml", {"liked": entry}))

    config = TrialConfig(steps=60, lr=1e-2, dropout=0, evaluations=1, task={"liked": TaskConfig(pooling="max")})
    trainer = build_trainer(config, pretrained, tokenise([data], pretrained.vocabulary, config.tokens_read), "cpu")
    best = trainer.fit()
    assert best.dev.scores["liked"] < 0.05  # the mean absolute error

    save_model(tmp_path / "model", trainer.network, pretrained.vocabulary)
    loaded = model.load(tmp_path / "model", "cpu")
    assert loaded.task() == data.task
    assert loaded.members[0].network.settings["liked"]["pooling"] == "max"
    predicted = loaded.predict([f"{word} the the the" for word in SHARES])["prediction"]
    assert predicted.tolist() == pytest.approx(list(SHARES.values()), abs=0.1)


def test_init_offers_a_new_task_type(monkeypatch):
    monkeypatch.setitem(TASK_TYPES, "share", f"{__name__}:Share")
    assert init.arguments().parse_args(["rows.csv", "--type", "share"]).type == "share"
