"""The driver's records."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import model
from model.errors import InputError
from search import distill, ensemble, export, predict, report
from search import run as run_command
from search.cli import progress
from search.cli.log import printing
from search.cli.summary import print_summary
from search.engine.resources import TrialResources
from search.storage.tracking.store import check_storage
from search.trials.finalists import standings
from tests.commands import client_of, environment, trial_runs, write_space
from tests.search.driver import Driver
from tests.toys import SAMPLE, same_weights


def test_the_best_checkpoint_wins_not_the_last(driver, evaluations, call):
    driver.trial(0.50, 0.80, 0.60)
    driver.trial(0.60, 0.65, 0.70)
    driver.publish()
    [member] = json.loads(call(ensemble, "--top", 1, "--json").out)["members"]
    assert (member["trial"], member["dev"]["mean"]) == (0, 0.8)
    assert same_weights(model.load("runs/toy/ensemble", "cpu").members[0].network, evaluations[1][1])


def test_the_spaces_ensemble_rule_applies_unless_a_flag_gives_another(folder, encoder, evaluations, call, capsys):
    space = write_space(folder, encoder, top={"ensemble": {"method": "mean", "top": 2}}, trials=3)
    driver = Driver(space, evaluations)
    print_summary(driver.inputs, [driver.trial(mean) for mean in (0.6, 0.5, 0.4)], "toy", None, Path("runs"))
    assert "search.ensemble --name toy" in capsys.readouterr().out
    driver.publish()
    for flags, expected in [([], ("mean", 2)), (["--top", 3], ("vote", 3))]:
        summary = json.loads(call(ensemble, *flags, "--json").out)
        assert (summary["method"], len(summary["members"])) == expected
    assert "ensemble.method" in call(run_command, space, "--set", "ensemble.method=best", code=2).err


def test_an_ensemble_that_is_worse_than_its_best_member_says_so(driver, call, examples):
    perfect = {
        item.task.name: np.eye(len(item.task.classes))[item.dev.labels] if item.task.classes else item.dev.labels
        for item in examples
    }
    driver.trial(1.0, predictions=perfect)
    driver.trial(0.3)
    driver.trial(0.2)
    driver.publish()
    printed = call(ensemble, "--top", 3).out
    assert "The ensemble is worse than its best member, trial 0" in printed
    assert "That is more than noise" in printed


def test_heads_that_were_not_trained_have_no_say_under_any_rule(folder, encoder, evaluations, call):
    rows = {"all": {}, "no sentiment": {"task": {"sentiment": {"weight": 0}}}}
    driver = Driver(write_space(folder, encoder, {"lr": 0.01}, top={"rows": rows}, trials=2), evaluations)
    driver.trial(0.5)
    driver.trial(0.6)
    driver.publish()
    task_members = json.loads(call(ensemble, "--top", 3, "--json").out)["trials_by_task"]
    assert task_members == {"sentiment": [0], "paraphrase": [1, 0], "similarity": [1, 0]}
    printed = call(ensemble, "--top", 1).out
    assert printed.count(" untrained") == 1
    assert "trial 0 for sentiment; trial 1 for paraphrase" in printed


@pytest.mark.parametrize("sampler", ["grid", "tpe"])
def test_summary_and_report_mark_untrained_heads_and_see_no_layer_limit_as_a_value(
    folder, encoder, evaluations, call, capsys, sampler
):
    own = {"sentiment": {"weight": 0}, "similarity": {"max_layers": {"choice": [None, 1]}}}
    first = [{"task": {"similarity": {"max_layers": limit}}} for limit in (None, 1)]
    top = {"first_trials": first} if sampler == "tpe" else {}
    space = write_space(folder, encoder, {"lr": 0.01, "task": own}, top=top, sampler=sampler, trials=2)
    driver = Driver(space, evaluations)
    print_summary(driver.inputs, [driver.trial(0.6), driver.trial(0.5)], "toy", None, Path("runs"))
    printed = capsys.readouterr().out
    assert re.search(r"0\.6000 untrained +0\.6000 +0\.6000", printed)
    assert "similarity.max_layers=no limit" in printed
    assert "search.ensemble --name toy" in printed
    driver.publish()
    call(report)
    page = (folder / "runs/toy/report.html").read_text()
    assert '0.6000 untrained</td><td data-name="paraphrase accuracy">0.6000</td>' in page
    assert "<caption>similarity.max_layers" in page
    assert ">no limit</td>" in page


def test_distill_marks_a_head_that_the_best_member_never_trained(folder, encoder, new_trainer, call):
    trainers = [new_trainer(task={"sentiment": {"weight": weight}}) for weight in (0, 1)]
    evaluations = [(trainer.fit().dev, trainer.network) for trainer in trainers]
    rows = {"no sentiment": {"task": {"sentiment": {"weight": 0}}}, "all": {}}
    driver = Driver(write_space(folder, encoder, {"lr": 0.01}, top={"rows": rows}, trials=2), evaluations)
    driver.trial(0.6)
    driver.trial(0.1, 0.5)
    driver.publish()
    call(ensemble, "--per-task")
    printed = call(distill, "runs/toy/ensemble", "--out", "student", "--steps", 4).out
    assert [line.split("  ")[0] for line in printed.splitlines() if "untrained" in line] == ["its best member"]


def test_a_task_that_no_kept_trial_trained_is_never_scored_predicted_or_exported(folder, encoder, new_trainer, call):
    trainers = [new_trainer(task={"sentiment": {"weight": weight}}) for weight in (1, 0)]
    evaluations = [(trainer.fit().dev, trainer.network) for trainer in trainers]
    rows = {"all": {}, "no sentiment": {"task": {"sentiment": {"weight": 0}}}}
    driver = Driver(
        write_space(folder, encoder, {"lr": 0.01}, top={"rows": rows}, keep=1, keep_per_task=False), evaluations
    )
    driver.trial(0.5)
    driver.trial(0.1, 0.6)
    driver.publish()
    assert "No trial with weights was trained on sentiment" in call(ensemble, "--out", "model").out
    dev = model.load("model").about["dev"]
    assert "sentiment" not in dev
    assert dev["mean"] == pytest.approx((dev["paraphrase"] + dev["similarity"]) / 2)
    call(report)
    assert "the model leaves it out" in (folder / "runs/toy/report.html").read_text()
    call(distill, "model", "--out", "student", "--steps", 4)
    for name in ("model", "student"):
        assert list(model.load(name).tasks) == ["paraphrase", "similarity"]
        for command, more in ((predict, [SAMPLE / "new.csv"]), (export, [])):
            refusal = call(command, name, *more, "--task", "sentiment", "--out", "out.csv", code=2).err
            assert "never trained on sentiment" in refusal


def test_the_time_left_allows_for_rows_of_unequal_length(folder, encoder, evaluations, capsys):
    rows = {"short": {"steps": 1000}, "long": {"steps": 10_000}}
    driver = Driver(write_space(folder, encoder, {"lr": 0.01, "evaluations": 1}, top={"rows": rows}), evaluations)
    shown = progress.Progress(driver.inputs, "toy", None)
    with printing(), shown.showing(driver.ledger.records, TrialResources(1, 0, 1, 1, 1)):
        short = driver.ledger.records[0] = driver.trial(0.5).changed(seconds=120)
        shown.on_end(short)
    assert "1/2 trials done, about 20 min left" in capsys.readouterr().err


@pytest.mark.parametrize("pruner", ["asha", "median", {"name": "hyperband", "max_resource": 25}])
def test_a_pruner_keeps_its_history_over_a_resume_and_a_stopped_trial_keeps_its_weights(
    folder, encoder, evaluations, call, pruner
):
    driver = Driver(write_space(folder, encoder, pruner=pruner), evaluations)
    for first in (0.6, 0.7, 0.8):
        assert driver.trial(first, 0.1, 0.1, 0.1).status == "finished"
    driver.reopen()
    stopped = driver.trial(0.65, 0.9, 0.9, 0.9)
    assert (stopped.status, stopped.step) == ("stopped early", 1)
    driver.publish()
    assert [member["trial"] for member in json.loads(call(ensemble, "--top", 3, "--json").out)["members"]] == [2, 1, 3]


def test_the_disk_holds_only_the_kept_trials_weights(driver, folder):
    for number in range(30):
        driver.trial(number * 7 % 30 / 30)
        if number % 5 == 4:
            driver.publish()
            assert len(list(folder.rglob("*.safetensors"))) == 3
    kept = [run.data.metrics["best/mean"] for run in trial_runs(folder) if run.data.tags["trial.weights"] == "kept"]
    assert sorted(kept) == [27 / 30, 28 / 30, 29 / 30]


def test_publishing_again_after_a_cut_doubles_nothing(driver, folder):
    driver.trial(0.5, 0.6)
    driver.publish()
    [before] = trial_runs(folder)
    client_of(folder).delete_tag(before.info.run_id, "trial.revision")  # the last write of a pass
    driver.reopen()
    driver.publish()
    [after] = trial_runs(folder)
    assert after.data.tags == before.data.tags
    assert len(client_of(folder).get_metric_history(after.info.run_id, "dev/mean")) == 2


def test_newer_formats_are_refused_by_name(driver, folder, call):
    driver.trial(0.5)
    driver.publish()
    manifest = folder / "runs" / "toy" / "search.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    assert "search format 99" in call(run_command, "toy.yaml", code=2).err
    client = client_of(folder)
    client.set_experiment_tag(client.get_experiment_by_name("toy").experiment_id, "search.format", "99")
    assert "search record format 99" in call(ensemble, code=2).err


@pytest.mark.slow
def test_four_processes_can_start_on_a_new_store_at_once(tmp_path):
    program = (
        "import sys, pathlib; from search.storage.tracking import Tracking; name = sys.argv[1]\n"
        "from search.storage.description import Description; about = Description()\n"
        "Tracking(None, create=True).open_search(name, name, pathlib.Path(name), None, about)"
    )
    processes = [
        subprocess.Popen([sys.executable, "-c", program, name], cwd=tmp_path, env=environment()) for name in "abcd"
    ]
    assert [process.wait() for process in processes] == [0] * 4
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as connection:
        assert sorted(connection.execute("SELECT name FROM runs")) == [(name,) for name in "abcd"]


def test_a_deleted_parent_run_does_not_block_records(driver, folder):
    driver.trial(0.5)
    driver.publish()
    client_of(folder).delete_run(trial_runs(folder)[0].data.tags["mlflow.parentRunId"])
    driver.trial(0.6)
    driver.publish()
    assert len(trial_runs(folder)) == 2


def test_storage_is_tried_before_it_is_used(tmp_path):
    check_storage(str(tmp_path / "weights"))
    assert not list((tmp_path / "weights").iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="can't be written to"):
        check_storage(str(tmp_path / "file" / "weights"))


def test_finalists_get_new_seeds_run_whole_and_decide_the_best_configuration(folder, encoder, evaluations, call):
    driver = Driver(write_space(folder, encoder, keep=3, trials=4, finalists=2), evaluations)
    lucky, steady, *_ = [driver.trial(mean, mean) for mean in (0.9, 0.8, 0.7, 0.6)]
    reruns = [driver.trial(0.1, 0.1, 0.1, mean) for mean in (0.5, 0.6)]
    driver.reopen()
    reruns += [driver.trial(0.1, 0.1, 0.1, mean) for mean in (0.75, 0.85)]
    assert [(record.finalist_of, record.status) for record in reruns] == [(0, "finished")] * 2 + [(1, "finished")] * 2
    assert not driver.ledger.lacks_trials
    assert reruns[0].config | {"seed": 0} == lucky.config | {"seed": 0, "steps": lucky.steps}
    assert len({record.config["seed"] for record in [lucky, steady, *reruns]}) == 6
    best = standings(driver.ledger.records.values())[0]
    assert (best.source.number, best.scores["mean"]) == (steady.number, pytest.approx(0.8))
    driver.publish()
    assert [run.data.tags["trial.weights"] == "kept" for run in trial_runs(folder)] == [True] * 3 + [False] + [True] * 4
    assert [member["trial"] for member in json.loads(call(ensemble, "--top", 3, "--json").out)["members"]] == [
        7,
        steady.number,
        6,
    ]

    extended = Driver(write_space(folder, encoder, keep=3, trials=5, finalists=2), evaluations)
    assert [extended.trial(0.95).finalist_of for _ in range(3)] == [None, 8, 8]
    assert not extended.ledger.lacks_trials
