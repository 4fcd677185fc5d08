"""One real search, and everything that a user then does with it."""

import ipaddress
import json
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import model
from search import distill, ensemble, export, predict
from tests.commands import client_of, environment, run, trial_runs, write_space
from tests.namespace import LOOPBACK_ONLY, needs_namespace, needs_strace
from tests.toys import SAMPLE, SAMPLE_TASKS, TASK_NAMES

TRIAL = {
    "steps": 48,
    "warmup": {"uniform": [0.01, 0.2]},
    "adapter": {"choice": {"none": {}, "pal": {"size": 8}}},
    "each_task": {"pair": {"choice": ["joint", "siamese"]}, "head": {"choice": ["dense", "attention", "lstm"]}},
}


@pytest.fixture(scope="module")
def searched(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("a search")
    space = write_space(folder, encoder, TRIAL, trials=10, finalists=1, keep=3)
    return folder, run("run", space, cwd=folder)


@pytest.fixture
def folder(searched, monkeypatch):
    monkeypatch.chdir(searched[0])
    return searched[0]


def test_the_output_is_plain_and_ends_with_the_next_commands(searched):
    _, result = searched
    assert "baseline" in result.stdout
    assert "Finalists, by their mean over new seeds" in result.stdout
    assert result.stdout.endswith("mlflow ui\n  python -m search.ensemble --name toy\n")
    assert "\x1b" not in result.stdout + result.stderr
    assert all(re.match("Starting|Scores|Baseline|trial |\\d+/12", line) for line in result.stderr.splitlines())


def test_every_trial_is_one_child_run_with_its_values_curve_and_predictions(folder):
    runs = trial_runs(folder)
    client = client_of(folder)
    assert [int(trial_run.data.tags["trial.number"]) for trial_run in runs] == list(range(12))
    assert {trial_run.data.tags["trial.status"] for trial_run in runs} == {"finished", "stopped early"}
    for trial_run in runs:
        values = trial_run.data.params
        assert trial_run.info.status == "FINISHED"
        assert int(values["warmup_steps"]) >= float(values["warmup"]) * 48 > 0
        assert ("adapter_size" in values) == (values["adapter"] == "pal")
        curve = [point.value for point in client.get_metric_history(trial_run.info.run_id, "dev/mean")]
        assert trial_run.data.metrics["best/mean"] == max(curve)
        assert len(client.list_artifacts(trial_run.info.run_id, "dev")) == 3


def _kept_steps(runs):
    mains = [trial_run for trial_run in runs if trial_run.data.tags["trial.weights"] == "kept"]
    others = {
        (trial_run.info.run_id, int(step))
        for trial_run in runs
        for step in trial_run.data.tags.get("trial.kept_steps", "").split()
    }
    return others | {(trial_run.info.run_id, int(trial_run.data.tags["trial.best_step"])) for trial_run in mains}


def test_only_the_best_overall_and_for_each_task_keep_their_weights(folder):
    runs = sorted(trial_runs(folder), key=lambda trial_run: -trial_run.data.metrics["best/mean"])
    searched = [trial_run for trial_run in runs if "trial.finalist_of" not in trial_run.data.tags]
    wanted = {(trial_run.info.run_id, int(trial_run.data.tags["trial.best_step"])) for trial_run in searched[:3]}
    for task in ("sentiment", "paraphrase", "similarity"):
        peaks = []
        for trial_run in searched:
            curve = client_of(folder).get_metric_history(trial_run.info.run_id, f"dev/{task}")
            main = int(trial_run.data.tags["trial.best_step"])
            peak = max(curve, key=lambda point: (point.value, point.step == main, -point.step))
            peaks.append((peak.value, trial_run.info.run_id, peak.step))
        kept = [(score, run_id, step) for score, run_id, step in peaks if (run_id, step) in _kept_steps(searched)]
        top = sorted(kept, reverse=True)[:3]
        assert [score for score, *_ in top] == sorted((score for score, *_ in peaks), reverse=True)[:3]
        wanted |= {(run_id, step) for score, run_id, step in kept if score >= top[-1][0]}
    assert _kept_steps(searched) == wanted
    files = list((folder / "runs" / "toy" / "artifacts").glob("*/artifacts/**/model/*.safetensors"))
    assert len(files) == len(wanted) + 4  # and two reruns and two baselines
    assert not list((folder / "runs" / "toy" / "trials").iterdir())


@pytest.mark.parametrize(
    "options", [("--top", 1), ("--top", 3), ("--method", "mean"), ("--method", "greedy"), ("--per-task", "--top", 2)]
)
def test_predict_reproduces_the_printed_scores(folder, call, tmp_path, options):
    printed = json.loads(call(ensemble, *options, "--json", "--out", tmp_path / "model").out)
    best = max(trial_run.data.metrics["best/mean"] for trial_run in trial_runs(folder))
    assert printed["members"][0]["dev"]["mean"] == best or "--per-task" in options
    for task in TASK_NAMES:
        call(predict, tmp_path / "model", SAMPLE / f"{task}-dev.csv", "--task", task, "--out", tmp_path / "out.csv")
        given, predicted = pd.read_csv(SAMPLE / f"{task}-dev.csv"), pd.read_csv(tmp_path / "out.csv")
        assert predicted["id"].equals(given["id"])
        labels, answers = given.iloc[:, -1], predicted["prediction"]
        score = labels.corr(answers) if task == "similarity" else (labels == answers).mean()
        assert score == pytest.approx(printed["dev"][task], abs=1e-6)


def test_the_python_api_needs_no_ray_mlflow_or_transformers(folder, call, tmp_path):
    assert "ensemble" in call(ensemble, "--out", tmp_path / "model").out
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['ray', 'mlflow', 'optuna', 'transformers', 'search']))\n"
        "import model\n"
        "print(model.load('model').predict([('a cat', 'a dog')], 'paraphrase')['prediction'][0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment(), text=True)
    assert printed.strip() in ("yes", "no")


