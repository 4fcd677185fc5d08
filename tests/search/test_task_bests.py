"""Each task keeps its best checkpoints, and early evaluations read all of dev only when that matters."""

import json
from dataclasses import replace
from statistics import fmean

import pytest

import model
import search
from model.training.trainer import DevResult, Evaluation
from search import ensemble, report, run
from search.engine.messages import Report
from tests.commands import run as run_command
from tests.commands import trial_runs, write_space
from tests.search.driver import Driver
from tests.toys import TASK_NAMES


def report_of(dev, step, steps, scores, sampled=()):
    named = dict(zip(TASK_NAMES, scores, strict=True)) | dict.fromkeys(["mean", "mean_rescaled"], fmean(scores))
    result = DevResult(named, dev.predictions, None, {}, named, frozenset(sampled))
    return Report(step, steps, evaluation=Evaluation(step, result, {}, 0.1))


def trial(driver, evaluations, *curve):
    number = driver.ledger.new_trial().number
    for step, (scores, (dev, network)) in enumerate(zip(curve, evaluations, strict=False), 1):
        record = driver.report(number, report_of(dev, step, len(curve), scores), network)
    return record


def kept(folder):
    return [
        (trial_run.data.tags["trial.weights"], trial_run.data.tags.get("trial.kept_steps", ""))
        for trial_run in trial_runs(folder)
    ]


def weight_files(folder):
    return len(list((folder / "runs/toy").rglob("weights.safetensors")))


@pytest.fixture
def driver(folder, encoder, evaluations):
    """Trial 0 is the best overall, trial 1 the best at sentiment at its first step, and trial 2 at similarity."""
    driver = Driver(write_space(folder, encoder, keep=1, trials=30, early_stopping=False), evaluations)
    trial(driver, evaluations, (0.4, 0.5, 0.5), (0.5, 0.8, 0.7))
    trial(driver, evaluations, (0.6, 0.5, 0.1), (0.3, 0.6, 0.6))
    trial(driver, evaluations, (0.1, 0.1, 0.1), (0.2, 0.2, 0.9))
    trial(driver, evaluations, (0.55, 0.1, 0.1), (0.4, 0.7, 0.6))
    driver.publish()
    return driver


def test_a_per_task_ensemble_has_each_tasks_best_checkpoint(driver, evaluations, folder, call, tokens, tmp_path):
    assert kept(folder) == [("kept", ""), ("dropped", "1"), ("kept", ""), ("dropped", "")]
    assert weight_files(folder) == 3
    printed = call(ensemble, "--per-task", "--top", 1, "--out", tmp_path / "model").out
    assert "trial 1 at step 1 for sentiment; trial 0 for paraphrase; trial 2 for similarity" in printed
    predictor = model.load(tmp_path / "model")
    [index] = predictor.task_members["sentiment"]
    given = predictor.members[index].network.predict("sentiment", tokens[0].dev.tokens)
    assert given == pytest.approx(evaluations[0][0].predictions["sentiment"], abs=1e-5)
    predictor.save(tmp_path / "copy")
    assert (tmp_path / "copy/members/trial-1-step-1").is_dir()
    call(report)
    assert "trial 1 at step 1" in (folder / "runs/toy/report.html").read_text()
    assert [member["trial"] for member in json.loads(call(ensemble, "--top", 3, "--json").out)["members"]] == [0, 2]


def test_a_better_trial_displaces_a_tasks_checkpoint_after_a_resume(driver, evaluations, folder):
    driver.reopen()
    driver.recover()
    trial(driver, evaluations, (0.7, 0.1, 0.1), (0.1, 0.1, 0.1))
    driver.publish()
    assert kept(folder) == [("kept", ""), ("dropped", ""), ("kept", ""), ("dropped", ""), ("kept", "")]
    assert weight_files(folder) == 3


def test_a_lost_store_is_rebuilt_with_the_tasks_checkpoints(driver, folder, call):
    summary = json.loads(call(ensemble, "--per-task", "--json").out)
    uri = f"sqlite:///{folder}/new.db"
    call(run, "toy.yaml", "--trials", 4, "--rebuild-records", "--tracking-uri", uri)
    assert kept(uri) == kept(folder)
    assert json.loads(call(ensemble, "--per-task", "--json", "--tracking-uri", uri).out)["dev"] == summary["dev"]


