"""`search.trial logs` and `rerun`. A real worker's trials run here in the test's process, with no Ray."""

import itertools
import json
import shutil
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import save

import search
from model import register
from model.training import supervised
from model.training import trainer as trainer_module
from search import trial
from search.engine import session, worker
from search.engine.messages import Assignment, Report
from search.engine.user_code import pack_components
from search.storage.stored_space import store_space
from search.storage.trial_log import TrialLog
from search.utils.formatting import MOST_OUTPUT
from tests.commands import client_of, environment, trial_runs, write_space
from tests.search.driver import Driver
from tests.toys import ROOT, SAMPLE, TASK_NAMES

CODE = """\
import logging, os, warnings
import model

@model.register.pooling("noisy")
def noisy(states, mask):
    print("a print")
    logging.getLogger("mine").info("a record")
    warnings.warn("a warning")
    if os.environ.get("FAULT") == "pooling":
        open("no such file")
    return states[:, 0]
"""
TRIAL = {"steps": 24, "sampling": "annealed", "averaging": 0.3, "each_task": {"pooling": "noisy"}}

pytestmark = pytest.mark.filterwarnings("ignore:a warning")


class Worker(worker.TrialWorker):
    """It reports after every step, and is driven as the coordinator would."""

    def __init__(self, driver):
        self._ledger = driver.ledger
        self._fetched = session._training_inputs(driver.inputs, pack_components([]))
        self._heartbeat = SimpleNamespace(postpone=lambda: None, beat=lambda: None, fetch=lambda content: content)
        self._device = "cpu"
        self._gpu = None
        self._frozen_key = None

    def train(self, record, until=None, micro_batches=1, **settings):
        self.assign(Assignment(record.number, record.config, micro_batches, threads=1, **settings))
        while True:
            [report] = self.step()["news"]
            self._ledger.writer.log(record.number, report)
            record = self._ledger.take_report(record.number, report, SimpleNamespace(weights=lambda: self.weights))
            self._ledger.writer.wait()
            if record.is_over or record.step == until:
                return record

    def saved(self):
        return np.frombuffer(save(self.checkpoint()), np.uint8)


@pytest.fixture
def driver(folder, encoder, monkeypatch):
    monkeypatch.setattr(worker, "SLICE_SECONDS", 0)
    monkeypatch.setattr(worker, "release_memory", lambda: None)
    (folder / "noisy_pooling.py").write_text(CODE)
    shutil.copytree(SAMPLE, folder / "sample")
    (folder / "tasks").mkdir()
    shutil.copy(ROOT / "spaces/tasks/sample.yaml", folder / "tasks")
    for command in ("init", "add noisy_pooling.py", "-c user.name=a -c user.email=a@example.com commit -m first"):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    top = {"imports": ["noisy_pooling.py"], "tasks": "tasks/sample.yaml"}
    driver = Driver(write_space(folder, encoder, TRIAL, top=top), None)
    store_space(driver.folder, driver.inputs)
    yield driver
    register.forget("pooling", "noisy")
    del sys.modules["noisy_pooling"]


def set_pace(monkeypatch, *seconds):
    """Each look at the clock finds it later by the next of `seconds`, over and over."""
    clock = partial(next, itertools.accumulate(itertools.cycle(seconds)))
    monkeypatch.setattr(trainer_module.Pace.__init__, "__defaults__", (0.0, clock))
    monkeypatch.setattr(supervised, "_FORWARD_SHARE", 0)  # by this clock, an evaluation's rows cost nothing


def test_a_timed_trial_that_was_resumed_with_split_batches_is_repeated_exactly(driver, call, monkeypatch):
    set_pace(monkeypatch, 1, 3, 1, 1, 2)
    first = Worker(driver)
    paused = first.train(driver.ledger.new_trial(), until=7, seconds=45)
    assert call(trial, "logs", 0).out.startswith("Trial 0 of toy is paused.\nTraining from step 0")
    assert "are the same" in call(trial, "rerun", 0).out
    record = Worker(driver).train(paused, micro_batches=2, seconds=25, checkpoint=first.saved())
    planned = {values[0] for attempt in TrialLog(driver.folder, 0).attempts() for values in attempt.changes.values()}
    assert record.status == "finished" and record.steps < 24 and len(planned) > 3

    before = {path: path.read_bytes() for path in driver.folder.path.rglob("*") if path.is_file()}
    printed = call(trial, "rerun", 0)
    logged = call(trial, "logs", "--name", "toy", 0).out
    assert f"The scores at step {record.best.step} are the same." in printed.out
    assert printed.err.splitlines() == [line for line in logged.splitlines() if line.startswith("step ")]
    assert "Training from step 0 " in logged and "Training from step 7 " in logged
    assert {path: path.read_bytes() for path in driver.folder.path.rglob("*") if path.is_file()} == before