def test_mistakes_after_a_search_exit_2(folder, call, tmp_path):
    assert "Did you mean 'toy'" in call(ensemble, "--name", "tyo", code=2).err
    call(ensemble, "--out", tmp_path / "model")
    arguments = tmp_path / "model", SAMPLE / "new.csv", "--out", tmp_path / "out.csv"
    assert "Did you mean 'sentiment'" in call(predict, *arguments, "--task", "sentimnet", code=2).err
    assert "no column 'question1'" in call(predict, *arguments, "--task", "paraphrase", code=2).err
    assert not (tmp_path / "out.csv").exists()


def test_the_student_is_one_model_whose_printed_score_predict_reproduces(folder, call, tmp_path, encoder):
    call(ensemble, "--top", 3, "--out", tmp_path / "teacher")
    unlabelled = ("--unlabelled", SAMPLE / "new.csv", "--unlabelled", SAMPLE / "sentiment-dev.csv")
    for options in (unlabelled, ("--encoder", encoder, "--lr", "5e-3", "--steps", 150, "--tasks", SAMPLE_TASKS)):
        printed = call(distill, tmp_path / "teacher", "--out", tmp_path / "student", *options)
        assert ("sentiment: 8 unlabelled rows" in printed.err) == (options is unlabelled)
        student = model.load(tmp_path / "student")
        dev = pd.read_csv(SAMPLE / "sentiment-dev.csv")
        accuracy = (student.predict(dev, "sentiment")["prediction"] == dev["label"]).mean()
        assert re.search(rf"student +{accuracy:.4f} ", printed.out)
        assert len(student.members) == 1
    assert "replace the teacher" in call(distill, tmp_path / "teacher", "--out", tmp_path / "teacher", code=2).err
    assert (
        "matches PyTorch" in call(export, tmp_path / "student", "--out", tmp_path / "onnx", "--task", "sentiment").out
    )


@needs_namespace
@needs_strace
@pytest.mark.slow
def test_a_local_search_contacts_nothing_beyond_loopback(tmp_path, encoder, empty_database):
    shutil.copy(empty_database, tmp_path)
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto,sendmsg,sendmmsg", "-o", "calls"]
    unset = ["env", "-u", "RAY_USAGE_STATS_ENABLED", "-u", "MLFLOW_DISABLE_TELEMETRY", "-u", "DO_NOT_TRACK"]
    # With 127.0.0.1 alone, the resolver refuses every outside address, and Ray's try at one never reaches strace.
    second_address = ["sh", "-c", 'ip address add 127.0.0.2/8 dev lo && exec "$@"', "sh"]
    space = write_space(tmp_path, encoder, trials=1)
    run("run", space, cwd=tmp_path, prefix=[*LOOPBACK_ONLY, *second_address, *unset, *strace])
    calls = [line for line in (tmp_path / "calls").read_text(errors="replace").splitlines() if " bind(" not in line]
    found = re.findall(r'htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', "\n".join(calls))
    assert found
    assert [port for port, _ in found if port == "53"] == []
    assert {host for _, host in found if not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback} == set()
