"""Faults inside trials: each touches its own trial alone."""

import json
import re
from pathlib import Path
from urllib.request import url2pathname

import psutil
import pytest

import model
from model.training.supervised import build_trainer
from search import ensemble, trial
from tests.commands import client_of, finish, run, start_faulty, starts, trial_runs, write_space
from tests.toys import same_weights

FAULTS = {0: "death", 1: "constant", 2: "nan", 3: "exception", 4: "little memory", 5: "no memory", 6: "late exception"}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def searched(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("faults")
    search = {"trials": 20, "keep": 20, "early_stopping": False, "checkpoint_seconds": 0, "baselines": False}
    ranking = {"task": {"similarity": {"pair": "siamese", "ranking_weight": 0.1}}}
    one_at_a_time = {"resources": {"cpus_per_trial": 1, "max_concurrent": 1}}
    space = write_space(folder, encoder, ranking, top=one_at_a_time, **search)
    (folder / "progress").write_text(finish(start_faulty(space, FAULTS)).stderr)
    return folder


def test_a_failed_trial_is_marked_with_its_cause_and_the_search_goes_on(searched):
    runs = trial_runs(searched)
    assert [trial_run.info.status == "FAILED" for trial_run in runs] == [number in (1, 2, 3, 5) for number in range(20)]
    for number, cause in {1: "one value for every row", 2: "NaN", 3: "KeyError: 'a bug'", 5: "out of memory"}.items():
        assert cause in runs[number].data.tags["trial.error"]
        assert "best/mean" not in runs[number].data.metrics
    assert "traceback.txt" in [file.path for file in client_of(searched).list_artifacts(runs[3].info.run_id)]


def test_a_failed_trial_is_never_a_member(searched, call, monkeypatch):
    monkeypatch.chdir(searched)
    members = json.loads(call(ensemble, "--top", 20, "--json").out)["members"]
    assert {member["trial"] for member in members} == set(range(20)) - {1, 2, 3, 5}


def test_a_late_error_keeps_the_best_checkpoint_before_it(searched):
    tags = trial_runs(searched)[6].data.tags
    assert (tags["trial.status"], tags["trial.weights"]) == ("stopped early", "kept")
    assert tags["trial.best_step"] in ("6", "12")
    assert "KeyError: 'a bug'" in tags["trial.error"]


def test_only_the_trial_that_ran_out_of_memory_splits_its_batches(searched):
    parts = [trial_run.data.tags["trial.micro_batches"] for trial_run in trial_runs(searched)]
    assert parts[4] == "4"
    assert set(parts[6:]) == {"1"}


def test_a_failure_says_where_and_the_logs_command_is_named_once(searched, call, monkeypatch):
    monkeypatch.chdir(searched)
    progress = (searched / "progress").read_text()
    assert re.search(r"trial 3 failed: KeyError: 'a bug' \(faulty.py, line \d+, in before_forward\)", progress)
    assert progress.count("python -m search.trial logs") == 1
    printed = call(trial, "logs", 6).out
    assert "step 12/24: sentiment" in printed and printed.endswith("KeyError: 'a bug'\n")
    assert "UserWarning: about to fail" in printed
    assert "UserWarning: about to fail" in call(trial, "logs", 3).out, "each trial of a worker shows the warning"


@pytest.mark.parametrize("number", [0, 4])
def test_a_trial_that_died_or_split_its_batches_is_rerun_to_the_same_score(searched, call, monkeypatch, number):
    monkeypatch.chdir(searched)
    assert call(trial, "rerun", number).out.endswith("are the same.\n")


def test_a_split_is_remarked(searched):
    remark = "trial 4 ran out of memory, and goes on with each batch in 4 parts."
    assert remark in (searched / "progress").read_text()


def test_no_worker_spends_its_start_on_importing_mlflow(searched):
    assert {note["has_mlflow"] for note in starts(searched)} == {False}


def test_a_worker_is_reused_and_its_memory_stays_flat(searched):
    later = starts(searched)[7:]
    assert len({note["pid"] for note in later}) == 1
    assert later[-1]["memory"] - later[1]["memory"] < 30e6


def test_a_trial_whose_worker_died_goes_on_from_its_checkpoint_to_the_same_weights(searched, pretrained, tokens):
    assert [note["step"] for note in starts(searched) if note["trial"] == 0] == [0, 12]
    record = trial_runs(searched)[0]
    stored = model.load(Path(url2pathname(record.info.artifact_uri.removeprefix("file://"))) / "model", "cpu")
    unbroken = build_trainer(stored.members[0].network.config, pretrained, tokens, "cpu")
    assert unbroken.fit().step == int(record.data.tags["trial.best_step"]) > 12
    assert same_weights(unbroken.network, stored.members[0].network)


@pytest.mark.skipif(psutil.virtual_memory().available < 14e9, reason="needs 14 GB of free memory")
def test_a_worker_that_ray_kills_for_memory_costs_only_a_split_batch(folder, encoder):
    memory = psutil.virtual_memory()
    margin = 7e9  # more than the tests that run beside this one take
    threshold = (memory.total - memory.available + margin) / memory.total
    limits = {"RAY_memory_usage_threshold": f"{threshold:.3f}", "HOG_BYTES": str(margin)}
    progress = finish(
        start_faulty(write_space(folder, encoder, trials=1, baselines=False), {0: "hog"}, **limits)
    ).stderr
    assert "trial 0 ran out of memory, and goes on with each batch in 2 parts" in progress
    assert [trial_run.data.tags["trial.status"] for trial_run in trial_runs(folder)] == ["finished"]


def test_a_search_whose_first_trials_all_fail_stops_and_says_why(folder, encoder):
    result = run("run", write_space(folder, encoder, {"lr": 1e30}, trials=50), cwd=folder, code=1)
    assert "Every trial so far has failed" in result.stderr
    assert "NaN" in result.stderr
    assert 5 <= len(trial_runs(folder)) < 10
    assert "RUNNING" not in {trial_run.info.status for trial_run in trial_runs(folder)}


def test_a_request_that_no_node_can_meet_exits_2_and_stores_no_search(folder, encoder):
    space = write_space(folder, encoder, top={"resources": {"cpus_per_trial": 999}})
    assert "asks for 999 CPUs" in run("run", space, cwd=folder, code=2).stderr
    assert client_of(folder).get_experiment_by_name("toy") is None


def test_a_ray_that_cannot_start_says_why_and_the_search_runs_afterwards(folder, encoder):
    space = write_space(folder, encoder, trials=1, baselines=False)
    too_long_for_a_socket = str(folder / ("x" * 120))
    printed = run("run", space, cwd=folder, code=1, RAY_TMPDIR=too_long_for_a_socket).stderr
    assert re.search("Ray did not start: .*path length", printed)
    run("run", space, cwd=folder)
    assert [trial_run.info.status for trial_run in trial_runs(folder)] == ["FINISHED"]
