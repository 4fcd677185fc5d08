"""One real search of one task, and the rest of a user's job: evaluating, refitting, exporting, going on, tidying up."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pandas as pd
import pytest
import torch
from sklearn.metrics import classification_report

import model
import search
from model.data.examples import text_hashes
from model.data.reader import ExampleReader
from model.encoder import pretrained
from model.encoder.pretrained import load_pretrained
from model.errors import InputError
from model.training import supervised
from model.training.supervised import batch_loss
from search import distill, ensemble, evaluate, export, predict, report, status
from search import run as run_command
from search.results import latency
from search.results.distillation import teachers_data
from search.results.model_data import own_data
from search.results.refitting import inputs_to_refit
from search.space.file import load_space
from search.space.inputs import load_inputs
from search.space.stored_rows import store_seen_rows
from search.storage.folder import SearchFolder
from search.storage.stored_space import stored_inputs
from tests.commands import client_of, run, trial_runs, write_space
from tests.toys import SAMPLE, same_weights, write_yaml

pytestmark = pytest.mark.slow

TRIAL = {"steps": 80, "each_task": {"head": "linear", "max_layers": {"choice": [1, 2]}}}


@pytest.fixture(scope="module")
def searched(tmp_path_factory, encoder, empty_database):
    folder = tmp_path_factory.mktemp("searched")
    rows = pd.read_csv(SAMPLE / "sentiment-train.csv")
    shutil.copy(empty_database, folder)
    rows = rows.rename(columns={"label": "mood"})
    rows[50:].to_csv(folder / "train.csv", index=False)
    rows[:50].to_csv(folder / "test.csv", index=False)
    pd.read_csv(SAMPLE / "sentiment-dev.csv").rename(columns={"label": "mood"}).to_csv(folder / "dev.csv", index=False)
    files = {split: f"{split}.csv" for split in ("train", "dev", "test")}
    write_yaml(folder / "tasks.yaml", {"reviews": {"type": "classification", "text": "text", "label": "mood"} | files})
    space = write_space(folder, encoder, TRIAL, top={"tasks": "tasks.yaml"}, keep=4, early_stopping=False)
    return folder, run("run", space, cwd=folder)


@pytest.fixture
def folder(searched, tmp_path, monkeypatch):
    """A copy of the search's working folder."""
    monkeypatch.chdir(shutil.copytree(searched[0], tmp_path / "copy"))
    return Path.cwd()


def built(call, *options):
    return json.loads(call(ensemble, "--json", *options).out)


def test_one_task_has_one_column_that_names_its_metric(searched):
    printed = searched[1].stdout + searched[1].stderr
    assert re.search(r"best step +accuracy\n", printed)
    assert re.search(r"trial 0 step 20/80: accuracy [\d.]+\n", printed)
    assert not re.search(r"\bmean\b", printed)


def test_evaluate_agrees_with_scikit_learn_and_with_the_ensembles_test_score(folder, call):
    summary = built(call, "--out", "model")
    printed = call(evaluate, "model", "test.csv", "--json")
    found = json.loads(printed.out)
    rows = pd.read_csv("test.csv")
    predicted = model.load("model").predict(rows)["prediction"]
    expected = classification_report(rows["mood"], predicted, output_dict=True, zero_division=0)
    assert found["score"] == pytest.approx(expected["accuracy"]) == summary["test"]["reviews"]
    assert found["interval"][0] < found["score"] < found["interval"][1]
    assert found["calibration_error"] == pytest.approx(summary["confidence"]["reviews"]["test"]["calibration_error"])
    for name, counts in found["classes"].items():
        assert (counts["f1"], counts["rows"]) == pytest.approx((expected[name]["f1-score"], expected[name]["support"]))
    assert all(
        rows["mood"][mistake["row"] - 1] == mistake["label"] != mistake["predicted"] for mistake in found["mistakes"]
    )
    assert "The worst mistakes" in call(evaluate, "model", "test.csv").out
    pd.concat([rows, rows[:3].assign(mood="-999")]).to_csv("marked.csv", index=False)
    assert "'-999' in 3 of its" in call(evaluate, "model", "marked.csv", code=2).err
    skipped, kept = (
        call(evaluate, "model", "marked.csv", "--json", "--skip-labels", *marks) for marks in (["-999"], [])
    )
    assert (json.loads(skipped.out)["score"], json.loads(kept.out)["rows"]) == (found["score"], len(rows) + 3)


