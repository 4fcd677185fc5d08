"""Test scores, the model card, and the model in MLflow."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pytest
import requests

import model
from model.utils.yaml_file import read_yaml
from search import ensemble
from tests.commands import wait_for, write_space
from tests.search.driver import Driver
from tests.toys import SAMPLE, SAMPLE_TASKS, write_yaml


@contextmanager
def serving(uri, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", uri, "--env-manager", "local", "-p", str(port)]
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    variables.pop("MLFLOW_TRACKING_URI", None)
    server = subprocess.Popen(command, cwd=folder, env=variables, start_new_session=True)
    session = requests.Session()
    session.trust_env = False

    def is_up():
        assert server.poll() is None
        with suppress(requests.ConnectionError):
            return session.get(f"http://127.0.0.1:{port}/ping").ok

    try:
        wait_for(is_up)
        yield lambda **body: session.post(f"http://127.0.0.1:{port}/invocations", json=body)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.slow
def test_the_registered_model_serves_predicts_answers_from_a_moved_folder(driver, folder, call, examples, monkeypatch):
    for means in ([0.5], [0.1, 0.6], [0.1, 0.1, 0.7]):
        driver.trial(*means)
    driver.publish()
    call(ensemble, "--top", 1)
    assert "models:/reviews/1" in call(ensemble, "--register", "reviews", "--out", "kept").out
    call(ensemble, "--top", 2)
    assert len(list(folder.rglob("MLmodel"))) == 3
    requirements = next(folder.rglob("requirements.txt")).read_text().split()
    assert all("==" in line for line in requirements)
    assert not list(folder.rglob("*.pkl"))
    moved = shutil.move(folder, folder.with_name("moved"))
    monkeypatch.chdir(moved)
    call(ensemble, "--top", 2)

    with serving("models:/reviews/1", moved) as post:
        for item in examples:
            frame = pd.DataFrame(item.dev.texts[:6], columns=item.task.text)
            frame.iloc[:3, 0] = ["007", "", "null"]
            answer = post(dataframe_records=frame.to_dict("records"), params={"task": item.task.name})
            expected = model.load("kept").predict(frame, item.task.name)
            pd.testing.assert_frame_equal(pd.DataFrame(answer.json()["predictions"]), expected, check_dtype=False)
        for body, cause in [
            ({"dataframe_records": [{"text": "a"}]}, "several tasks"),
            ({"dataframe_records": [{"text": "a"}], "params": {"task": "sentimnet"}}, "Did you mean"),
            ({"dataframe_records": [{"text": "a"}], "params": {"task": "paraphrase"}}, "question1"),
            ({"rows": []}, "dataframe_records"),
        ]:
            answer = post(**body)
            assert (answer.status_code, cause in answer.json()["message"]) == (400, True), answer.text


def test_only_labelled_test_files_are_scored_and_they_choose_nothing(folder, encoder, evaluations, call):
    tasks = read_yaml(SAMPLE_TASKS)
    for spec in tasks.values():
        spec |= {split: str(SAMPLE_TASKS.parent / spec[split]) for split in ("train", "dev")}
    test = pd.read_csv(SAMPLE / "sentiment-train.csv")[:40]
    test.to_csv("test.csv", index=False)
    pd.read_csv(SAMPLE / "similarity-dev.csv").assign(**{tasks["similarity"]["label"]: -1}).to_csv("hidden.csv")
    tasks["sentiment"]["test"] = "test.csv"
    tasks["similarity"]["test"] = "hidden.csv"
    write_yaml(folder / "tasks.yaml", tasks)
    driver = Driver(write_space(folder, encoder, top={"tasks": "tasks.yaml"}), evaluations)
    driver.trial(0.5)
    driver.trial(0.1, 0.6)
    driver.publish()
    unscored, scored = (json.loads(call(ensemble, "--json", *flag).out) for flag in (["--no-test"], []))
    predicted = model.load("runs/toy/ensemble").predict(test, "sentiment")["prediction"]
    assert scored["test"] == {"sentiment": pytest.approx((predicted == test["label"]).mean())}
    assert "test" not in unscored
    assert unscored["members"] == scored["members"]
    card = (folder / "runs/toy/ensemble/MODEL_CARD.md").read_text()
    assert f"| ensemble, test | {scored['test']['sentiment']:.4f} [" in card
    assert str(folder.parent.parent) not in card
