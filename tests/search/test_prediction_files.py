"""`--out` gets the format that its name says, with the user's text as text."""

import signal
import subprocess
import sys
from functools import partial

import openpyxl
import pandas as pd
import pytest

from model.bundle import describe, weights_of, write_model
from model.data.io import writers
from search import fewshot, predict
from search.cli import prediction_file
from tests.commands import environment, wait_for

READERS = {
    **dict.fromkeys(["p.csv.gz", "p.CSV.BZ2", "p.csv.xz", "p.txt"], partial(pd.read_csv, dtype={"id": str})),
    "p.tsv": partial(pd.read_csv, sep="\t", dtype={"id": str}),
    "p.jsonl.gz": partial(pd.read_json, lines=True, dtype={"id": "str"}),
    "p.json": partial(pd.read_json, dtype={"id": "str"}),
    "p.parquet": pd.read_parquet,
    "p.xlsx": partial(pd.read_excel, engine="calamine", dtype={"id": str}),
}
RED = "\x1b[31mred"


@pytest.fixture(scope="module")
def model_folder(new_trainer, pretrained, tmp_path_factory):
    network = new_trainer().network
    folder = tmp_path_factory.mktemp("predict") / "model"
    write_model(folder, describe(network), weights_of(network), pretrained.vocabulary)
    return folder


@pytest.fixture
def predict_to(call, model_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(prediction_file, "_ROWS_AT_ONCE", 1)
    (tmp_path / "new.csv").write_text("id,text,sentence1,sentence2\n007,,,\n008,a film,a film,a plot\n009,dull,a,b\n")
    return lambda name, task="sentiment", code=0: call(
        predict, model_folder, tmp_path / "new.csv", "--task", task, "--out", tmp_path / name, code=code
    )


@pytest.mark.parametrize(("task", "names"), [("sentiment", list(READERS)), ("similarity", ["p.parquet", "p.xlsx"])])
def test_each_format_holds_what_the_csv_does(task, names, predict_to, tmp_path):
    predict_to("p.csv", task)
    expected = pd.read_csv(tmp_path / "p.csv", dtype={"id": str})
    assert expected["prediction"].isna().tolist() == [True, False, False]
    for name in names:
        predict_to(name, task)
        predict_to(name, task)  # earlier predictions are replaced
        pd.testing.assert_frame_equal(READERS[name](tmp_path / name), expected, obj=name)


@pytest.mark.parametrize("name", ["p.xls", "p.csv.zip", "p.parquet.gz"])
def test_a_format_that_is_not_written_is_refused(name, predict_to, tmp_path):
    assert "can't be written" in predict_to(name, code=2).err
    assert not (tmp_path / name).exists()


def test_more_rows_than_a_sheet_holds_are_refused(predict_to, tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "_EXCEL_ROWS", 3)
    assert ".parquet" in predict_to("p.xlsx", code=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]


def test_a_cell_that_a_sheet_would_cut_is_refused(predict_to, tmp_path):
    (tmp_path / "new.csv").write_text(f"id,text\n{'7' * 32_768},a film\n")
    assert "32,767 characters" in predict_to("p.xlsx", code=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labelled.csv", "text,label\na film,good\n"),
        ("reviewed.csv", "id,prediction,verdict\n1,good,wrong\n"),
        ("beside.tsv", "text\tprediction\na film\tgood\n"),
        ("reviewed.jsonl", '{"prediction": "good"}\n{"prediction": "good", "label": "bad"}\n'),
        ("labelled.conll", "Ada\tB-PER\n"),
        ("notes.txt", "Remember the milk.\n"),
        ("damaged.xlsx", "no workbook"),
    ],
)
def test_a_file_with_more_than_predictions_is_not_replaced(name, content, predict_to, tmp_path):
    (tmp_path / name).write_text(content)
    assert "more than earlier predictions" in predict_to(name, code=2).err
    assert (tmp_path / name).read_text() == content


def test_a_sheet_that_was_added_to_predictions_is_not_replaced(predict_to, tmp_path):
    predict_to("p.xlsx")
    book = openpyxl.load_workbook(tmp_path / "p.xlsx")
    book.create_sheet("notes").append(["checked"])
    book.save(tmp_path / "p.xlsx")
    assert "more than earlier predictions" in predict_to("p.xlsx", code=2).err


WRITES_FOR_EVER = """
import pathlib, signal, time
from model.utils.files import atomic
from search import cli

def main():
    with atomic(pathlib.Path("out.csv")) as draft:
        draft.write_text("half")
        time.sleep(600)

signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
cli.exit_with(main)
"""


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_command_leaves_no_draft(stop, tmp_path):
    with subprocess.Popen([sys.executable, "-c", WRITES_FOR_EVER], cwd=tmp_path, env=environment()) as command:
        wait_for(lambda: list(tmp_path.iterdir()))
        command.send_signal(stop)
    assert (command.returncode, list(tmp_path.iterdir())) == (130, [])


def test_formulas_and_escapes_stay_text(call, encoder, tmp_path):
    (tmp_path / "support.csv").write_text(f"text,label\na good film,{RED}\na dull plot,=2+2\n")
    (tmp_path / "new.csv").write_text("=1+1 id,text\n=A1,a good film\n2,a dull plot\n")
    for name in ("p.csv", "p.xlsx", "p.parquet"):
        call(fewshot, encoder, tmp_path / "new.csv", "--support", tmp_path / "support.csv", "--out", tmp_path / name)
    header, *rows = (line.split(",") for line in (tmp_path / "p.csv").read_text().splitlines())
    assert sorted(header) == ["'=1+1 id", "prediction", "probability_=2+2", r"probability_\x1b[31mred"]
    assert [row[:2] for row in rows] == [["'=A1", r"\x1b[31mred"], ["2", "'=2+2"]]
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "p.xlsx").active["A1:B3"] for cell in row]
    assert [cell.value for cell in cells] == ["=1+1 id", "prediction", "=A1", r"\x1b[31mred", "2", "=2+2"]
    assert {cell.data_type for cell in cells} == {"s"}
    assert pd.read_parquet(tmp_path / "p.parquet")["prediction"].tolist() == [RED, "=2+2"]


@pytest.mark.parametrize("own", ["model.py", "model/__init__.py"])
def test_the_commands_work_beside_the_users_own_model(own, tmp_path):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).write_text("raise SystemExit('the model of the user was run')")
    run = partial(subprocess.check_output, cwd=tmp_path, env=environment(), text=True)
    assert "search.fewshot" in run([sys.executable, "-m", "search"])  # which imports every command
    like_a_ray_worker = "import os, sys; sys.path.insert(0, os.getcwd()); import search.cli; print(search.cli.DONE)"
    assert run([sys.executable, "-P", "-c", like_a_ray_worker]) == "0\n"
