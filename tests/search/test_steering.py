"""Adding, cloning and stopping trials, widening a space, patience, and Optuna's own view of a search."""

from dataclasses import replace
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

import search
from model.data.examples import text_hashes
from model.errors import InputError
from search import trial as trial_command
from search.engine.messages import Report
from search.space.file import load_space
from search.space.inputs import load_inputs
from search.storage.overview import read_overview
from search.storage.resuming import changed_keys
from search.storage.stored_space import store_space
from tests.commands import finish, run, start_faulty, starts, trial_runs, wait_for, write_space
from tests.search.driver import Driver
from tests.toys import write_toy_family

TRIAL = {"adapter": {"choice": {"none": {}, "pal": {"size": {"choice": [12, 24]}}}}}


@pytest.fixture
def driver(folder, encoder, evaluations):
    driver = Driver(write_space(folder, encoder, TRIAL, trials=2), evaluations)
    store_space(driver.folder, driver.inputs)
    driver.publish()
    return driver


@pytest.fixture
def found(driver):
    return search.load("toy")


def test_added_trials_come_first_and_on_top_of_the_planned_ones(driver, found):
    driver.trial(0.5)
    assert found.add_trial({"lr": 0.5, "pooling": "cls", "task.similarity.pooling": "mean", "epochs": 2}) == 1
    found.study.enqueue_trial({"adapter": "pal"}, user_attrs={"why": "a hunch"})
    assert read_overview(driver.folder).state != "damaged"
    driver.ledger.read_requests()
    assert driver.ledger.drawable == 3
    added = driver.trial(0.6).values
    assert (added["lr"], added["sentiment.pooling"], added["similarity.pooling"]) == (0.5, "cls", "mean")
    assert added["epochs"] == 2 and "steps" not in added
    driver.reopen()
    assert driver.trial(0.7).values["adapter_size"] in (12, 24)
    assert not driver.trial(0.4).is_queued
    assert not driver.ledger.lacks_trials
    trials = found.study.trials
    assert [trial.value for trial in trials] == [0.5, 0.6, 0.7, 0.4]
    assert trials[2].user_attrs["why"] == "a hunch"
    assert "lr" not in trials[1].params, "a range of its own would hide the key from Optuna's importances"


def test_a_trial_that_is_queued_just_as_one_is_drawn_is_neither_lost_nor_doubled(driver, found):
    found.study.enqueue_trial({"lr": 0.5})
    assert not driver.trial(0.1).is_queued
    assert found.add_trial({"lr": 0.4}) == 2
    found.stop_trial(1)
    driver.reopen()
    number = driver.ledger.new_trial().number
    driver.ledger.writer.wait()
    driver.ledger.read_requests()
    stopped = driver.evaluate(number, 0.2, 0.9)
    assert (stopped.values["lr"], stopped.status) == (0.5, "stopped early")
    assert driver.trial(0.3).values["lr"] == 0.4
    driver.reopen()
    assert [record.objective for record in driver.ledger.records.values()] == [0.1, 0.2, 0.3]
    assert driver.ledger.drawable == 1


def test_a_value_that_the_sampler_could_make_pointless_is_refused(found):
    with pytest.raises(InputError, match="adapter_size has no effect"):
        found.add_trial({"adapter_size": 24})
    assert found.add_trial({"adapter_size": 24, "adapter": "pal"}) == 0


def test_a_clone_differs_only_where_it_is_told_to(driver, found):
    source = driver.trial(0.5)
    found.clone_trial(0, {"dropout": 0.25})
    driver.ledger.read_requests()
    assert driver.trial(0.6).values == source.values | {"dropout": 0.25}
    with pytest.raises(InputError, match="adapter_size has no effect"):
        found.clone_trial(0, {"adapter": "none", "adapter_size": 12})
    with pytest.raises(InputError, match="has no trial 7"):
        found.clone_trial(7)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"learning_rate": 1}, "learning_rate: unknown key"),
        ({"lr": -1}, "lr: got -1"),
        ({"sentimnt.pooling": "cls"}, "Did you mean 'sentiment'"),
        ({"encoder": "another"}, "has not loaded the encoder another"),
        ({"extra_data": True}, "Add that value to the space"),
        ({"weight": 0}, "every task has weight 0"),
    ],
)
def test_values_that_cannot_run_are_refused_and_fail_if_queued_through_optuna(driver, found, values, message):
    with pytest.raises(InputError, match=message):
        found.add_trial(values)
    found.study.enqueue_trial(values)
    driver.reopen()
    record = driver.ledger.new_trial()
    assert record.status == "failed" and message in record.error
    driver.ledger.writer.wait()
    driver.reopen()
    assert driver.ledger.drawable == 2
    driver.publish()
    assert found.trials["status"].tolist() == ["failed"]