def test_evaluate_warns_of_a_mix_of_classes_that_is_unlike_devs(folder, call):
    built(call, "--out", "model")
    rows = pd.read_csv("test.csv")
    assert "of the class" not in call(evaluate, "model", "test.csv").err
    rows.assign(mood=rows["mood"][0]).to_csv("one.csv", index=False)
    assert f"100% are of the class {rows['mood'][0]!r}" in call(evaluate, "model", "one.csv").err


def test_evaluate_warns_of_rows_that_the_model_saw_and_of_labels_that_it_lacks(folder, call):
    built(call, "--out", "model")
    model.load("model").save("saved")
    seen = pd.concat([pd.read_csv("train.csv")[:7], pd.read_csv("dev.csv")[:3]])
    rows = pd.DataFrame({"text": [*seen["text"].str.upper(), "so very new"], "verdict": [*seen["mood"], "furious"]})
    rows.to_csv("new.csv", index=False)
    printed, warned = call(evaluate, "saved", "new.csv", "--json")
    assert "trained on 7 of the 11 rows of new.csv. They are left out" in warned
    rows[7:].to_csv("clean.csv", index=False)
    found = json.loads(printed)
    clean = json.loads(call(evaluate, "saved", "clean.csv", "--json").out)
    assert (found["rows"], found["score"], found["seen_rows"]) == (4, clean["score"], {"train": 7, "dev": 3})
    assert "3 of the 11 rows of new.csv are dev rows" in warned
    assert "'furious'" in warned
    rows.assign(author="me").to_csv("new.csv", index=False)
    assert "--label" in call(evaluate, "model", "new.csv", code=2).err
    assert "search.predict" in call(evaluate, "model", SAMPLE / "new.csv", code=2).err


def test_only_the_searchs_folder_can_tell_what_a_model_trained_on(folder, call):
    built(call, "--top", 1, "--out", "model")
    model.load("model").save("saved")
    texts = [*pd.read_csv("train.csv")["text"], *pd.read_csv("dev.csv")["text"]]
    traces = [digest.tobytes() for digest in text_hashes((text,) for text in texts)]
    handed_on = [file for place in ("model", "saved", "runs/toy/artifacts") for file in Path(place).rglob("*")]
    assert "MLmodel" in {file.name for file in handed_on}
    for file in filter(Path.is_file, handed_on):
        content = file.read_bytes()
        assert not any(trace in content for trace in traces), file

    Path("runs").rename("elsewhere")
    assert "is not checked" in call(evaluate, "saved", "train.csv").err
    assert "trained on 150 of" in call(evaluate, "saved", "train.csv", "--runs-dir", "elsewhere").err


def test_a_warm_start_finds_what_its_encoder_trained_on_in_the_earlier_search(folder, call):
    built(call, "--top", 1, "--out", "model")
    space = load_space(write_space(folder, "model", TRIAL, "next", {"tasks": "tasks.yaml"}))
    [found] = load_inputs(space, None).encoders.values()
    assert (len(found.trained_rows), found.notes) == (150, ())
    [lost] = load_inputs(space, None, runs_dir=Path("elsewhere")).encoders.values()
    assert "are not checked" in lost.notes[0]


def later_tasks(folder):
    """A task whose dev rows are the earlier search's 150 training rows and its 50 test rows."""
    task = {"type": "classification", "text": "text", "label": "mood", "train": "dev.csv"}
    return write_yaml(folder / "later.yaml", {"moods": task | {"dev": ["train.csv", "test.csv"]}})


