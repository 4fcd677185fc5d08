"""One search is interrupted in every way, moved and extended.

Starting a search is slow, so each interruption happens once, in a fixture that needs the one before and returns what
it saw. The tests read those records, and so pass alone and in any order.
"""

import io
import json
import os
import shutil
import signal
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from types import SimpleNamespace

import optuna
import psutil
import pytest

from benchmarks.processes import alive
from search import cli, ensemble, predict
from search import run as run_command
from tests.commands import finish, start_faulty, starts, trial_runs, wait_for, write_space
from tests.toys import SAMPLE

ONE_AT_A_TIME = {"resources": {"cpus_per_trial": 1, "max_concurrent": 1}}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def space(tmp_path_factory, encoder, empty_database):
    folder = tmp_path_factory.mktemp("life")
    shutil.copy(empty_database, folder)
    search = {"trials": 6, "keep": 3, "keep_per_task": False, "seed": 137, "early_stopping": False}
    return write_space(folder, encoder, top=ONE_AT_A_TIME, **search)


def reach_slow_trial(space, number):
    before = len(starts(space.parent))
    driver = start_faulty(space, {number: "slow"})
    wait_for(
        lambda: driver.poll() is not None or any(note["trial"] == number for note in starts(space.parent)[before:])
    )
    assert driver.poll() is None, driver.communicate()
    return driver, psutil.Process(driver.pid).children(recursive=True)


def statuses(folder):
    return [run.data.tags["trial.status"] for run in trial_runs(folder)]


def survivors(helpers):
    """Those that are still there after 30 s. They are then killed, or they would keep the driver's pipes open."""
    with suppress(AssertionError):
        wait_for(lambda: not alive(helpers), timeout=30)
    left = alive(helpers)
    for process in left:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return left


def call_in(folder, command, *arguments):
    """Like the `call` fixture, which lasts only for one test, but the exit code is returned and not checked."""
    out, err = io.StringIO(), io.StringIO()
    with chdir(folder), redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
        cli.exit_with(lambda: command.main([str(argument) for argument in arguments]))
    return SimpleNamespace(code=ended.value.code, out=out.getvalue(), err=err.getvalue())


@pytest.fixture(scope="module")
def after_ctrl_c(space):
    driver, helpers = reach_slow_trial(space, 2)
    os.kill(driver.pid, signal.SIGSTOP)
    try:
        second_driver = call_in(space.parent, run_command, space)
    finally:
        os.kill(driver.pid, signal.SIGCONT)
        os.killpg(driver.pid, signal.SIGINT)  # as a terminal does
    out = finish(driver, 130).stdout
    return SimpleNamespace(
        second_driver=second_driver, out=out, statuses=statuses(space.parent), survivors=survivors(helpers)
    )


@pytest.fixture(scope="module")
def after_kill_9(space, after_ctrl_c):
    driver, helpers = reach_slow_trial(space, 3)
    wait_for(lambda: not (space.parent / "runs/toy/trials/2/checkpoint.safetensors").exists())  # its end is stored
    driver.kill()
    seen = SimpleNamespace(survivors=survivors(helpers), starts=starts(space.parent))
    finish(driver, -signal.SIGKILL)
    return seen


@pytest.fixture(scope="module")
def after_sigterm(space, after_kill_9):
    driver, helpers = reach_slow_trial(space, 4)
    driver.terminate()
    os.killpg(driver.pid, signal.SIGTERM)  # `timeout` sends both
    finish(driver, 130)
    return SimpleNamespace(
        has_checkpoint=(space.parent / "runs/toy/trials/4/checkpoint.safetensors").exists(),
        survivors=survivors(helpers),
        statuses=statuses(space.parent),
    )


@pytest.fixture(scope="module")
def after_full_disk(space, after_sigterm, tmp_path_factory):
    return SimpleNamespace(
        err=finish(start_faulty(space, {5: "full disk"}), 1).stderr,
        statuses=statuses(space.parent),
        drafts=list(space.parent.rglob("*.draft")),
        ensemble=call_in(space.parent, ensemble, "--top", 3, "--json"),
        snapshot=shutil.copytree(space.parent, tmp_path_factory.mktemp("snapshot"), dirs_exist_ok=True),
    )


