"""`search.tune` and `search.load`, from a program and from a notebook."""

import json
import shutil
import subprocess
import sys

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest

import model
import search
from search import ensemble, predict
from tests.commands import environment, finish, trial_runs
from tests.namespace import LOOPBACK_ONLY, needs_namespace
from tests.toys import ROOT, SAMPLE

FRAME = pd.read_csv(SAMPLE / "sentiment-train.csv")
TASK = {"type": "classification", "text": "text", "label": "label", "train": FRAME}


@pytest.fixture(scope="module")
def home(tmp_path_factory, empty_database):
    folder = tmp_path_factory.mktemp("program")
    shutil.copy(empty_database, folder)
    return folder


@pytest.fixture(scope="module")
def seen(home, encoder):
    """What `as_a_library.py` printed. It starts a Ray of its own, which must reach no network."""
    command = [*LOOPBACK_ONLY, sys.executable, ROOT / "tests/search/as_a_library.py", encoder]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    variables = environment(RAY_AUTH_MODE="disabled")
    return json.loads(finish(subprocess.Popen(command, cwd=home, env=variables, **pipes)).stdout)


@pytest.mark.slow
@needs_namespace
class TestAProgram:
    def test_a_dataframe_becomes_predictions_with_the_users_metric_and_pooling(self, seen, home):
        first = seen["first"]
        assert first["trials"]["status"] == ["finished"] * 2
        assert first["trials"]["mood.pooling"] == ["max"] * 2
        assert first["trials"]["dev/mood"] == sorted(first["trials"]["dev/mood"]), "the lowest log loss is first"
        assert 1 < first["dev"]["mood"] < 3, "five classes give a log loss near 1.6"
        assert list(map(int, first["predictions"])) == first["rows"]
        assert set(first["predictions"].values()) <= {1, 2, 3, 4, 5}
        assert len(trial_runs(home, first["name"])) == 2

    def test_a_trial_is_rerun_to_the_same_score(self, seen):
        recorded, new = seen["first"]["rerun"]
        assert new == recorded != {}

    def test_ctrl_c_pauses_a_second_search_on_a_dataset(self, seen):
        assert seen["second"]["status"] == ["paused"]

    def test_a_search_resumes_in_the_programs_own_ray_and_leaves_it_running(self, seen):
        assert (seen["third"]["status"], seen["third"]["own task"]) == (["finished"], "ran")

    def test_the_process_is_left_as_it_was(self, seen):
        assert {name: state["changes"] for name, state in seen.items()} == {"first": [], "second": [], "third": []}

    def test_another_process_reads_the_trials_and_is_told_which_code_it_lacks(self, seen, home, call, monkeypatch):
        monkeypatch.chdir(home)
        name = seen["first"]["name"]
        assert search.load(name).trials["trial"].tolist() == seen["first"]["trials"]["trial"]
        assert "needs the metric 'log_loss'" in call(ensemble, "--name", name, code=2).err
        arguments = f"runs/{name}/ensemble", SAMPLE / "new.csv", "--out", "out.csv"
        assert "needs the pooling 'max'" in call(predict, *arguments, code=2).err


@pytest.mark.slow
def test_the_example_notebook_runs_in_a_kernel(folder, encoder, monkeypatch):
    (folder.parent / "spaces").symlink_to(ROOT / "spaces")
    shutil.copytree(encoder, folder / "google/bert_uncased_L-2_H-128_A-2")  # a folder comes before the Hub
    for name, value in environment().items():
        monkeypatch.setenv(name, value)
    notebook = nbformat.read(ROOT / "examples/from_a_dataframe.ipynb", as_version=4)
    client = nbclient.NotebookClient(notebook, timeout=900)
    updates = []
    process = client.process_message

    def note_updates(message, *rest):
        if message["msg_type"] == "update_display_data":
            updates.append(message["content"]["data"]["text/plain"])
        return process(message, *rest)

    client.process_message = note_updates
    client.execute()
    assert any("0 trials done" in update for update in updates), "the table is drawn while the search runs"
    assert "4 trials done" in updates[-1]
    assert "1.2000" in updates[-1], "by the notebook's metric, the baseline costs 4/5 + 2/5"
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output for output in outputs if "Warning:" in output.get("text", "") and ".py" in output["text"]]
    assert "probability_very negative" in outputs[-1]["data"]["text/html"]
    assert model.load(folder / "my-model").predict(["A wonderful film."])["prediction"][0] in set(FRAME["label"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give the tasks to learn"),
        ({"tasks": FRAME}, "A table goes under a task's `train` key"),
        ({"tasks": TASK}, "give each task's keys under its name"),
        ({"tasks": {"mood": TASK | {"text": "txet"}}}, "mood.train has no column 'txet'. Did you mean 'text'"),
        ({"tasks": {"mood": TASK | {"metric": np.mean}}}, "Register it with `model.register`"),
        ({"tasks": {"mood": TASK | {"metric": "mine"}}}, "'mine' is not a metric"),
        ({"tasks": {"mood": TASK}, "time": "soon"}, "soon"),
        ({"tasks": {"mood": TASK}, "time": -5}, "negative"),
        ({"tasks": {"mood": TASK}, "trials": 0}, "trials"),
        ({"tasks": {"mood": TASK}, "space": {"trial": {"learning_rate": 1}}}, "learning_rate"),
        ({"name": "nothing"}, "nothing"),
    ],
)
def test_a_bad_argument_is_named_and_leaves_no_files(folder, encoder, arguments, message):
    with pytest.raises(model.InputError, match=message):
        search.tune(**arguments, encoder=encoder)
    assert not list(folder.glob("runs/*"))