def test_a_warm_start_is_scored_on_the_same_unseen_rows_once_the_earlier_search_is_gone(folder, call):
    built(call, "--top", 1, "--out", "model")
    space = load_space(write_space(folder, "model", TRIAL, "next", {"tasks": later_tasks(folder)}))
    began = load_inputs(space, None)
    assert [text for (text,) in began.data[0].dev.texts] == pd.read_csv("test.csv")["text"].tolist()
    stored = SearchFolder(Path("runs"), "next")
    stored.path.mkdir()
    store_seen_rows(stored.path, stored.create(began.fingerprint(), None), began.seen_rows())
    stored.study.touch()
    shutil.rmtree("runs/toy")
    assert stored_inputs(stored, space, None).fingerprint() == began.fingerprint()
    trained = SimpleNamespace(tasks={"moods": began.tasks[0]}, about={"search_id": stored.manifest["id"]})
    assert len(own_data(trained, folder / "later.yaml", None, Path("runs"))[0].dev) == 50


def change_the_readers(monkeypatch):
    """As a later release might: every text is read otherwise, and the encoder's tokenizer is refused."""
    read = ExampleReader.read

    def read_otherwise(*arguments):
        examples = read(*arguments)
        return replace(examples, texts=[(f"{text}!",) for (text,) in examples.texts])

    monkeypatch.setattr(ExampleReader, "read", read_otherwise)
    monkeypatch.delattr(pretrained, "load_vocabulary")


def test_a_search_goes_on_with_its_own_rows_and_tokenizer_when_the_readers_change(folder, call, monkeypatch):
    built(call, "--top", 1, "--out", "model")
    trained = model.load("model")
    texts = [(text,) for text in pd.read_csv("train.csv")["text"]]
    change_the_readers(monkeypatch)
    Path("moved").mkdir()
    for file in list(Path().glob("*.csv")):
        file.rename("moved" / file)
    for [data] in (
        own_data(trained, None, None, Path("runs")),
        teachers_data(trained, Path("model"), None, None, None, Path("runs")),
    ):
        assert data.train.texts == texts
    assert "4 finished" in call(run_command, "--name", "toy", "--data-dir", "moved").out
    inputs = inputs_to_refit(SearchFolder(Path("runs"), "toy"), None)
    assert inputs.data[0].train.texts == texts
    assert [encoder.vocabulary for encoder in inputs.encoders.values()] == [trained.members[0].vocabulary]


def test_a_model_is_not_given_the_rows_of_a_later_search_of_its_name(folder, call):
    built(call, "--top", 1, "--out", "model")
    trained = model.load("model")
    trained.about["search_id"] = "a deleted search's"
    trained.save("earlier")
    assert "not the one that this model came from" in call(distill, "earlier", "--out", "student", code=2).err
    with pytest.raises(InputError, match="not the one that this model came from"):
        own_data(trained, None, None, Path("runs"))


def test_git_leaves_out_the_stored_rows(folder):
    subprocess.run(["git", "init", "--quiet"], check=True)
    listed = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True)
    assert list(Path("runs/toy/rows").glob("*.parquet"))
    assert "train.csv" in listed and "runs/toy/rows" not in listed


def test_a_changed_file_is_not_hidden_by_the_stored_rows(folder, call):
    built(call, "--top", 1, "--out", "model")
    rows = pd.read_csv("train.csv")
    rows.assign(unused=1).to_csv("train.csv", index=False, sep=";")
    call(run_command, "--name", "toy")
    rows[1:].to_csv("train.csv", index=False)
    assert "the training data of reviews: was 150 rows" in call(run_command, "--name", "toy", code=2).err
    assert len(own_data(model.load("model"), None, None, Path("runs"))[0].train) == 150
    assert "files have changed" in call(distill, "model", "--out", "student", "--steps", 20).err


def test_a_search_without_stored_rows_reads_its_files_once(folder, call, monkeypatch):
    Path("runs/toy/rows/0-train.parquet").write_bytes(b"damaged")
    assert "delete it to have the data files read again" in call(run_command, "--name", "toy", code=2).err
    shutil.rmtree("runs/toy/rows")
    call(run_command, "--name", "toy")
    change_the_readers(monkeypatch)
    assert "4 finished" in call(run_command, "--name", "toy").out