def test_ctrl_c_pauses(after_ctrl_c):
    assert "Run the same command to resume" in after_ctrl_c.out
    assert after_ctrl_c.statuses == ["finished", "finished", "paused"]
    assert not after_ctrl_c.survivors


def test_a_second_driver_is_refused(after_ctrl_c):
    assert after_ctrl_c.second_driver.code == 2, after_ctrl_c.second_driver
    assert "already running" in after_ctrl_c.second_driver.err


def test_a_paused_trial_goes_on_from_its_checkpoint(after_kill_9):
    first, resumed = (note["step"] for note in after_kill_9.starts if note["trial"] == 2)
    assert first == 0 < resumed


def test_kill_9_leaves_no_ray_process(after_kill_9):
    assert not after_kill_9.survivors


def test_sigterm_to_the_process_group_pauses(after_sigterm):
    assert after_sigterm.has_checkpoint
    assert not after_sigterm.survivors
    assert after_sigterm.statuses == ["finished"] * 4 + ["paused"]


def test_a_full_disk_stops_the_search_and_earlier_winners_still_load(after_full_disk):
    assert "is full. Finished trials are safe" in after_full_disk.err
    assert after_full_disk.statuses[:5] == ["finished"] * 5
    assert not after_full_disk.drafts
    assert after_full_disk.ensemble.code == 0, after_full_disk.ensemble
    assert len(json.loads(after_full_disk.ensemble.out)["members"]) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("trial.batch_size=4", "trial.batch_size: was 8, is now 4"),
        ("search.max_dev_rows=20", "the dev data of sentiment: was 60 rows"),
    ],
)
def test_a_changed_space_or_data_is_refused(space, after_full_disk, tmp_path, call, monkeypatch, change, message):
    folder = shutil.copytree(after_full_disk.snapshot, tmp_path / "copy")
    monkeypatch.chdir(folder)
    printed = call(run_command, folder / space.name, "--set", change, code=2).err
    assert message in printed
    assert "start a new search with --name" in printed


def test_a_moved_search_resumes_and_extends_with_nothing_lost_or_doubled(
    space, after_full_disk, tmp_path, call, monkeypatch
):
    """Only this test uses the folder itself. Beside a copy, paths that still led to the old place would work."""
    before = [run.info.run_id for run in trial_runs(space.parent)]
    folder = space.parent.rename(tmp_path / "moved & renamed")
    finish(start_faulty(folder / space.name, {}, "--trials", 8))
    runs = trial_runs(folder)
    assert [run.info.status for run in runs] == ["FINISHED"] * 8
    assert [run.info.run_id for run in runs][: len(before)] == before
    assert len({run.data.params["lr"] for run in runs}) == 8
    assert [note["trial"] for note in starts(folder)] == [0, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 7]
    study = optuna.load_study(study_name="search", storage=f"sqlite:///{folder}/runs/toy/study.db")
    assert [trial.value for trial in study.trials] == [run.data.metrics["best/mean"] for run in runs]
    assert len(list((folder / "runs" / "toy" / "artifacts").rglob("model/*.safetensors"))) == 3 + 2  # baselines

    monkeypatch.chdir(folder.rename(folder.with_name("moved again")))
    call(ensemble)
    call(predict, "runs/toy/ensemble", SAMPLE / "new.csv", "--task", "sentiment", "--out", "out.csv")


def test_a_time_limit_ends_the_search_with_usable_results(folder, encoder, call):
    space = write_space(folder, encoder, top=ONE_AT_A_TIME, trials=10_000)
    driver = start_faulty(space, {}, "--time-limit", "1h", CLOCK_JUMP_SECONDS="3600")
    assert "The search is paused" in finish(driver, 0).stdout
    runs = trial_runs(folder)
    assert "RUNNING" not in {run.info.status for run in runs}
    assert any(run.data.tags.get("trial.weights") == "kept" for run in runs)
    assert json.loads(call(ensemble, "--json").out)["members"]
