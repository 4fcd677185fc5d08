"""What a release accepted or stored keeps working."""

import json
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import optuna
import pytest
import torch

import model
from search import status
from search.__main__ import COMMANDS, main
from search.space.file import load_space
from search.space.stored_rows import find_seen_rows
from search.storage.folder import SearchFolder
from search.storage.resuming import changed_keys
from search.storage.stored_space import stored_inputs
from search.trials.record import TrialRecord
from tests.commands import client_of, finish, run, start_faulty, starts, trial_runs
from tests.released import names
from tests.released.store import answers

ARCHIVES = ["format-1", "format-2", "model-2", "model-3", "task-bests"]


@pytest.fixture(params=[Path(__file__).with_name(f"{name}.zip") for name in ARCHIVES], ids=lambda path: path.stem)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def test_no_public_name_is_gone():
    assert names.pinned() - names.current() == set()


def test_every_public_name_is_pinned():
    assert names.current() - names.pinned() == set(), "run python -m tests.released.names"


@pytest.mark.parametrize("command", COMMANDS)
def test_the_help_ends_with_a_valid_example(command):
    parser = import_module(f"search.{command}").arguments()
    example = shlex.split(parser.format_help().splitlines()[-1])
    assert example[:3] == ["python", "-m", f"search.{command}"]
    parser.parse_args(example[3:])


def test_stored_models_predict_as_they_did(stored, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # the answers are in fp32, and a probe would take bf16
    given = answers(stored)
    for task, columns in json.loads((stored / "answers.json").read_text()).items():
        assert given[task] == {name: pytest.approx(values, abs=1e-4) for name, values in columns.items()}


def test_the_version_is_printed_and_stored_in_searches_and_models(tmp_path, capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"minbert-search {model.__version__}\n"
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    model.load(tmp_path / "ensemble").save(tmp_path / "saved")
    SearchFolder(tmp_path, "new").create({}, None)
    for file in ("saved/model.json", "new/search.json"):
        assert json.loads((tmp_path / file).read_text())["release"] == model.__version__


def test_an_earlier_models_own_hashes_are_read_and_not_passed_on(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("task-bests.zip"), tmp_path)
    folder = tmp_path / "ensemble"
    assert len(find_seen_rows(folder, tmp_path / "runs")["train/sentiment"])
    model.load(folder).save(folder)
    assert not list(folder.rglob("*.hashes"))


def test_status_reads_a_stored_search_and_mlflow_then_finds_its_moved_files(tmp_path, monkeypatch, capsys):
    shutil.unpack_archive(Path(__file__).with_name("task-bests.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    client = client_of(tmp_path)
    logged = client.create_logged_model(client.get_experiment_by_name("stored").experiment_id)
    client.create_registered_model("served")
    client.create_model_version("served", logged.artifact_location)
    status.main(["--name", "stored", "--json"])
    shown = json.loads(capsys.readouterr().out)
    assert shown["metrics"] == {"sentiment": "accuracy", "paraphrase": "accuracy", "similarity": "pearson"}
    assert len(client.list_artifacts(trial_runs(tmp_path, "stored")[0].info.run_id, "dev")) == 3
    here = (tmp_path / "runs/stored/artifacts").as_uri()
    assert client.get_experiment_by_name("stored").artifact_location == here
    assert client.get_logged_model(logged.model_id).artifact_location.startswith(here)
    assert client.get_model_version_download_uri("served", "1").startswith(here)


def test_records_of_trials_and_baselines_keep_every_stored_key_and_value(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("local-sampler.zip"), tmp_path)
    folder = SearchFolder(tmp_path / "runs", "stored")
    baselines = folder.read_baselines()
    assert baselines.keys() == {"tfidf", "probe"}
    for name, baseline in baselines.items():
        assert baseline.to_stored().items() >= json.loads((folder.baselines / name / "record.json").read_text()).items()
    files = list(folder.artifacts.glob("*/artifacts/record.json"))
    assert len(files) == 10
    for file in files:
        stored = json.loads(file.read_text())
        assert TrialRecord(**stored).model_dump().items() >= stored.items()


@pytest.mark.slow
def test_a_stored_search_resumes_from_its_checkpoint_and_extends(stored, monkeypatch, capsys):
    before = trial_runs(stored, "stored")
    assert [trial_run.data.tags["trial.status"] for trial_run in before] == ["finished", "finished", "paused"]
    arguments = "--trials", 3, "--set", "search.finalists=1", "--set", "search.finalist_seeds=1"
    finish(start_faulty(stored / "stored.yaml", {}, *arguments))
    assert (stored / "runs/stored/rows/rows.json").is_file()
    (stored / "stored.yaml").unlink()
    assert "4 finished" in run("run", "--name", "stored", cwd=stored).stdout
    after = trial_runs(stored, "stored")
    assert [trial_run.data.tags["trial.status"] for trial_run in after] == ["finished"] * 4
    assert [trial_run.data.metrics for trial_run in after[:2]] == [trial_run.data.metrics for trial_run in before[:2]]
    assert [(note["trial"], note["step"] > 0) for note in starts(stored)] == [(2, True), (3, False)]
    monkeypatch.chdir(stored)
    assert main(["ensemble", "--top", "4", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["members"]) == 4
    assert main(["ensemble", "--per-task"]) == 0
    assert main(["report"]) == 0
    study = optuna.load_study(study_name="search", storage=f"sqlite:///{stored}/runs/stored/study.db")
    assert [trial.params["lr"] for trial in study.trials] == [float(trial_run.data.params["lr"]) for trial_run in after]
    assert {"adapter", "sentiment.head"} <= study.best_params.keys()


@pytest.mark.slow
def test_a_search_that_the_local_sampler_drew_is_extended(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("local-sampler.zip"), tmp_path)
    before = trial_runs(tmp_path, "stored")
    run("run", "--name", "stored", "--trials", 10, cwd=tmp_path)
    after = trial_runs(tmp_path, "stored")
    assert [trial.data.metrics for trial in after[:8]] == [trial.data.metrics for trial in before]
    assert len({frozenset(trial.data.params.items()) for trial in after}) == 10
    assert all("best/mean" in trial.data.metrics for trial in after)
    study = optuna.load_study(study_name="search", storage=f"sqlite:///{tmp_path}/runs/stored/study.db")
    assert all(trial.intermediate_values for trial in study.trials)


def test_the_upgrade_step_for_the_local_sampler_resumes_its_search(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("local-sampler.zip"), tmp_path)
    folder = SearchFolder(tmp_path / "runs", "stored")
    space = load_space(tmp_path / "stored.yaml", ["search.sampler=gp", "search.portfolio=true"])
    inputs = stored_inputs(folder, space, None)
    assert changed_keys(folder, inputs, inputs.fingerprint()) == []
