"""How busy a search keeps many workers. Trials sleep in place of training, and send weights of BERT-base's size.

Everything else is the product: Ray, the sampler, the writes to the disk and MLflow.
"""

import argparse
import json
import mmap
import os
import random
import resource
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import torch

from model.training.trainer import DevResult, Evaluation
from search import cli, run
from search.engine import tuner, worker
from search.engine.messages import Assignment, Weights
from search.utils.process_state import set_library_defaults

TASKS = Path(__file__).parents[1] / "spaces" / "tasks" / "sample.yaml"
_STEP_SECONDS = 0.25


class SleepingTrainer:
    """Its score rises at every evaluation, which is the most that a trial can ask of the driver."""

    def __init__(self, real: worker.Trainer, dev: DevResult, settings: dict, number: int) -> None:
        chance = random.Random(number)
        self.config = real.config
        self.network = real.network
        self.path = real.path
        self.precision = real.precision
        self.scored = real.scored
        self.step = 0
        self.micro_batches = 1
        self.changes = {}
        self.steps = round(settings["seconds"] * chance.uniform(0.7, 1.3) / _STEP_SECONDS)  # as batch sizes differ
        self._evaluation_steps = {self.steps * part // 8 for part in range(1, 9)}
        self._dev = dev
        self._last_score = chance.uniform(0.7, 0.8)
        self._parameters = settings["parameters"]
        self._log = Path(settings["log"])
        self._slept = 0.0
        self._began = time.time()

    def train_for(self, seconds: float) -> Evaluation | None:
        end = time.monotonic() + seconds
        while not (evaluation := self.advance()):
            if time.monotonic() >= end:
                break
        return evaluation

    def advance(self) -> Evaluation | None:
        time.sleep(_STEP_SECONDS)
        self._slept += _STEP_SECONDS
        self.step += 1
        if self.step == self.steps:
            with self._log.open("a") as file:
                print(json.dumps([os.getpid(), self._began, time.time(), self._slept]), file=file)
        if self.step not in self._evaluation_steps:
            return None
        score = self._last_score * (0.9 + 0.1 * self.step / self.steps)
        return Evaluation(
            self.step, DevResult(dict.fromkeys(self._dev.scores, score), self._dev.predictions, None), {}, 0
        )

    def state_dict(self) -> dict[str, torch.Tensor]:
        return {name: self.tensor() for name in ("weights", "first moments", "second moments")}

    def tensor(self) -> torch.Tensor:
        untouched = mmap.mmap(-1, 4 * self._parameters, mmap.MAP_PRIVATE)  # takes no memory until Ray copies it
        return torch.frombuffer(untouched, dtype=torch.float32)


def sleeping_worker(settings: dict) -> type:
    class SleepingWorker(worker.TrialWorker):
        def setup(self, config: dict, training_inputs: object = None) -> None:
            super().setup(config, training_inputs)
            worker.SLICE_SECONDS = settings["report_seconds"]
            Path(f"{settings['log']}.{os.getpid()}").touch()
            while len(list(Path(settings["log"]).parent.glob("log.*"))) < settings["workers"]:
                time.sleep(1)  # on one machine, workers that are still starting would slow those that train

        def _start(self, assignment: Assignment) -> SleepingTrainer:
            real = super()._start(assignment)
            if not hasattr(self, "_dev"):
                self._dev = real.fit().dev
            return SleepingTrainer(real, self._dev, settings, assignment.number)

        def weights(self) -> Weights:
            return Weights(super().weights().description, {"weights": self._trainer.tensor().numpy()})

    return SleepingWorker


def measure(args: argparse.Namespace, folder: Path) -> dict[str, object]:
    settings = vars(args) | {"log": str(folder / "log")}
    trial = {"encoder": args.encoder, "steps": 1, "batch_size": 2, "lr": {"log": [1e-4, 1e-3]}}
    search = {"trials": args.workers * args.rounds, "keep": 8, "early_stopping": False}
    search["checkpoint_seconds"] = args.checkpoint_seconds
    space = {"tasks": str(TASKS), "search": search, "resources": {"cpus_per_trial": 1}, "trial": trial}
    (folder / "scaling.yaml").write_text(json.dumps(space))
    os.environ["RAY_OVERRIDE_RESOURCES"] = json.dumps({"CPU": args.workers})
    tuner.TrialWorker = sleeping_worker(settings)
    places = ["--runs-dir", str(folder / "runs"), "--tracking-uri", f"sqlite:///{folder}/mlflow.db"]
    if run.main([str(folder / "scaling.yaml"), *places]) != cli.DONE:
        raise RuntimeError("the search did not finish")

    workers: dict[int, SimpleNamespace] = {}
    for pid, began, ended, slept in map(json.loads, (folder / "log").read_text().splitlines()):
        own = workers.setdefault(pid, SimpleNamespace(began=began, slept=0.0))
        own.ended = ended
        own.slept = own.slept + slept
    shares = [own.slept / (own.ended - own.began) for own in workers.values()]
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return {
        "workers": len(workers),
        "busy": sum(own.slept for own in workers.values()) / sum(own.ended - own.began for own in workers.values()),
        "least busy worker": min(shares),
        "seconds from the last step to the end": time.time() - max(own.ended for own in workers.values()),
        "driver's CPU seconds": usage.ru_utime + usage.ru_stime,
        "driver's GB written": usage.ru_oublock * 512 / 1e9,
        "seconds": time.time() - min(own.began for own in workers.values()),
    }


if __name__ == "__main__":
    set_library_defaults()
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--workers", type=int, default=16)
    add("--rounds", type=int, default=2, help="trials for each worker")
    add("--seconds", type=float, default=360, help="a trial's mean length; it is evaluated eight times")
    add("--checkpoint-seconds", type=float, default=300)
    add(
        "--report-seconds", type=float, default=worker.SLICE_SECONDS, help="lower it to load Tune as more workers would"
    )
    add("--parameters", type=int, default=110_000_000)
    add("--encoder", default="google/bert_uncased_L-2_H-128_A-2", help="any small one; it only gives dev predictions")
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(parser.parse_args(), Path(scratch)), indent=2))
