"""Runs the commands as a user would, and reads their records."""

import json
import os
import subprocess
import sys
import time

from tests.toys import ROOT, SAMPLE_TASKS, write_yaml


def environment(**changes):
    return os.environ | {"PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1"} | changes


def start(command, *arguments, cwd, prefix=(), **variables):
    """`command` is one of the product's, or a module path."""
    module = command if "." in command else f"search.{command}"
    return subprocess.Popen(
        [*prefix, sys.executable, "-m", module, *map(str, arguments)],
        cwd=cwd,
        env=environment(**variables),
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )


def finish(process, code=0, timeout=900):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == code, f"{out}\n{err}"
    assert "Traceback" not in err, err
    return subprocess.CompletedProcess(process.args, code, out, err)


def run(command, *arguments, code=0, **options):
    return finish(start(command, *arguments, **options), code)


def wait_for(condition, timeout=600):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return result


def write_space(folder, encoder, trial=None, name="toy", top=None, **search):
    settings = {"encoder": encoder, "steps": 24, "batch_size": 8, "evaluations": 4, "lr": {"log": [3e-3, 1e-2]}}
    space = {"tasks": SAMPLE_TASKS, "search": {"trials": 4} | search, "trial": settings | (trial or {})}
    return write_yaml(folder / f"{name}.yaml", space | {"resources": {"cpus_per_trial": 1}} | (top or {}))


def client_of(place):
    from mlflow import MlflowClient

    return MlflowClient(place if isinstance(place, str) else f"sqlite:///{place}/mlflow.db")


def trial_runs(place, name="toy"):
    """The search's trial runs, by number. `place` is the working folder or a tracking address."""
    client = client_of(place)
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    trials = [run for run in runs if "trial.number" in run.data.tags]
    baselines = [run.data.tags["baseline"] for run in runs if "baseline" in run.data.tags]
    assert len(runs) == len(trials) + len(set(baselines)) + 1, "there is one parent run, and no baseline has two"
    return sorted(trials, key=lambda run: int(run.data.tags["trial.number"]))


def start_faulty(space, faults, *arguments, notes=None, **options):
    notes = str(notes or space.parent / "notes")
    return start(
        "tests.search.faulty", space, *arguments, cwd=space.parent, FAULTS=json.dumps(faults), NOTES=notes, **options
    )


def starts(folder):
    """What workers of `start_faulty` noted each time a trial started."""
    path = folder / "notes"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
