"""One real search of a table with side columns and some wrong labels, and all that follows it."""

import json
import re
import shutil
import sys

import pandas as pd
import pytest
from mlflow import pyfunc
from mlflow.pyfunc.scoring_server import invocations

import model
import search
from model.export.onnx_predict import OnnxModel
from search import ensemble, evaluate, export, init, labels, predict, report, run, suggest
from search.results.package import write_package
from tests.orders import orders, write_orders

FLIPPED = [3, 50, 97, 144, 191, 238]
FORMULA = "=SUM(A1) <b>dog</b>"


def with_mistakes():
    frame = orders(400)
    frame.loc[FLIPPED, "team"] = frame.loc[FLIPPED, "team"].map({"pets": "small", "small": "pets", "large": "pets"})
    frame.loc[[300, 301], ["text", "price", "channel"]] = FORMULA, 5.0, "web"
    frame.loc[[300, 301], "team"] = ["pets", "large"]
    return frame[["text", "price", "channel", "team"]]


@pytest.fixture(scope="module")
def searched(tmp_path_factory, encoder, empty_database):
    folder = tmp_path_factory.mktemp("table")
    shutil.copy(empty_database, folder)
    task = {"type": "classification", "text": "text", "label": "team", "columns": ["price", "channel"]}
    trial = {"encoder": str(encoder), "steps": 60, "batch_size": 16, "evaluations": 1, "lr": 5e-3}
    space = {"search": {"trials": 1, "folds": 2}, "trial": trial, "resources": {"cpus_per_trial": 1}}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        tasks = {"team": task | {"train": with_mistakes(), "test": orders(200, seed=2)}}
        search.tune(tasks, space, name="orders", progress=False).ensemble(3, "mean", out="model")
    orders(200, seed=1).to_csv(folder / "new.csv", index_label="id")
    return folder


@pytest.fixture
def here(searched, monkeypatch):
    monkeypatch.chdir(searched)
    return searched


def test_init_names_the_columns_that_would_help_and_leaves_them_out(folder, call, encoder):
    frame = orders().drop(columns=["team", "flags"])
    frame.assign(fee=frame["urgency"] * 2).to_csv("orders.csv", index_label="id")
    arguments = "orders.csv", "--text", "text", "--label", "urgency", "--encoder", encoder
    printed = call(init, *arguments).out
    assert 'set `columns: ["price"]`' in printed and "giving the answer away: 'fee'." in printed
    assert "price" not in (folder / "tasks.yaml").read_text()
    assert "from text + price." in call(init, *arguments, "--columns", "price", "--out", "asked").out


def test_check_refuses_a_column_that_gives_the_answer_away(folder, call, encoder):
    tasks = write_orders(folder, columns=["price", "flags"])
    (folder / "space.yaml").write_text(json.dumps({"tasks": tasks.name, "trial": {"encoder": str(encoder)}}))
    write_orders(folder, orders().assign(flags=lambda rows: rows["team"].str[0]), columns=["price", "flags"])
    assert "'flags' gives the answer away" in call(run, "space.yaml", "--check", code=2).err


@pytest.mark.slow
def test_the_scores_hold_on_new_rows_in_every_form(here, call, tmp_path):
    predictor = model.load("model")
    assert predictor.about["test"]["team"] > 0.8
    new = pd.read_csv("new.csv")
    expected = predictor.predict(new)["prediction"].tolist()
    score = json.loads(call(evaluate, "model", "new.csv", "--json").out)["score"]
    assert score == pytest.approx((new["team"] == expected).mean(), abs=0.02)

    call(predict, "model", "new.csv", "--out", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["prediction"].tolist() == expected
    new[["text", "price"]].to_csv(tmp_path / "lacking.csv")
    assert "no column 'channel'" in call(predict, "model", tmp_path / "lacking.csv", "--out", "x.csv", code=2).err

    call(export, "model", "--out", tmp_path / "onnx", "--int8")
    assert (OnnxModel(tmp_path / "onnx").predict(new, "team") == expected).mean() > 0.95
    assert "can't take" in call(export, "model", "--out", "hub", "--format", "transformers", code=2).err

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", sys.path.copy())
        write_package(here / "model", [predictor.task()], tmp_path / "package")
        served = pyfunc.load_model(tmp_path / "package")
    rows = new[["text", "price", "channel"]]
    bodies = {
        "application/json": f'{{"dataframe_records": {rows.to_json(orient="records")}}}',
        "text/csv": rows.to_csv(index=False),
    }
    for kind, body in bodies.items():
        answer = json.loads(invocations(body, kind, served, served.metadata.get_input_schema()).response)
        assert [row["prediction"] for row in answer["predictions"]] == expected
    assert served.predict(rows)["prediction"].tolist() == expected


@pytest.mark.slow
def test_labels_ranks_the_flipped_rows_first_and_names_the_copies(here, call, tmp_path):
    out = tmp_path / "suspects.csv"
    printed = call(labels, "--out", out).out
    rows = pd.read_csv(out)
    assert list(rows) == ["row", "label", "suggested", "score", "conflict", "text", "price", "channel"]
    assert set(FLIPPED) <= set(rows["row"].head(20)) and sorted(rows["row"]) == list(range(400))
    assert rows["label"].tolist() == with_mistakes()["team"].iloc[rows["row"]].tolist()
    assert rows.loc[rows["conflict"], "text"].tolist() == [f"'{FORMULA}"] * 2
    assert "(rows 300, 301)" in printed
    assert "may hold your own labels" in call(labels, "--out", out, code=2).err
    assert "has no task 'teem'" in call(labels, "--task", "teem", "--out", "x.csv", code=2).err


@pytest.mark.slow
def test_predict_explains_and_suggest_skips_what_is_labelled(here, call, tmp_path):
    mixed = pd.concat([with_mistakes(), orders(12, seed=3)], ignore_index=True).drop(columns="team")
    mixed.to_csv(tmp_path / "pool.csv", index_label="id")
    mixed.tail(12).to_csv(tmp_path / "few.csv", index_label="id")
    for _ in range(2):  # the second run replaces the first's file
        call(predict, "model", tmp_path / "few.csv", "--explain", "--out", tmp_path / "out.csv")
    call(suggest, "model", tmp_path / "pool.csv", "--count", 5, "--out", tmp_path / "next.csv")
    explained = pd.read_csv(tmp_path / "out.csv")
    firsts = [json.loads(cell)[0]["text"] for cell in explained.loc[explained["prediction"] == "pets", "explanation"]]
    assert set(firsts) == {"dog"}
    picked = pd.read_csv(tmp_path / "next.csv")
    assert len(picked) == 5 and (picked["row"] == picked["id"]).all() and picked["row"].min() >= 400
    call(suggest, "model", tmp_path / "pool.csv", "--out", tmp_path / "next.csv", code=2)


@pytest.mark.slow
def test_the_report_has_suspects_reasons_and_what_labels_would_gain(here, call, tmp_path):
    call(ensemble, "--out", tmp_path / "model")
    call(report, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    section = page.partition('<h2 id="labels">')[2].partition("<h2")[0]
    assert len(set(FLIPPED) & set(map(int, re.findall(r'data-name="row">(\d+)', section)))) >= 2
    assert "400 more labels would take its accuracy" in section
    assert "</mark>" in page and "<b>" not in page
