"""Workers that stop making progress, on a real Ray. `test_coordinator.py` has the other cases."""

import psutil
import pytest

from tests.commands import finish, start_faulty, starts, trial_runs, wait_for, write_space


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_a_frozen_worker_is_killed_and_its_trial_resumes_but_a_slow_one_is_left_alone(folder, encoder):
    search = {"trials": 2, "hang_seconds": 30, "checkpoint_seconds": 0, "early_stopping": False, "baselines": False}
    driver = start_faulty(write_space(folder, encoder, **search), {0: "frozen", 1: "slow evaluation"})
    frozen = int(wait_for(lambda: (folder / "frozen").exists() and (folder / "frozen").read_text()).split()[0])
    wait_for(lambda: has_ended(frozen))
    assert driver.poll() is None, "the worker is killed while the search goes on"
    progress = finish(driver).stderr
    assert "The worker of trial 0 has made no progress for 30" in progress
    assert sorted((note["trial"], note["step"]) for note in starts(folder)) == [(0, 0), (0, 12), (1, 0)]
    assert [run.data.tags["trial.status"] for run in trial_runs(folder)] == ["finished"] * 2
