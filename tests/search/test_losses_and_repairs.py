"""Part of a stored search is lost or changed. Nothing else goes with it, and the message says what to do."""

import json
import shutil

import pytest

from model.training.trainer import DevResult, Evaluation
from search import ensemble, report
from search import run as run_command
from search.engine.messages import Report
from tests.commands import client_of, finish, run, start, trial_runs, write_space
from tests.namespace import needs_namespace
from tests.search.driver import Driver

MEANS = 0.5, 0.9, 0.7, 0.8


@pytest.fixture
def searched(folder, encoder, evaluations):
    driver = Driver(write_space(folder, encoder, keep=3, trials=4), evaluations)
    for mean in MEANS:
        driver.trial(mean)
    driver.publish()
    return driver


def kept(folder):
    runs = trial_runs(folder)
    return [
        int(trial_run.data.tags["trial.number"]) for trial_run in runs if trial_run.data.tags["trial.weights"] == "kept"
    ]


def members(call, *options):
    return [member["trial"] for member in json.loads(call(ensemble, "--top", 3, "--json", *options).out)["members"]]


def test_a_damaged_or_deleted_study_is_refused_and_the_winners_stay(searched, folder, call):
    study = folder / "runs/toy/study.db"
    whole = study.read_bytes()
    for size in (len(whole) // 2, 100, 0):
        study.write_bytes(whole[:size])
        assert "study.db is damaged" in call(run_command, "toy.yaml", code=2).err
    study.unlink()
    assert "study.db is missing" in call(run_command, "toy.yaml", "--set", "trial.batch_size=4", code=2).err
    assert members(call) == [1, 3, 2]


def test_a_study_older_than_mlflows_records_is_refused(driver, folder, call):
    driver.trial(0.5)
    backup = (folder / "runs/toy/study.db").read_bytes()
    driver.trial(0.6)
    driver.publish()
    (folder / "runs/toy/study.db").write_bytes(backup)
    assert "lacks trial 1" in call(run_command, "toy.yaml", code=2).err


def test_weights_go_only_when_asked(searched, folder, call):
    for _ in range(2):  # the earlier `keep` is first found in MLflow, as for a search of the first release
        assert "search.keep stays at 3" in call(run_command, "toy.yaml", "--set", "search.keep=1").err
        assert kept(folder) == [1, 2, 3]
    call(run_command, "toy.yaml", "--set", "search.keep=1", "--prune")
    assert kept(folder) == [1]


@pytest.mark.parametrize("loss", ["deleted", "collected", "damaged"])
@pytest.mark.slow
def test_a_lost_trial_is_left_out_and_holds_no_slot(searched, folder, encoder, evaluations, call, loss):
    best = trial_runs(folder)[1].info.run_id
    if loss == "damaged":
        (folder / f"runs/toy/artifacts/{best}/artifacts/dev/sentiment.parquet").write_bytes(b"PAR1")
    else:
        client_of(folder).delete_run(best)
    if loss == "collected":
        uri = f"sqlite:///{folder}/mlflow.db"
        run("mlflow.__main__", "gc", "--backend-store-uri", uri, cwd=folder, MLFLOW_TRACKING_URI=uri)
    printed = call(run_command, "toy.yaml")
    assert "trial 1 is left out" in printed.err
    assert "Trial 3: lr=" in printed.out
    assert members(call) == [3, 2]
    call(report)

    extended = Driver(write_space(folder, encoder, keep=3, trials=5), evaluations)
    extended.recover()
    extended.trial(0.6)
    extended.publish()
    assert members(call) == [3, 2, 4]


def test_a_paused_trial_whose_run_was_deleted_displaces_no_winner(searched, folder, encoder, evaluations, call):
    driver = Driver(write_space(folder, encoder, keep=3, trials=5), evaluations)
    dev, network = evaluations[0]
    number = driver.ledger.new_trial().number
    driver.report(number, Report(1, 2))
    driver.publish("KILLED")
    client_of(folder).delete_run(trial_runs(folder)[number].info.run_id)
    driver.recover()
    best = DevResult(dict.fromkeys(dev.scores, 1.0), dev.predictions, None)
    driver.report(number, Report(2, 2, evaluation=Evaluation(2, best, {}, 0.1)), network)
    driver.publish()
    assert members(call) == [1, 3, 2]


def test_a_lost_store_is_rebuilt_from_the_searchs_folder(searched, folder, call, empty_database):
    before = [trial_run.data.metrics["best/mean"] for trial_run in trial_runs(folder)]
    moved = shutil.copytree(folder, folder.with_name("copy"), ignore=shutil.ignore_patterns("mlflow.db"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(moved)
        assert "--rebuild-records" in call(ensemble, code=2).err
        shutil.copy(empty_database, moved)
        assert "--name toy --rebuild-records" in call(run_command, "toy.yaml", code=2).err
        assert "with the files of 4 trials" in call(run_command, "--name", "toy", "--rebuild-records").err
        assert [trial_run.data.metrics["best/mean"] for trial_run in trial_runs(moved)] == before
        assert members(call) == [1, 3, 2]


def test_with_the_folder_gone_the_message_says_what_is_left(searched, folder, call):
    shutil.rmtree(folder / "runs/toy")
    assert "still shows its settings and scores" in call(ensemble, code=2).err
    assert "There is no search in runs/toy" in call(run_command, "--name", "toy", code=2).err


def test_a_search_resumes_from_its_own_space_after_the_file_changed(searched, folder, encoder, call):
    write_space(folder, encoder, {"batch_size": 4})
    assert "`python -m search.run --name toy` resumes it" in call(run_command, "toy.yaml", code=2).err
    for _ in range(2):  # from MLflow's copy, as for a search of the first release, and then from the folder's
        assert "Search toy: 4 finished" in call(run_command, "--name", "toy").out
    assert (folder / "runs/toy/space.yaml").exists()


def mounted(options, source, target):
    script = f'mount {options} "$1" "$2" && cd "$2" && shift 2 && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", str(source), str(target)]


@needs_namespace
@pytest.mark.slow
def test_a_read_only_copy_gives_a_model_and_says_how_to_resume(searched, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    shutil.rmtree(folder / "runs")
    read_only = {"cwd": tmp_path, "prefix": mounted("--bind -o ro", copy, copy)}
    run("ensemble", "--top", 3, "--out", tmp_path / "model", **read_only)
    assert len(list((tmp_path / "model").rglob("*.safetensors"))) == 3
    assert "is read-only. To resume" in run("run", "toy.yaml", code=2, **read_only).stderr


@needs_namespace
@pytest.mark.slow
def test_a_disk_that_really_fills_gives_the_documented_message(folder, encoder, tmp_path):
    space = write_space(tmp_path, encoder, trials=40, keep=40)
    disk = tmp_path / "disk"
    disk.mkdir()
    room = (folder / "mlflow.db").stat().st_size + 600_000
    with_a_store = ["sh", "-c", 'cp "$0" . && exec "$@"', str(folder / "mlflow.db")]
    prefix = [*mounted(f"-t tmpfs -o size={room}", "none", disk), *with_a_store]
    printed = finish(start("run", space, cwd=tmp_path, prefix=prefix), 1).stderr
    assert "error: The disk that holds runs/toy is full. Finished trials are safe." in printed
