"""`ensemble` and `report` on a search that is damaged, read-only, moved or very large."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

import model
from model.ensemble import top_classes
from search import ensemble, report
from search.results import package
from search.results.report import page
from search.storage import dev_predictions
from search.storage.tracking import SearchResults, Tracking, artifacts, is_damaged
from search.storage.tracking.runs import local_folder
from search.utils.errors import SearchError
from tests.commands import client_of, trial_runs, write_space
from tests.search.driver import Driver
from tests.toys import SAMPLE


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Packaging and charts take seconds, and have their own tests."""
    monkeypatch.setattr(package, "write_package", lambda folder, tasks, out: out.mkdir())
    monkeypatch.setattr(page, "_trial_sections", lambda *arguments: None)
    monkeypatch.setattr(page.charts, "predicted_against_true", lambda analysis: "")


def stored(driver, folder, trials):
    """Each trial's artifacts, best first."""
    for number in range(trials):
        driver.trial(0.9 - number / 100)
    driver.publish()
    return [local_folder(run.info.artifact_uri) for run in trial_runs(folder)]


def cut(file):
    file.write_bytes(file.read_bytes()[:-40])


def members(printed):
    return [member["trial"] for member in json.loads(printed.out)["members"]]


def test_trials_with_missing_or_damaged_files_are_left_out_with_a_note(folder, encoder, evaluations, call):
    files = stored(Driver(write_space(folder, encoder, keep=9, trials=30), evaluations), folder, 9)
    shutil.rmtree(files[0] / "dev")
    cut(files[1] / "dev/sentiment.parquet")
    pd.read_parquet(files[2] / "dev/sentiment.parquet")[:-1].to_parquet(files[2] / "dev/sentiment.parquet")
    (files[3] / "record.json").unlink()
    cut(files[4] / "record.json")
    shutil.rmtree(files[5] / "model")
    cut(files[6] / "model/weights.safetensors")
    (files[7] / "model/tokenizer.json").write_text("{}")  # shows only once it is loaded
    printed = call(ensemble, "--top", 3, "--json")
    assert members(printed) == [8]
    assert [printed.err.count(f"Trial {number} is left out") for number in range(9)] == [1] * 8 + [0]
    cut(files[7] / "model/tokenizer.json")
    call(report)
    text = (folder / "runs/toy/report.html").read_text()
    assert [f"Trial {number} is left out" in text for number in range(9)] == [True] * 8 + [False]
    about = Tracking(None, create=False).find_search("toy").description
    assert [is_damaged(run, about) for run in trial_runs(folder)] == [True] * 8 + [False]
    shutil.rmtree(files[8])
    assert "no trial left with weights" in call(ensemble, code=2).err


def test_a_store_that_lacks_a_file_loses_a_trial_and_one_that_is_down_is_an_error(driver, folder, monkeypatch):
    shutil.rmtree(stored(driver, folder, 2)[0] / "dev")
    monkeypatch.setattr(artifacts, "local_folder", lambda uri: None)  # download, as from a server
    search, later = (Tracking(None, create=False).find_search("toy") for _ in range(2))
    assert [checkpoint.trial.number for checkpoint in search.best_checkpoints()] == [1]
    about = later.description

    def down(*arguments):
        raise ConnectionError("no answer")

    for method in ("download_artifacts", "list_artifacts"):
        monkeypatch.setattr(LocalArtifactRepository, method, down)
        with pytest.raises(SearchError, match="no answer"):
            is_damaged(trial_runs(folder)[1], about)
    with pytest.raises(SearchError, match="no answer"):
        later.best_checkpoints()
    assert not later.left_out


def test_a_read_only_search_is_written_elsewhere(driver, folder, call, monkeypatch):
    for file in (stored(driver, folder, 1)[0] / "model").iterdir():
        file.chmod(0o444)

    def refuse(*arguments):
        raise PermissionError(13, "Permission denied")

    # File modes would not stop a test that runs as root.
    monkeypatch.setattr(LocalArtifactRepository, "log_artifact", refuse)
    monkeypatch.setattr(
        os, "access", lambda path, mode, real=os.access: "runs" not in Path(path).parts and real(path, mode)
    )
    for command, out in ((ensemble, "model"), (report, "page.html")):
        assert "Give --out" in call(command, code=2).err
        assert "MLflow could not take a copy" in call(command, "--out", out).err
        assert (folder / out).exists()
    assert (folder / "model/members/trial-0/weights.safetensors").stat().st_mode & 0o200
    assert "MLflow could not take a copy" in call(ensemble, "--out", "model", "--register", "toy", code=1).err


def test_a_moved_search_is_read_at_its_new_place_and_writes_nothing_at_the_old(driver, folder, call, monkeypatch):
    stored(driver, folder, 2)
    old = folder / "runs"
    new = (folder / "runs").rename(folder / "moved")
    client = client_of(folder)
    search = SearchResults(client, client.get_experiment_by_name("toy"), artifacts.Moved(old.as_uri(), new.as_uri()))
    monkeypatch.setattr(Tracking, "find_search", lambda *arguments: search)
    assert members(call(ensemble, "--top", 3, "--json", "--out", "model")) == [0, 1]
    assert search.last_ensemble()["name"] == "toy"
    assert not old.exists()


def test_with_only_top_classes_stored_the_dev_score_is_that_of_predict(driver, folder, call, monkeypatch, evaluations):
    for name, value in {"TOP": 1, "_MANY_CLASSES": 1, "MANY_PROBABILITIES": 1}.items():
        monkeypatch.setattr(top_classes, name, value)
    monkeypatch.setattr(dev_predictions, "_TOP_CLASSES", ["top_1_class"])
    monkeypatch.setattr(dev_predictions, "_TOP_PROBABILITIES", ["top_1_probability"])
    [data] = [item for item in driver.inputs.data if item.task.name == "sentiment"]
    right = evaluations[0][0].predictions | {"sentiment": pd.get_dummies(data.dev.labels, dtype="float32").to_numpy()}
    for _ in range(2):
        driver.trial(0.5, predictions=right)  # unlike the weights, which must have the last word
    driver.publish()
    call(report)
    assert "ensemble, dev" not in (folder / "runs/toy/report.html").read_text(), "its score would be approximate"
    summary = json.loads(call(ensemble, "--top", 3, "--json", "--out", "model").out)
    dev = pd.read_csv(SAMPLE / "sentiment-dev.csv", dtype=str)
    predicted = model.load("model").predict(dev, "sentiment")["prediction"]
    accuracy = (predicted == [data.task.classes[label] for label in data.dev.labels]).mean()
    assert summary["dev"]["sentiment"] == accuracy < 1
    assert json.loads((folder / "model/model.json").read_text())["about"]["dev"] == summary["dev"]
    call(report)
    text = (folder / "runs/toy/report.html").read_text()
    assert "ensemble, dev" in text and f"{summary['dev']['mean']:.4f}" in text
