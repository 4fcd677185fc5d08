"""`python -m benchmarks.gpu`, in its short form and in parts."""

import math
import os
import time
from functools import partial
from unittest.mock import Mock

import pytest

from benchmarks.gpu import options, speed, table
from benchmarks.gpu.__main__ import main
from benchmarks.gpu.workers import Failed, Skipped, Worker
from model.encoder import attention
from model.heads.pooling import POOLINGS
from tests.commands import run


def rows_of(printed):
    return {name.strip(): outcome.strip() for _, name, outcome, *_ in (row.split("|") for row in printed.splitlines())}


@pytest.mark.slow
def test_the_short_form_passes_with_only_what_the_model_imports(tmp_path):
    for name in ("ray", "mlflow", "optuna", "search"):  # the current folder comes first on the path
        (tmp_path / f"{name}.py").write_text("raise ImportError('not installed')")
    rows = rows_of(run("benchmarks.gpu", "--device", "cpu", cwd=tmp_path).stdout)
    peers = {rows.pop(f"transformers.Trainer, {kind}") for kind in ("stock", "compiled")}
    assert peers == {"ok" if speed.find_spec("accelerate") else "skipped"}
    need_cuda = ["Waits in a step, plain", "Waits in a step, replayed", "Out of memory while recording"]
    assert [rows.pop(name) for name in need_cuda] == ["skipped"] * 3
    assert set(list(rows.values())[2:]) == {"ok"}
    assert {"head: lstm_cnn", "Resume in fp16, replayed", "Dropout, replayed", "Out of memory", "Prediction"} < {*rows}
    assert {"Training a toy BERT, plain", "Training a toy BERT, replayed, 2 at once"} < {*rows}


def test_every_option_is_checked_where_it_has_an_effect_and_a_new_one_joins(monkeypatch):
    monkeypatch.setitem(POOLINGS, "new", POOLINGS["mean"])
    settings = {option: options.settings_for(*option) for option in options.every_option()}
    assert settings["pooling", "new"] == {"pooling": "new"}
    assert settings["pair", "concat"] == {"pair": "concat", "head": "attention"}
    assert settings["features", "sum"] == {"features": "sum", "pair": "siamese"}


def test_a_kernel_that_ignores_the_mask_fails_the_comparison(monkeypatch):
    attend = attention.SelfAttention._attend

    def faulty(self, block, mask):
        return attend(self, block, mask | (block.element_size() == 2))

    monkeypatch.setattr(attention.SelfAttention, "_attend", faulty)
    with pytest.raises(Failed, match="bf16: the gradients differ"):
        options.check_settings("cpu", {"steps": 1})


@pytest.mark.parametrize(
    ("work", "seconds", "detail"),
    [
        (partial(math.sqrt, -1), 60, "ValueError: math domain error"),
        (partial(os._exit, 3), 60, "the process ended with code 3"),
        (partial(time.sleep, 600), 0, "stopped after 0 s"),
    ],
)
def test_an_error_a_crash_or_a_hang_costs_one_row(work, seconds, detail):
    with Worker(deadline=math.inf) as worker:
        assert table._row("bad", partial(worker.run, work, seconds)) == table.Row("bad", "FAILED", detail)
        assert worker.run(partial(abs, -2), 60) == 2


def test_nothing_runs_past_the_time_limit_and_that_is_a_failure(monkeypatch, capsys):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # the command sets its process up
    monkeypatch.setattr("tempfile.tempdir", None)
    monkeypatch.setattr("benchmarks.gpu.__main__.gc", Mock())
    assert main(["--device", "cpu", "--seconds", "0"]) == 1
    assert "FAILED  | not run: the time limit had passed" in capsys.readouterr().out


def test_without_accelerate_the_peer_is_skipped(monkeypatch):
    monkeypatch.setattr(speed, "find_spec", lambda name: None)
    with pytest.raises(Skipped, match="pip install accelerate"):
        speed.transformers_speed(speed.WORKLOADS["cpu"], compiled=False)
