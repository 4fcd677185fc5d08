"""A real search from `init`, with its time limit and its baselines, and what a user then does with them."""

import html
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import model
import search
from model.ensemble.candidates import TaskPredictions
from model.ensemble.estimates import corrected_gains
from model.tasks.classification import Classification
from search import distill, ensemble, export, report
from search import run as run_command
from search.storage.tracking import Tracking
from tests.commands import client_of, run, trial_runs, write_space
from tests.toys import SAMPLE, write_toy_family


@pytest.fixture(scope="module")
def searched(tmp_path_factory, encoder):
    """One trial that can't learn, so that the baselines win."""
    folder = tmp_path_factory.mktemp("baselines")
    return folder, run("run", write_space(folder, encoder, {"lr": 1e-6}, trials=2, keep_probe=False), cwd=folder)


@pytest.fixture
def inside(searched, monkeypatch):
    monkeypatch.chdir(searched[0])
    return searched[0]


def baseline_runs(folder):
    client = client_of(folder)
    runs = client.search_runs([client.get_experiment_by_name("toy").experiment_id])
    return {trial_run.data.tags["baseline"]: trial_run for trial_run in runs if "baseline" in trial_run.data.tags}


@pytest.mark.slow
def test_a_baseline_that_wins_is_said_first_and_stands_beside_the_trials(searched, inside, call):
    printed = searched[1].stdout
    runs = baseline_runs(inside)
    best = max(trial_run.data.metrics["dev/mean"] for trial_run in runs.values())
    assert re.match(f"A baseline wins: .* has a dev mean score of {best:.4f}", printed)
    assert re.search(r"TF-IDF +baseline +0\.", printed) and re.search(r"frozen probe +baseline +0\.", printed)
    said = " ".join(printed.split())
    assert re.search(rf"behind the best baseline, .* against {best:.4f}\)\. .* a real loss \(-0\.\d+ to -0\.", said)
    assert re.search("(the first|its first trial), trial 0", said)
    assert search.load("toy").baselines["dev/mean"].tolist()[0] == best
    client = client_of(inside)
    experiment = client.get_experiment_by_name("toy")
    first, *_, parent = client.search_runs([experiment.experiment_id], order_by=["metrics.`best/mean` DESC"])
    assert "baseline" in first.data.tags and first.data.metrics["best/mean"] == best
    assert re.search("The best is the .* baseline, .* The best trial is trial-", experiment.tags["mlflow.note.content"])
    assert {key.split("/")[0] for key in parent.data.metrics} == {"cost", "no_text", "winner"}
    assert call(ensemble, "--top", 3).out.startswith("A baseline wins")
    call(report)
    page = html.unescape((inside / "runs/toy/report.html").read_text())
    assert page.index("A baseline wins") < page.index("The search is complete") < page.index("<td>TF-IDF</td>")


@pytest.mark.slow
def test_the_default_model_has_any_baseline_that_is_kept_and_a_vote_has_none(searched, inside, call):
    def members(*flags):
        summary = json.loads(call(ensemble, "--json", *flags).out)
        return {member.get("baseline", "trial") for member in summary["members"]}, summary

    assert members("--top", 3)[0] == {"trial"}
    kinds, summary = members("--out", "default")
    assert "tfidf" in kinds and "probe" not in kinds
    assert summary["dev"]["mean"] >= max(summary["baselines"][name]["mean"] for name in ("tfidf", "probe"))
    dev = pd.read_csv(SAMPLE / "sentiment-dev.csv")
    right = (model.load("default").predict(dev["text"], "sentiment")["prediction"] == dev["label"]).mean()
    assert right == pytest.approx(summary["dev"]["sentiment"], abs=0.02)
    assert "tfidf" in members("--max-latency", 1000)[0]

    call(run_command, "toy.yaml", "--set", "search.keep_probe=true")
    assert len(trial_runs(inside)) == 2
    assert members("--method", "mean", "--top", 3, "--out", "all")[0] == {"tfidf", "probe", "trial"}
    model.load("all").save("copy")
    assert model.load("copy").embed(["a film"]).shape[0] == 1
    call(export, "copy", "--task", "sentiment", "--out", "onnx", "--int8")
    call(distill, "copy", "--out", "student", "--steps", 4)
    call(report)
    assert "TF-IDF and the frozen probe" in (inside / "runs/toy/report.html").read_text()


@pytest.mark.slow
def test_a_damaged_baseline_is_left_out_with_a_warning(searched, inside, caplog):
    place = inside / "runs/toy/artifacts" / baseline_runs(inside)["tfidf"].info.run_id
    shutil.rmtree(place / "artifacts/dev")
    results = Tracking(None, create=False).find_search("toy")
    assert [baseline.name for baseline in results.baselines()] == ["probe"]
    assert caplog.messages[0].startswith("The baseline TF-IDF is left out.")


@pytest.mark.slow
def test_a_timed_search_tries_each_encoder_ends_complete_and_goes_on_when_run_again(tmp_path, encoder):
    other = write_toy_family(tmp_path / "roberta", "Roberta")
    files = [SAMPLE / f"sentiment-{split}.csv" for split in ("train", "dev")]
    run("init", *files, "--encoder", encoder, "--encoder", other, "--time", "1s", cwd=tmp_path)
    endless = ["--set", "trial.steps=1000000", "--set", "trial.lr=5e-3"]
    found = []
    for _ in range(2):  # start-up uses the whole second, so a run gets one trial, or more until the search has a score
        printed = run("run", "space.yaml", *endless, cwd=tmp_path).stdout
        assert "Its time is up." in printed and "paused" not in printed
        found.append(trial_runs(tmp_path, "space"))
    assert sum("best/mean" in trial_run.data.metrics for trial_run in found[0]) == 1
    assert len(found[1]) == len(found[0]) + 1
    assert [trial_run.data.params["encoder"] for trial_run in found[1][:2]] == [str(encoder), str(other)]
    client = client_of(tmp_path)
    runs = client.search_runs([client.get_experiment_by_name("space").experiment_id])
    assert [trial_run.info.status for trial_run in runs if "search.parent" in trial_run.data.tags] == ["FINISHED"]


def test_the_best_of_many_coin_flippers_has_gained_nothing_and_a_better_model_has():
    random = np.random.default_rng(0)
    task = Classification(name="t", text=["a"], classes=["0", "1"])
    labels = random.integers(2, size=400)

    def gain(*accuracies):
        outputs = [np.eye(2)[np.where(random.random(400) < accuracy, labels, 1 - labels)] for accuracy in accuracies]
        return corrected_gains([TaskPredictions(task, labels, outputs, np.arange(400))], len(outputs) - 1)[0]

    lucky = [gain(*[0.5] * 41) for _ in range(40)]
    real = gain(0.5, 0.8, 0.5, 0.5)
    assert abs(np.mean([estimate.value for estimate in lucky])) < 0.02, "uncorrected, it would be 0.05"
    assert sum(estimate.low < 0 < estimate.high for estimate in lucky) >= 35
    assert 0 < real.low < 0.3 < real.high