def test_a_refit_leaves_out_the_dev_rows_that_test_has(folder):
    def to_refit(test):
        test.to_csv("test.csv", index=False)
        return inputs_to_refit(SearchFolder(Path("runs"), "toy"), None).data[0].dev

    assert len(to_refit(pd.read_csv("dev.csv")[:5])) == 55
    with pytest.raises(InputError, match="nearly all of them are test rows too"):
        to_refit(pd.read_csv("dev.csv"))


def test_evaluate_tells_a_real_difference_from_none(folder, call):
    built(call, "--top", 3, "--out", "model")
    broken = model.load("model")
    for member in broken.members:
        member.network.head("reviews").output.weight.data *= -1
    broken.save("broken")
    assert "score the same" in call(evaluate, "model", "model", "train.csv").out
    assert "\nmodel is better" in call(evaluate, "broken", "model", "train.csv").out
    comparison = json.loads(call(evaluate, "broken", "model", "train.csv", "--json").out)["comparison"]
    assert (comparison["better"], comparison["interval"][1] < 0) == ("model", True)


def test_calibration_changes_no_prediction_and_a_threshold_reaches_predict(folder, call):
    built(call, "--out", "plain", "--no-calibration")
    summary = built(call, "--out", "careful", "--precision", 0.95)
    dev = pd.read_csv("dev.csv")
    assert "no prediction" not in call(predict, "careful", "dev.csv", "--out", "out.parquet").err
    careful = pd.read_parquet("out.parquet")
    plain = model.load("plain").predict(dev)
    answered = ~careful["abstained"]
    stated = summary["confidence"]["reviews"]["dev"]
    assert 0 < answered.mean() == stated["answered"] < 1
    assert (careful["prediction"] == dev["mood"])[answered].mean() == stated["precision"] >= 0.95
    assert careful["prediction"].equals(plain["prediction"].where(answered))
    assert not careful.filter(like="probability_").equals(plain.filter(like="probability_"))
    assert "between 0 and 1" in call(ensemble, "--precision", 95, code=2).err


def test_an_out_of_scope_class_or_file_sets_the_threshold(folder, call):
    label = pd.read_csv("dev.csv")["mood"][0]
    summary = built(call, "--out", "model", "--out-of-scope", label.upper())
    found = json.loads(call(evaluate, "model", "dev.csv", "--json").out)
    assert found["score"] == summary["dev"]["reviews"]
    assert found["classes"][label]["f1"] == summary["confidence"]["reviews"]["dev"]["out_of_scope_f1"]
    assert "No task has the class" in call(ensemble, "--out-of-scope", "oos", code=2).err
    unrelated = pd.read_csv(SAMPLE / "paraphrase-train.csv").rename(columns={"question1": "text"})
    unrelated[:40].to_csv("unrelated.csv", index=False)
    loaded = search.load().ensemble(out_of_scope_texts="unrelated.csv")
    assert loaded.predict(unrelated)["abstained"].mean() > loaded.predict(pd.read_csv("dev.csv"))["abstained"].mean()


def test_a_refitted_model_has_learned_the_dev_rows_and_says_so(folder, call):
    before, after = built(call, "--top", 1, "--out", "before"), built(call, "--top", 1, "--out", "after", "--refit")
    assert (after["refitted"], after["dev"]) == (True, before["dev"])
    printed = call(evaluate, "after", "dev.csv", "--json")
    assert json.loads(printed.out)["score"] > before["dev"]["reviews"]
    assert "trained on 60 of the 60 rows" in printed.err
    assert model.load("after").members[0].network.config.steps == 80 * (150 + 60) / 150
    assert json.loads(call(evaluate, "after", "test.csv", "--json").out)["score"] == after["test"]["reviews"]
    exported = call(export, "after", "--out", "hub", "--format", "transformers").out
    assert "training score of" in exported and "dev" not in exported
    pd.read_csv("train.csv")[1:].to_csv("train.csv", index=False)
    assert "training data of reviews changed" in call(ensemble, "--refit", code=2).err