def test_a_stopped_trial_keeps_its_best_checkpoint(driver, found, evaluations):
    number = driver.ledger.new_trial().number
    driver.ledger.writer.wait()
    found.stop_trial(number)
    driver.reopen()  # the request outlasts the driver
    record = driver.report(number, Report(1, 24))
    assert (record.status, record.best, record.error) == ("stopped early", None, None)
    found.stop_trial(found.add_trial({}))
    driver.ledger.read_requests()
    record = driver.ledger.new_trial()
    driver.ledger.writer.wait()
    driver.ledger.read_requests()
    record = driver.evaluate(record.number, 0.5, 0.9)
    assert (record.status, record.objective, record.has_weights) == ("stopped early", 0.5, True)
    with pytest.raises(InputError, match="no running, paused or queued trial 0"):
        found.stop_trial(0)
    driver.publish()
    assert Path(found.report()).exists()


def test_optunas_tools_see_each_trials_values_curve_and_end(folder, encoder, evaluations):
    driver = Driver(write_space(folder, encoder, TRIAL, trials=5), evaluations)
    records = [driver.trial(first, 0.3, 0.9 - first, 0.2) for first in (0.6, 0.7, 0.8, 0.1)]
    driver.report(driver.ledger.new_trial().number, Report(error="KeyError: 'scale'"))
    driver.publish()
    study = search.load("toy").study
    assert [trial.state for trial in study.trials] == [TrialState.COMPLETE] * 3 + [TrialState.PRUNED, TrialState.FAIL]
    assert study.trials[0].intermediate_values == {1: 0.6, 2: 0.3, 3: 0.9 - 0.6, 4: 0.2}
    assert study.best_params.items() <= records[2].values.items()
    assert len(optuna.visualization.matplotlib.plot_intermediate_values(study).lines) == 4
    assert "lr" in optuna.importance.get_param_importances(study)
    written = driver.folder.study.stat().st_ino
    driver.reopen()
    assert driver.folder.study.stat().st_ino == written, "a sound study is not written again"


def test_a_space_may_grow_but_must_hold_its_trials(driver, found, folder, encoder):
    earlier = [driver.trial(0.5), driver.trial(0.6)]

    def resumed(*changes):
        inputs = load_inputs(load_space(folder / "toy.yaml", ["search.trials=3", *changes]), None)
        return inputs, changed_keys(driver.folder, inputs, inputs.fingerprint())

    with pytest.raises(InputError, match="no longer holds trial 0"):
        resumed("trial.lr={log: [0.1, 1]}")
    with pytest.raises(InputError, match=r"search\.seed: was not set"):
        resumed("trial.lr={log: [1e-4, 1]}", "search.seed=1")
    assert resumed("search.sampler=qmc", "search.pruner=median")[1] == []
    other = write_toy_family(folder / "other", "Roberta")
    driver.inputs, keys = resumed(
        "trial.lr={log: [1e-4, 1]}",
        "trial.adapter={choice: {none: {}, pal: {size: {choice: [12, 24, 36]}}, task_pal: {size: 12}}}",
        f"trial.encoder={{choice: [{encoder}, {other}]}}",
    )
    assert sorted(keys) == ["trial.adapter", "trial.encoder", "trial.lr"]
    driver.reopen()
    driver.trial(0.7)
    assert [trial.params["lr"] for trial in found.study.trials[:2]] == [record.values["lr"] for record in earlier]
    assert {trial.distributions["adapter"].choices for trial in found.study.trials} == {("none", "pal", "task_pal")}