def test_a_score_from_steps_that_were_lost_and_trained_otherwise_is_repeated(driver, call):
    lost = Worker(driver).train(driver.ledger.new_trial(), until=6)
    Worker(driver).train(lost, until=5, micro_batches=4)
    driver.ledger.take_death(0, out_of_memory=False)
    driver.ledger.writer.wait()
    assert "The scores at step 6 are the same." in call(trial, "rerun", 0).out


def test_mlflow_has_the_log_the_environment_and_the_data_sets(driver, folder):
    record = Worker(driver).train(driver.ledger.new_trial())
    driver.publish()
    [run] = trial_runs(folder)
    found = search.load()
    client_of(folder).download_artifacts(run.info.run_id, "log.txt", folder)
    uploaded = (folder / "log.txt").read_text()
    assert found.logs(0) == f"Trial 0 of toy finished.\n{uploaded}"
    assert "a print\nINFO mine: a record\n" in uploaded and "step 24/24: sentiment" in uploaded
    assert found.rerun(0) == (record.scores, record.scores)

    tags = run.data.tags
    commit = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True).stdout.strip()
    assert (tags["mlflow.source.git.commit"], tags["mlflow.source.git.dirty"]) == (commit, "false")
    assert tags["version.numpy"] == np.__version__
    assert torch.backends.cpu.get_cpu_capability() in tags["trial.hardware"]
    datasets = {given.dataset.name: given.dataset for given in run.inputs.dataset_inputs}
    assert datasets.keys() == {f"{task}/{split}" for task in TASK_NAMES for split in ("train", "dev")}
    train = datasets["sentiment/train"]
    fingerprint = driver.folder.manifest["fingerprint"]["the training data of sentiment"]
    assert fingerprint == f"{json.loads(train.profile)['num_rows']} rows, sha256 {train.digest}"


def test_a_rerun_says_what_has_changed(driver, folder, call, monkeypatch):
    with monkeypatch.context() as earlier:
        then = worker.describe_machine("cpu") | {"version.torch": "1.0", "trial.hardware": "an abacus"}
        earlier.setattr(worker, "describe_machine", lambda device: then)
        Worker(driver).train(driver.ledger.new_trial(), until=6)
    (folder / "noisy_pooling.py").write_text(CODE + "# edited\n")
    rows = (folder / "sample/similarity-train.csv").read_text().splitlines(keepends=True)
    (folder / "sample/similarity-train.csv").write_text("".join(rows[:-5]))
    printed = call(trial, "rerun", 0)
    for change in ("torch was 1.0", "hardware was an abacus", "uncommitted", "training data of similarity changed"):
        assert change in printed.err
    assert "differ by up to" in printed.out


def test_an_error_names_its_line_and_comes_through_a_rerun_with_its_traceback(driver, folder, call, monkeypatch):
    monkeypatch.setenv("FAULT", "pooling")
    record = Worker(driver).train(driver.ledger.new_trial())
    assert record.error.endswith("'no such file' (noisy_pooling.py, line 10, in noisy)")
    command = [sys.executable, "-X", "importtime", "-m", "search.trial", "rerun", "0"]
    ended = subprocess.run(command, env=environment(), capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert ended.returncode == 1 and 'line 10, in noisy\n    open("no such file")' in ended.stderr
    assert "torch" in imported and not imported & {"ray", "mlflow"}
    assert call(trial, "logs", 0).out.endswith(record.traceback)
    monkeypatch.delenv("FAULT")
    assert "The recorded error did not come again" in call(trial, "rerun", 0).out


def test_a_long_log_keeps_its_start_and_its_end(driver, call):
    number = driver.ledger.new_trial().number
    for line in range(100):
        driver.ledger.writer.log(number, Report(output=f"line {line} \ud800{'é' * 9000}\n"))
    driver.ledger.writer.wait()
    printed = call(trial, "logs", number).out
    assert len(printed) < 1.01 * MOST_OUTPUT
    assert "line 0 " in printed and "[...]" in printed and "line 99 " in printed


def test_a_trial_that_is_missing_or_never_trained_is_explained(driver, call):
    driver.ledger.new_trial()
    driver.ledger.writer.wait()
    assert call(trial, "logs", 0).out == "Trial 0 of toy is paused, and has not trained.\n"
    assert "nothing to repeat" in call(trial, "rerun", 0, code=2).err
    assert "has no trial 7. Its latest is 0." in call(trial, "logs", 7, code=2).err
    assert "Give the trial's number" in call(trial, "logs", code=2).err
    assert "There is no search in" in call(trial, "logs", 0, "--runs-dir", "elsewhere", code=2).err