def test_turning_it_off_deletes_the_tasks_checkpoints_only_with_prune(driver, folder, call):
    arguments = "toy.yaml", "--trials", 4, "--set", "search.keep_per_task=false"
    call(run, *arguments)
    assert weight_files(folder) == 3
    call(run, *arguments, "--prune")
    assert weight_files(folder) == 1


def test_a_damaged_checkpoint_of_a_task_is_left_out_alone(driver, folder, call):
    next(folder.glob("runs/toy/artifacts/*/artifacts/steps/1/dev/sentiment.parquet")).write_text("damaged")
    printed = call(ensemble, "--per-task", "--top", 1)
    assert "trial 1 at step 1 is left out" in printed.err
    assert "trial 0 for sentiment" in printed.out


def test_a_tasks_checkpoint_that_is_missing_during_a_resume_can_be_restored(driver, folder, call):
    weights = next(folder.glob("runs/toy/artifacts/*/artifacts/steps/1/model/weights.safetensors"))
    away = weights.rename(folder / "away")
    call(run, "toy.yaml", "--trials", 4)
    away.rename(weights)
    assert "trial 1 at step 1 for sentiment" in call(ensemble, "--per-task", "--top", 1).out


def test_for_an_error_metric_the_lowest_is_kept(folder, encoder, evaluations):
    space = write_space(folder, encoder, keep=1, early_stopping=False)
    driver = Driver(space, evaluations)
    driver.inputs.data[2] = replace(
        driver.inputs.data[2], task=driver.inputs.tasks[2].model_copy(update={"metric": "rmse"})
    )
    assert [
        checkpoint.step for checkpoint in trial(driver, evaluations, (0, 0, 0.5), (0, 0, 0.2), (1, 1, 0.9)).task_bests
    ] == [2]


def test_a_sample_is_completed_if_it_may_be_kept_or_its_trial_stops(folder, encoder, evaluations):
    driver = Driver(write_space(folder, encoder, keep=1, trials=30, grace=0.5), evaluations)
    dev = evaluations[0][0]

    def is_completed(*scores, step=1):
        number = driver.ledger.new_trial().number
        return driver.ledger.needs_every_row(number, report_of(dev, step, 4, scores, ["paraphrase"]))

    assert is_completed(0.1, 0.1, 0.1)  # `keep` has room
    for _ in range(3):
        trial(driver, evaluations, (0.3, 0.3, 0.3), (0.5, 0.5, 0.5))
    assert not is_completed(0.4, 0.4, 0.4)
    assert is_completed(0.1, 0.6, 0.1)
    assert not is_completed(0.4, 0.4, 0.4, step=2)
    assert is_completed(0.2, 0.2, 0.2, step=2)


@pytest.mark.slow
def test_a_search_that_samples_dev_and_skips_a_task_reports_scores_that_predict_gives(folder, encoder, examples):
    untrained = {"task": {"similarity": {"weight": 0}}, "freeze_layers": 1}
    space = write_space(folder, encoder, untrained, trials=8, keep=1, early_dev_rows=10)
    assert "(on a sample of dev)" in run_command("run", space, cwd=folder).stderr
    records = [json.loads(path.read_text()) for path in folder.glob("runs/toy/artifacts/*/artifacts/record.json")]
    assert any(record["status"] == "stopped early" for record in records)
    for record in (record for record in records if record["best"] and record["history"]):
        assert not record["best"]["is_sampled"] and not record["history"][-1]["is_sampled"]
    stopped = next(record for record in records if record["status"] == "stopped early")
    for number in (0, stopped["number"]):
        recorded, new = search.load().rerun(number)
        assert new == recorded != {}
    printed = json.loads(run_command("ensemble", "--top", 1, "--per-task", "--json", cwd=folder).stdout)
    assert "similarity" not in printed["dev"] | printed["corrected"]
    predictor = model.load(folder / "runs/toy/ensemble")
    for item in examples[:2]:
        given = predictor.predict(item.dev.texts, item.task.name)["prediction"]
        assert (given == item.task.format_labels(item.dev.labels)).mean() == pytest.approx(
            printed["dev"][item.task.name]
        )
    run_command("report", cwd=folder)