def test_a_space_that_plans_a_refit_gets_it_under_its_own_rule_while_the_data_is_unchanged(folder, call):
    call(run_command, "--name", "toy", "--set", "ensemble.refit=true")
    assert built(call)["method"] == "stack"  # here of TF-IDF alone, so it has no trial to refit
    call(run_command, "--name", "toy", "--set", "ensemble.method=mean")
    planned = built(call)
    assert (planned["method"], planned["refitted"]) == ("mean", True)
    assert "refitted" not in built(call, "--no-refit") | built(call, "--top", 1)
    pd.read_csv("train.csv")[1:].to_csv("train.csv", index=False)
    printed = call(ensemble, "--json")
    assert "refitted" not in json.loads(printed.out) and "Nothing is refitted" in printed.err


def test_a_refit_that_learns_nothing_leaves_the_member_as_it_was(folder, call, monkeypatch):
    built(call, "--top", 1, "--out", "before")
    monkeypatch.setattr(supervised, "batch_loss", lambda *arguments: 0 * batch_loss(*arguments))
    printed = call(ensemble, "--json", "--top", 1, "--out", "after", "--refit")
    assert "refitted" not in json.loads(printed.out) and "keeps the weights that it had" in printed.err
    assert same_weights(*(model.load(name).members[0].network for name in ("before", "after")))


def test_a_refit_that_runs_out_of_memory_still_gives_a_model(folder, call, monkeypatch):
    monkeypatch.setattr(supervised, "new_network", lambda *arguments: torch.empty(2**60, dtype=torch.uint8))
    printed = call(ensemble, "--json", "--top", 1, "--refit")
    assert "refitted" not in json.loads(printed.out) and "keeps the weights that it had" in printed.err


def test_a_refit_takes_no_rows_from_another_search_of_the_same_name(folder, call):
    shutil.copytree("runs", "others")
    SearchFolder(Path("others"), "toy").remember(id="another")
    printed = call(ensemble, "--name", "toy", "--runs-dir", "others", "--top", 1, "--refit", code=2)
    assert "is not this search's folder" in printed.err


def test_an_ensembles_address_still_serves_it_after_the_next(folder, call):
    address = built(call, "--top", 1)["model_uri"]
    built(call, "--top", 2)
    logged = client_of(folder).get_logged_model(address.removeprefix("models:/"))
    [copy] = Path(urlsplit(logged.artifact_location).path).glob("data/*")
    assert len(model.load(copy).members) == 1


def test_a_budget_limits_the_members_by_speed_and_size(folder, call):
    trials = search.load().trials
    assert [trial_run.data.metrics["latency_ms"] > 0 for trial_run in trial_runs(folder)] == [True] * 4
    size = trials["size_mb"].max()
    two = built(call, "--top", 3, "--max-size", 2.5 * size, "--out", "two")
    assert [member["trial"] for member in two["members"]] == trials["trial"][:2].tolist()
    on_disk = sum(file.stat().st_size for file in Path("two").rglob("weights.safetensors"))
    assert two["size_mb"] == pytest.approx(on_disk / 1e6, rel=0.1)
    assert "The fastest takes" in call(ensemble, "--max-latency", 1e-6, "--device", "cpu", code=2).err


def test_a_latency_budget_times_each_architecture_once_and_ignores_what_the_trials_measured(folder, call, monkeypatch):
    timed = []

    def row_milliseconds(network, task, rows, seconds):
        timed.append(task)
        return 5000.0

    monkeypatch.setattr(latency, "row_milliseconds", row_milliseconds)
    two = built(call, "--top", 3, "--max-latency", 12_000)
    assert (len(two["members"]), two["latency_ms"]) == (2, 10_000)
    assert len(timed) == search.load().trials["reviews.max_layers"].nunique()
    assert "10,000 ms a row" in search.load().report().read_text()
    with SearchFolder(folder / "runs", "toy").locked():
        assert "while the search is running" in call(ensemble, "--max-latency", 12_000, code=2).err


