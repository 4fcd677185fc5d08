"""One search is interrupted in every way, moved and extended. The tests follow its life in order."""

import json
import os
import shutil
import signal

import optuna
import psutil
import pytest

from benchmarks.processes import alive
from search import ensemble, predict
from search import run as run_command
from tests.commands import finish, run, start_faulty, starts, trial_runs, wait_for, write_space
from tests.toys import SAMPLE

ONE_AT_A_TIME = {"resources": {"cpus_per_trial": 1, "max_concurrent": 1}}


@pytest.fixture(scope="module")
def space(tmp_path_factory, encoder, empty_database):
    folder = tmp_path_factory.mktemp("life")
    shutil.copy(empty_database, folder)
    return write_space(folder, encoder, top=ONE_AT_A_TIME, trials=6, keep=3, seed=137, early_stopping=False)


def reach_slow_trial(space, number):
    before = len(starts(space.parent))
    driver = start_faulty(space, {number: "slow"})
    wait_for(
        lambda: driver.poll() is not None or any(note["trial"] == number for note in starts(space.parent)[before:])
    )
    assert driver.poll() is None, driver.communicate()
    return driver, psutil.Process(driver.pid).children(recursive=True)


def statuses(folder):
    return [each.data.tags["trial.status"] for each in trial_runs(folder)]


def test_ctrl_c_pauses_and_a_second_driver_is_refused(space, call, monkeypatch):
    monkeypatch.chdir(space.parent)
    driver, helpers = reach_slow_trial(space, 2)
    os.kill(driver.pid, signal.SIGSTOP)
    assert "already running" in call(run_command, space, code=2).err
    os.kill(driver.pid, signal.SIGCONT)
    os.killpg(driver.pid, signal.SIGINT)  # as a terminal does
    assert "Run the same command to resume" in finish(driver, 130).stdout
    assert statuses(space.parent) == ["finished", "finished", "paused"]
    wait_for(lambda: not alive(helpers), timeout=30)


def test_kill_9_leaves_no_ray_process(space):
    driver, helpers = reach_slow_trial(space, 3)
    driver.kill()
    wait_for(lambda: not alive(helpers), timeout=30)
    finish(driver, -signal.SIGKILL)
    first, resumed = (note["step"] for note in starts(space.parent) if note["trial"] == 2)
    assert first == 0 < resumed


def test_sigterm_to_the_process_group_pauses(space):
    driver, helpers = reach_slow_trial(space, 4)
    driver.terminate()
    os.killpg(driver.pid, signal.SIGTERM)  # `timeout` sends both
    finish(driver, 130)
    assert (space.parent / "runs/toy/trials/4/checkpoint.safetensors").exists()
    wait_for(lambda: not alive(helpers), timeout=30)
    assert statuses(space.parent) == ["finished"] * 4 + ["paused"]


def test_a_full_disk_stops_the_search_and_earlier_winners_still_load(space, call, monkeypatch):
    assert "is full. Finished trials are safe" in finish(start_faulty(space, {5: "full disk"}), 1).stderr
    assert statuses(space.parent)[:5] == ["finished"] * 5
    assert not list(space.parent.rglob("*.draft"))
    monkeypatch.chdir(space.parent)
    assert len(json.loads(call(ensemble, "--json").out)["members"]) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("trial.batch_size=4", "trial.batch_size: was 8, is now 4"),
        ("search.max_dev_rows=20", "the dev data of sentiment: was 60 rows"),
    ],
)
def test_a_changed_space_or_data_is_refused(space, call, monkeypatch, change, message):
    monkeypatch.chdir(space.parent)
    printed = call(run_command, space, "--set", change, code=2).err
    assert message in printed
    assert "start a new search with --name" in printed


def test_a_moved_search_resumes_and_extends_with_nothing_lost_or_doubled(space, call, monkeypatch):
    before = [each.info.run_id for each in trial_runs(space.parent)]
    folder = space.parent.rename(space.parent.with_name("moved & renamed"))
    finish(start_faulty(folder / space.name, {}, "--trials", 8))
    runs = trial_runs(folder)
    assert [each.info.status for each in runs] == ["FINISHED"] * 8
    assert [each.info.run_id for each in runs][: len(before)] == before
    assert len({each.data.params["lr"] for each in runs}) == 8
    assert [note["trial"] for note in starts(folder)] == [0, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 7]
    study = optuna.load_study(study_name="search", storage=f"sqlite:///{folder}/runs/toy/study.db")
    assert [trial.value for trial in study.trials] == [each.data.metrics["best/mean"] for each in runs]
    assert len(list((folder / "runs" / "toy" / "artifacts").rglob("model/*.safetensors"))) == 3

    monkeypatch.chdir(folder.rename(folder.with_name("moved again")))
    call(ensemble)
    call(predict, "runs/toy/ensemble", SAMPLE / "new.csv", "--task", "sentiment", "--out", "out.csv")


def test_a_time_limit_ends_the_search_with_usable_results(folder, encoder, call):
    space = write_space(folder, encoder, trials=10_000)
    for limit in ("45s", "2m", "5m"):  # on a busy machine, start-up can take all of a short limit
        assert "The search is paused" in run("run", space, "--time-limit", limit, cwd=folder).stdout
        runs = trial_runs(folder)
        assert "RUNNING" not in {each.info.status for each in runs}
        if any(each.data.tags.get("trial.weights") == "kept" for each in runs):
            break
    assert json.loads(call(ensemble, "--json").out)["members"]
