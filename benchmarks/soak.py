"""A search under seeded `kill -9`s of its driver, its workers and its tracking server."""

import argparse
import json
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import psutil

import model
from benchmarks.common import stored_records
from benchmarks.processes import MLFLOW_SERVER, SERVER_VARIABLES, alive, descendants, kill_tree, trial_workers
from model.objectives import metrics
from model.tasks.predictions import Combined
from model.tasks_file.loading import load_tasks
from search.storage.tracking.store import create_database
from search.trials.record import TrialRecord
from search.trials.retention import kept_checkpoints
from search.utils.process_state import set_library_defaults

ROOT = Path(__file__).parents[1]
TASKS = ROOT / "spaces" / "tasks" / "sample.yaml"
TARGETS = ("driver", "worker", "server")
_PATIENCE_SECONDS = 300
_KEEP = 3
_GRID_POINTS = 12


class Soak:
    def __init__(self, folder: Path, encoder: str, trials: int, steps: int, sampler: str, pruner: str) -> None:
        self._folder = folder
        self._trials = trials
        self._log = folder / "driver.log"
        self._log.touch()
        self._variables = os.environ | SERVER_VARIABLES | {"PYTHONPATH": str(ROOT)}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._uri = f"http://127.0.0.1:{self._port}"
        rates = {"choice": [3e-4, 1e-3, 3e-3]} if sampler == "grid" else {"log": [3e-4, 3e-3]}
        adapters = {"choice": {"none": {}, "pal": {"size": {"choice": [12, 24, 48]}}}}
        trial = {
            "encoder": encoder,
            "steps": steps,
            "batch_size": 8,
            "evaluations": 2,
            "lr": rates,
            "adapter": adapters,
        }
        search = {"trials": trials, "keep": _KEEP, "checkpoint_seconds": 0, "sampler": sampler, "pruner": pruner}
        if sampler == "grid":
            self._trials = min(trials, _GRID_POINTS)
        (folder / "soak.yaml").write_text(json.dumps({"tasks": str(TASKS), "search": search, "trial": trial}))
        create_database(folder / "mlflow.db")
        self._orphans: list[psutil.Process] = []

    def run(self, kills: int, seed: int) -> dict[str, object]:
        chance = random.Random(seed)
        targets = [TARGETS[index % len(TARGETS)] for index in range(kills)]
        chance.shuffle(targets)
        self._start_server()
        self._start_driver()
        try:
            for index, target in enumerate(targets):
                self._wait_for_trials(int(0.8 * self._trials * (index + 0.5) / kills) + 1)
                time.sleep(chance.random())
                getattr(self, f"_kill_{target}")(chance)
                print(f"killed a {target} with {len(self._ended())} trials done", file=sys.stderr)
            if self._driver.wait() != 0:  # it ended while the server was down
                self._start_driver()
                if self._driver.wait() != 0:
                    raise RuntimeError(self._log.read_text()[-3000:])
            return {"kills": dict(Counter(targets)), **self._audit()}
        finally:
            kill_tree(self._driver)
            kill_tree(self._server)

    def _spawn(self, command: list[str], log: Path) -> subprocess.Popen:
        with log.open("a") as file:
            return subprocess.Popen(command, cwd=self._folder, env=self._variables, stdout=file, stderr=file)

    def _start_driver(self) -> None:
        self._driver = self._spawn(
            [sys.executable, "-m", "search.run", "soak.yaml", "--tracking-uri", self._uri], self._log
        )

    def _start_server(self) -> None:
        def answers() -> bool:
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", self._port)) == 0

        self._server = self._spawn([*MLFLOW_SERVER, str(self._port)], self._folder / "server.log")
        self._wait(answers)

    def _kill_driver(self, chance: random.Random) -> None:
        self._orphans += descendants(self._driver)
        self._driver.kill()
        self._driver.wait()
        self._start_driver()

    def _kill_worker(self, chance: random.Random) -> None:
        self._wait(lambda: bool(trial_workers(self._driver)))
        chance.choice(trial_workers(self._driver)).kill()

    def _kill_server(self, chance: random.Random) -> None:
        kill_tree(self._server)
        self._start_server()

    def _ended(self) -> list[str]:
        return re.findall(r"^trial (\d+) (?:finished|stopped early|failed)", self._log.read_text(), re.MULTILINE)

    def _wait_for_trials(self, count: int) -> None:
        self._wait(lambda: len(self._ended()) >= count)

    def _wait(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(self._log.read_text()[-3000:])
            time.sleep(0.1)

    def _audit(self) -> dict[str, object]:
        from mlflow import MlflowClient

        client = MlflowClient(self._uri)
        runs = client.search_runs(
            [experiment.experiment_id for experiment in client.search_experiments()], max_results=50_000
        )
        numbers = Counter(int(run.data.tags["trial.number"]) for run in runs if "trial.number" in run.data.tags)
        trials = [run.data.metrics for run in runs if "trial.number" in run.data.tags]
        best = sorted((metrics["best/mean"] for metrics in trials if "best/mean" in metrics), reverse=True)
        command = [sys.executable, "-m", "search.ensemble", "--top", "3", "--tracking-uri", self._uri, "--json"]
        members = json.loads(subprocess.check_output(command, cwd=self._folder, env=self._variables))["members"]
        again = [
            _dev_mean(self._folder / "runs/soak/ensemble/members" / f"trial-{member['trial']}") for member in members
        ]
        records = [TrialRecord(**stored) for stored in stored_records(self._folder, "soak")]
        stored = len(list(self._folder.glob("mlartifacts/**/model/*.safetensors")))
        stored -= sum("baseline" in run.data.tags for run in runs)
        return {
            "trial runs": numbers.total(),
            "lost": len(set(range(self._trials)) - set(numbers)),
            "doubled": numbers.total() - len(numbers),
            "rerun after they ended": len(self._ended()) - len(set(self._ended())),
            "repeated configurations": len(records) - len({str(record.config | {"seed": 0}) for record in records}),
            "stopped early": sum(record.status == "stopped early" for record in records),
            "not FINISHED": sum(run.info.status != "FINISHED" for run in runs),
            "processes left": len(alive(self._orphans)),
            "stored weights, less those that should be kept": stored - len(kept_checkpoints(records, _KEEP)),
            "top three's largest score difference": max(abs(a - b) for a, b in zip(best[:3], again, strict=True)),
        }


def _dev_mean(folder: Path) -> float:
    predictor = model.load(folder, "cpu")
    scores = []
    for data in load_tasks(TASKS):
        predicted = predictor.predict(data.dev.texts, data.task.name)["prediction"].to_numpy()
        decisions = data.task.parse_labels(replace(data.dev, labels=predicted), folder).labels
        scores.append(metrics.score(data.task, Combined(decisions, None), data.dev.labels))
    return sum(scores) / len(scores)


if __name__ == "__main__":
    set_library_defaults()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="google/bert_uncased_L-2_H-128_A-2")
    for flag, default in {"--trials": 200, "--kills": 20, "--steps": 12, "--seed": 0}.items():
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--sampler", default="tpe")
    parser.add_argument("--pruner", default="asha")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        soak = Soak(Path(scratch), args.encoder, args.trials, args.steps, args.sampler, args.pruner)
        print(json.dumps(soak.run(args.kills, args.seed), indent=2))
