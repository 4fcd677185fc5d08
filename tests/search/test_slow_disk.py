"""Workers never wait for the driver's disk, and nothing is dropped while it catches up."""

import json
import os
import signal
import threading

import numpy as np
import pytest
from safetensors.numpy import load_file

from model import bundle
from model.training.trainer import DevResult, Evaluation
from search.engine.messages import Report, SnapshotLost, Weights
from tests.commands import finish, start_faulty, starts, trial_runs, wait_for, write_space


@pytest.mark.slow
def test_training_goes_on_while_the_disk_stalls_and_a_pause_waits_for_six_checkpoints(folder, encoder):
    space = write_space(folder, encoder, {"steps": 100}, trials=9, early_stopping=False, keep=9)
    (folder / "stalled").touch()
    six_cores = {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": 6})}
    driver = start_faulty(space, dict.fromkeys(range(3, 9), "slow"), **six_cores)
    wait_for(lambda: driver.poll() is not None or len(starts(folder)) == 9)
    assert not list(folder.rglob("*.safetensors")), "three trials have ended, with nothing written"
    os.killpg(driver.pid, signal.SIGINT)
    assert any(line.startswith("Pausing") for line in driver.stderr)
    (folder / "stalled").unlink()
    finish(driver, 130)
    assert [run.data.tags["trial.status"] for run in trial_runs(folder)] == ["finished"] * 3 + ["paused"] * 6
    assert [run.data.tags["trial.weights"] for run in trial_runs(folder)[:3]] == ["kept"] * 3
    for number in range(3, 9):
        assert load_file(folder / f"runs/toy/trials/{number}/checkpoint.safetensors")["step"] > 0


class Source:
    """Snapshots whose fetching waits for `gate`, and is counted."""

    def __init__(self, network):
        self._weights = Weights(bundle.describe(network), bundle.weights_of(network))
        self.gate = threading.Event()
        self.fetched = 0
        self.is_lost = False

    def weights(self):
        return lambda: self._fetch(self._weights)

    def checkpoint(self):
        return lambda: self._fetch({"step": np.array(1)})

    def _fetch(self, value):
        self.gate.wait()
        self.fetched += 1
        if self.is_lost:
            raise SnapshotLost
        return value


def scored(dev, step, steps, mean):
    result = DevResult(dict.fromkeys(dev.scores, mean), dev.predictions, None)
    return Report(step, steps, evaluation=Evaluation(step, result, {}, 0.1))


def test_snapshots_that_are_outdated_or_displaced_while_they_wait_are_never_fetched(driver, evaluations, folder):
    dev, network = evaluations[0]
    ledger = driver.ledger
    source = Source(network)
    for trial in range(20):
        number = ledger.new_trial().number
        for step in (1, 2, 3):
            ledger.take_report(number, scored(dev, step, 3, trial / 20 + step / 100), source, checkpoint=True)
    assert (
        sum(bool(evaluation.weights) for write in ledger.writer.unwritten() for evaluation in write.scored) <= 3 + 1
    )  # keep, and the one under way
    source.gate.set()
    ledger.writer.wait()
    assert source.fetched <= 3 + 2
    assert ledger.stored.keys() == set(range(20))
    driver.publish()
    assert [number for number, run in enumerate(trial_runs(folder)) if run.data.tags["trial.weights"] == "kept"] == [
        17,
        18,
        19,
    ]


def test_a_finished_trial_whose_weights_are_lost_goes_back_to_what_the_disk_holds(driver, evaluations):
    dev, network = evaluations[0]
    ledger = driver.ledger
    number = ledger.new_trial().number
    driver.report(number, scored(dev, 1, 2, 0.5), network)
    source = Source(network)
    source.is_lost = True
    source.gate.set()
    assert ledger.take_report(number, scored(dev, 2, 2, 0.6), source).status == "finished"
    ledger.writer.wait()
    assert ledger.writer.take_outcomes().lost == {number}
    record = ledger.take_loss(number)
    assert (record.status, record.objective) == ("unfinished", 0.5)
    assert driver.report(number, scored(dev, 2, 2, 0.6), network).status == "finished"
    assert ledger.stored[number].objective == 0.6