def test_an_added_encoder_is_screened_and_must_not_have_seen_dev(folder, encoder, evaluations):
    driver = Driver(write_space(folder, encoder, trials=6, portfolio=True), evaluations)
    rates = [driver.trial(0.5).values["lr"] for _ in range(2)]
    other = str(write_toy_family(folder / "other", "Roberta"))
    wider = load_space(folder / "toy.yaml", [f"trial.encoder={{choice: [{encoder}, {other}]}}"])
    inputs = driver.inputs = load_inputs(wider, None)
    driver.reopen()
    assert driver.trial(0.1).values["encoder"] == other
    assert driver.trial(0.1).values["lr"] not in rates
    inputs.encoders[other] = replace(inputs.encoders[other], trained_rows=text_hashes(inputs.data[0].dev.texts[:1]))
    with pytest.raises(InputError, match="trained on dev or test rows of sentiment"):
        changed_keys(driver.folder, inputs, inputs.fingerprint())


def test_rows_resume_under_the_sampler_that_an_earlier_release_stored(folder, encoder, evaluations):
    driver = Driver(write_space(folder, encoder, {"lr": 1e-3}, top={"rows": {"a": {}}}, sampler="grid"), evaluations)
    fingerprint = driver.inputs.fingerprint()
    driver.folder.remember(fingerprint=fingerprint | {"search.sampler": "grid"})
    assert changed_keys(driver.folder, driver.inputs, fingerprint) == []


def test_patience_ends_a_search_and_its_finalists_still_run(folder, encoder, evaluations):
    driver = Driver(write_space(folder, encoder, trials=20, patience=2, finalists=1, finalist_seeds=1), evaluations)
    for mean in (0.5, 0.4, 0.6, 0.6):
        driver.trial(mean)
        assert not driver.ledger.is_out_of_patience
    driver.trial(0.3)
    driver.reopen()
    assert driver.trial(0.9).finalist_of == 2
    assert not driver.ledger.lacks_trials


@pytest.mark.slow
def test_a_running_search_is_steered_then_killed_and_widened_and_a_trial_is_rerun(folder, encoder, call):
    one_at_a_time = {"resources": {"cpus_per_trial": 1, "max_concurrent": 1}}
    trial = TRIAL | {"steps": 400, "lr": {"log": [3e-3, 1e-2]}}
    space = write_space(
        folder, encoder, trial, top=one_at_a_time, trials=2, sampler="gp", pruner="none", baselines=False
    )
    driver = start_faulty(space, {0: "slow", 4: "slow"})
    try:
        wait_for(lambda: driver.poll() is not None or (starts(folder) and search.load("toy").study.trials))
        assert "Trial 1 of toy is queued" in call(trial_command, "add", "--set", "lr=2e-2", "--set", "steps=24").out
        call(trial_command, "clone", 0, "--set", "dropout=0", "--set", "steps=24")
        search.load("toy").study.enqueue_trial({"adapter": "pal", "steps": 24})
        call(trial_command, "stop", 0)
        wait_for(lambda: driver.poll() is not None or len(search.load("toy").study.trials) == 5)
        assert driver.poll() is None, driver.communicate()
    finally:
        driver.kill()
    assert "trial 0 was stopped at step" in finish(driver, -9).stderr

    wider = ["--set", "trial.lr={log: [1e-3, 3e-2]}", "--set", "trial.steps={choice: [24, 400]}"]
    search.load("toy").stop_trial(4)
    assert "goes on with another" in run("run", space, *wider, "--trials", 3, cwd=folder).stderr
    runs = trial_runs(folder)
    first, added, cloned, queued, _, last = (trial_run.data.params for trial_run in runs)
    assert [trial_run.data.tags["trial.status"] for trial_run in runs[:4]] == ["stopped early"] + ["finished"] * 3
    assert (added["lr"], queued["adapter"]) == ("0.02", "pal")
    assert (cloned["lr"], cloned["seed"], cloned["dropout"]) == (first["lr"], first["seed"], "0.0")
    assert 1e-3 <= float(last["lr"]) <= 3e-2
    assert search.load("toy").rerun(2).new["mean"] == runs[2].data.metrics["best/mean"]