def test_a_new_search_goes_on_from_a_model_and_from_the_best_configurations(folder, call):
    built(call, "--top", 3, "--out", "model")
    assert same_weights(load_pretrained("model").build(), model.load("model").members[0].network.encoder)
    later_tasks(folder)
    space = write_space(
        folder, "model", TRIAL | {"steps": 8}, "next", {"tasks": "later.yaml"}, trials=2, baselines=False
    )
    assert "150 of its 200 dev rows are left out" in run("run", space, "--warm-start", "toy", cwd=folder).stderr
    run("run", "--name", "next", "--trials", 3, cwd=folder)
    earlier, later = search.load("toy").trials, search.load("next").trials.sort_values("trial")
    assert (
        later[["lr", "moods.max_layers"]].values.tolist() == earlier[["lr", "reviews.max_layers"]].values[:3].tolist()
    )
    assert "has begun" in call(run_command, "toy.yaml", "--warm-start", "next", code=2).err
    assert "Did you mean" in call(run_command, space, "--name", "other", "--warm-start", "tyo", code=2).err


def test_exports_find_the_dev_rows_through_the_search(folder, call):
    score = f"{built(call, '--top', 1, '--out', 'model')['dev']['reviews']:.4f}"
    printed = call(export, "model", "--out", "out", "--format", "transformers").out
    assert re.search(rf"the model +{score}\nthe export, through pipeline +{score}", printed)
    printed = call(export, "model", "--out", "out", "--int8").out
    assert re.search(rf"fp32 +{score} ", printed)
    assert float(re.search(r"int8 +([\d.]+) ", printed)[1]) == pytest.approx(float(score), abs=0.1)
    assert b"MatMulInteger" in Path("out/reviews.onnx").read_bytes()
    built(call, "--top", 2, "--out", "model")
    shutil.rmtree("runs")
    arguments = "model", "--out", "out", "--format", "transformers", "--accept", "distilled"
    assert "--tasks" in call(export, *arguments, code=2).err
    assert "ensemble of 2" in call(export, *arguments, "--tasks", "tasks.yaml", "--steps", 20).out


def test_the_report_describes_only_a_model_that_was_built(folder, call):
    def summary():
        call(report, "--out", "page.html")
        return Path("page.html").read_text().partition('id="summary"')[2].partition("<h2>Progress")[0]

    assert "No model has been built" in (before := summary())
    assert "ensemble, " not in before
    expected = built(call, "--out", "models/kept")["corrected"]["reviews"]
    assert "Use the model in models/kept." in (after := summary())
    assert f"expect accuracy of about {expected:.3f}" in after


def test_status_lists_follows_a_copy_and_deletes_only_when_it_is_safe(folder, call, searched):
    [listed] = json.loads(call(status, "--json").out)
    assert (listed["name"], listed["state"], listed["trials_done"]) == ("toy", "finished", 4)
    assert listed["metrics"] == SearchFolder(folder / "runs", "toy").manifest["metrics"]
    assert listed["best"]["dev"]["mean"] == max(trial_run.data.metrics["best/mean"] for trial_run in trial_runs(folder))
    assert listed["disk_bytes"] == sum(file.stat().st_size for file in folder.glob("runs/toy/**/*") if file.is_file())
    assert all(
        Path(urlsplit(trial_run.info.artifact_uri).path).is_relative_to(folder) for trial_run in trial_runs(folder)
    )
    with SearchFolder(folder / "runs", "toy").locked():
        assert "Search toy: running" in call(status, "--name", "toy").out
        assert "is running" in call(status, "--name", "toy", "--delete", "--yes", code=2).err
    assert "--name" in call(status, "--delete", code=2).err
    assert "Add --yes" in call(status, "--name", "toy", "--delete", code=2).err
    shutil.copytree("runs/toy", "runs/backup")
    assert "If it is a copy" in call(status, "--name", "backup", "--delete", "--yes", code=2).err
    shutil.rmtree("runs/backup")
    built(call, "--register", "served")
    assert "registered model 'served'" in call(status, "--name", "toy", "--delete", "--yes", code=2).err
    client_of(folder).delete_registered_model("served")
    call(status, "--name", "toy", "--delete", "--yes")
    assert not list((folder / "runs").iterdir())
    assert client_of(folder).get_experiment_by_name("toy") is None
    assert list(searched[0].glob("runs/toy/artifacts/*/artifacts/model")), "the original keeps its weights"
