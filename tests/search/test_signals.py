"""However its terminal or its pipe goes away, a search pauses as after a plain Ctrl-C."""

import os
import signal

import pytest

from tests.commands import start, start_faulty, starts, trial_runs, wait_for, write_space

pytestmark = pytest.mark.slow


def assert_paused(driver, folder):
    try:
        assert driver.wait(600) == 130
    finally:
        driver.kill()
    assert [run.data.tags["trial.status"] for run in trial_runs(folder)] == ["paused"]
    assert (folder / "runs/toy/trials/0/checkpoint.safetensors").exists()


def test_ctrl_c_that_also_ends_the_reader_and_the_terminal(folder, encoder):
    driver = start_faulty(write_space(folder, encoder, {"steps": 1000}, trials=1), {0: "slow"})
    wait_for(lambda: starts(folder) or driver.poll() is not None)
    driver.stdout.close()
    driver.stderr.close()
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGHUP):
        os.killpg(driver.pid, number)
    assert_paused(driver, folder)


def test_a_reader_that_leaves_in_a_job_with_one_core_a_long_tmpdir_and_its_own_model_py(folder, encoder):
    (folder / "model.py").write_text("raise SystemExit('the user\\'s own model.py was imported')")
    (scratch := folder / ("t" * 120)).mkdir()
    space = write_space(folder, encoder, {"steps": 100_000, "evaluations": 1000}, trials=2)
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    driver = start("run", space, cwd=folder, prefix=one_core, TMPDIR=str(scratch))
    lines = []
    for line in driver.stderr:
        lines.append(line)
        if line.startswith("trial 0 step"):
            break
    assert "Starting toy: 2 trials, 1 at a time, each on 1 CPU.\n" in lines
    driver.stdout.close()
    driver.stderr.close()
    assert_paused(driver, folder)
