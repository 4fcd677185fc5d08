"""GPUs that can't be used, or that fail. Ray's GPUs are logical here."""

import json
import time

import pytest

from search.engine.messages import Gpu
from search.engine.pool import GpuHealth
from tests.commands import finish, run, start_faulty, starts, trial_runs, wait_for, write_space

WHOLE_GPU = {"resources": {"gpus_per_trial": 1}}
FIRST, SECOND, THIRD = (Gpu("node", "host", index, 3) for index in "012")


def gpus(count):
    return {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": count, "GPU": count})}


@pytest.mark.slow
def test_trials_keep_off_an_unusable_gpu_and_leave_one_that_keeps_failing(folder, encoder):
    space = write_space(folder, encoder, {"steps": 200}, top=WHOLE_GPU, trials=4, baselines=False)
    faults = {"gpu 0": "old driver", "gpu 1": "bad card"} | dict.fromkeys(range(4), "held")
    driver = start_faulty(space, faults, **gpus(3))

    def on(gpu):
        return [note for note in starts(folder) if note["gpu"] == gpu]

    wait_for(lambda: driver.poll() is not None or len(on("1")) == 3)
    (folder / "released").touch()
    progress = finish(driver).stderr
    assert "GPU 0 of 127.0.0.1 gets no trials: the driver is too old." in progress
    assert "GPU 1 of 127.0.0.1 gets no more trials: it failed 3 times in a row" in progress
    assert not on("0")
    assert len({note["pid"] for note in on("1")}) == len(on("1")) == 3, "each error costs the worker"
    assert {note["trial"] for note in on("2")} == set(range(4))
    assert [trial_run.data.tags.get("trial.error") for trial_run in trial_runs(folder)] == [None] * 4
    assert {float(trial_run.data.params["gpus"]) for trial_run in trial_runs(folder)} == {1}


@pytest.mark.slow
def test_a_gpu_that_was_asked_for_and_that_pytorch_cannot_use_is_refused(folder, encoder):
    hidden = {"CUDA_VISIBLE_DEVICES": "99"}  # so that a machine with a GPU has none either
    printed = run("run", write_space(folder, encoder, top=WHOLE_GPU), cwd=folder, code=2, **gpus(1), **hidden).stderr
    assert "error: No GPU can be used. GPU 99 of 127.0.0.1: PyTorch" in printed
    assert "resources.gpus_per_trial=0" in printed
    assert not trial_runs(folder)


def test_a_bad_card_is_given_up_and_no_trial_is_blamed():
    health = GpuHealth()
    for _ in range(2):
        health.take_error(FIRST, 0, "an error")
    assert health.should_avoid(FIRST, 0)
    assert not health.should_avoid(SECOND, 0)
    assert not health.given_up
    health.take_error(FIRST, 1, "an error")
    assert list(health.given_up) == [FIRST]
    assert not health.is_to_blame(0)


def test_a_trial_is_blamed_once_its_gpu_has_seen_another_through():
    health = GpuHealth()
    for gpu in (FIRST, SECOND):
        assert not health.is_to_blame(0)
        health.take_error(gpu, 0, "an error")
        health.take_success(gpu, 1)
    assert health.is_to_blame(0)
    assert not health.given_up


def test_errors_that_pass_are_forgotten():
    health = GpuHealth()
    for trial in range(10):
        health.take_error(THIRD, trial, "an error")
        health.take_success(THIRD, trial)
    assert not health.given_up
    assert not any(map(health.is_to_blame, range(10)))


def test_one_incident_on_a_shared_gpu_counts_once():
    health = GpuHealth()
    started = time.monotonic()
    for trial in range(4):
        health.take_error(FIRST, trial, "an error", started)
    assert not health.given_up


def test_a_failed_assertion_in_a_kernel_is_the_trials_own():
    health = GpuHealth()
    for _ in range(3):
        health.take_error(FIRST, 0, "CUDA error: device-side assert triggered")
    assert health.is_to_blame(0)
    assert not health.given_up
