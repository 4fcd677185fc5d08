"""The time from starting a search on STS with BERT-tiny until a trial first reaches a dev score."""

import math
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks import common
from benchmarks.common import ENCODERS, SAME_MODEL, Line, ratio, spread
from benchmarks.processes import kill_tree

# The best trials end near 0.80, so whether one passes that is luck. Every good trial passes 0.79.
TARGET = 0.79
STEPS = 400
EVALUATIONS = 4
TRIALS = 24
LR = (1e-5, 1e-3)
WARMUP = (0.0, 0.2)
DECAY = (1e-3, 1e-1)
_RANDOM_TRIALS = 10
_BASELINE_PATIENCE = 300  # seconds; a slower baseline counts as this
_LABEL_MEAN = 2.6
_LABEL_DEVIATION = 1.5


def measure(data_dir: Path, seeds: int, also: list[str]) -> list[Line]:
    seconds = defaultdict(list)
    first_steps = []
    for seed in range(seeds):
        for name in ("ours", "tuned", "stock", *also):
            # Compiling counts only where it is the quicker way, so it need not run for longer than the plain one.
            patience = seconds["tuned"][-1] if name == "compiled" else _BASELINE_PATIENCE
            with tempfile.TemporaryDirectory() as scratch:
                started, ended = _time_to_target(name, seed, data_dir, Path(scratch), patience)
                seconds[name].append(ended - started)
                first_steps += [common.first_step_time(Path(scratch)) - started] if name == "ours" else []
    tuned = list(map(min, seconds["tuned"], seconds["compiled"])) if also else seconds["tuned"]
    ratios = f"{ratio(seconds['stock'], seconds['ours']):.2f}x stock, {ratio(tuned, seconds['ours']):.2f}x tuned"
    by_seed = (f"{name} {', '.join(f'{value:.0f}' for value in values)}" for name, values in seconds.items())
    return [
        (f"Search to a dev score of {TARGET}", "10x stock, 3x tuned", ratios),
        ("  seconds, by seed", "", "; ".join(by_seed)),
        ("  until our first training step", "Under 10 s", f"{spread(first_steps)} s"),
    ]


def _first_draws(seed: int) -> list[tuple[float, float, float]]:
    """TPE starts with random trials. Every contender gets the same ones, so that luck doesn't decide."""
    chance = random.Random(seed)

    def log(ends: tuple[float, float]) -> float:
        return math.exp(chance.uniform(*map(math.log, ends)))

    return [(log(LR), chance.uniform(*WARMUP), log(DECAY)) for _ in range(_RANDOM_TRIALS)]


def _time_to_target(name: str, seed: int, data_dir: Path, folder: Path, patience: float) -> tuple[float, float]:
    """When the command started, and when it reached the target, as Unix times."""
    for split in ("train", "dev"):
        rows = common.read_pairs(data_dir / f"cs224n/sts-{split}.csv")
        # Ours standardises labels itself. The baselines get the same help.
        common.write_pairs(
            folder / f"{split}.tsv", [(a, b, (label - _LABEL_MEAN) / _LABEL_DEVIATION) for a, b, label in rows]
        )
    searched = {"lr": {"log": LR}, "warmup": {"uniform": WARMUP}, "weight_decay": {"log": DECAY}}
    common.write_space(
        folder,
        "regression",
        search={"trials": TRIALS, "seed": seed},
        trial={"encoder": ENCODERS["tiny"], "steps": STEPS, "evaluations": EVALUATIONS, "each_task": SAME_MODEL}
        | searched,
        first_trials=[dict(zip(searched, draw, strict=True)) for draw in _first_draws(seed)],
    )
    command = (
        common.python("search.run", "space.yaml")
        if name == "ours"
        else common.python("benchmarks.searching", name, seed)
    )
    log = folder / "log"
    started = time.time()
    with log.open("a") as file:
        process = subprocess.Popen(command, cwd=folder, env=common.VARIABLES, stdout=file, stderr=file)
    try:
        while not any(float(score) >= TARGET for score in re.findall(r"trial.*: pearson (\d\.\d{4})", log.read_text())):
            if name != "ours" and time.time() - started > patience:
                break
            if process.poll() is not None:
                raise RuntimeError(f"{name} ended below the target:\n{log.read_text()[-2000:]}")
            time.sleep(0.1)
        ended = time.time()
        time.sleep(name == "ours")  # for its record to be written
        return started, ended
    finally:
        kill_tree(process)


def _baseline_search(name: str, seed: int) -> None:
    import numpy as np
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    from benchmarks.baselines import encode, new_trainer
    from search.engine.cluster import ray_session

    folder = Path.cwd()
    tuned = name != "stock"

    def score(evaluated: Any) -> dict[str, float]:
        pearson = float(np.corrcoef(evaluated.predictions[:, 0], evaluated.label_ids)[0, 1])
        with (folder / "log").open("a") as file:
            print(f"trial: pearson {pearson:.4f}", file=file)
        return {"pearson": pearson}

    train, dev = (encode(ENCODERS["tiny"], common.read_pairs(Path(f"{split}.tsv")), 1) for split in ("train", "dev"))
    if tuned:
        dev.sort(key=lambda row: len(row["input_ids"]))
    arguments = {"max_steps": STEPS, "eval_strategy": "steps", "eval_steps": STEPS // EVALUATIONS, "seed": seed}
    arguments["torch_compile"] = name == "compiled"
    parts = {"train_dataset": train, "eval_dataset": dev, "compute_metrics": score}
    trainer = new_trainer(ENCODERS["tiny"], 1, tuned, folder / "out", arguments, **parts)
    space = {
        "learning_rate": tune.loguniform(*LR),
        "warmup_steps": tune.uniform(*WARMUP),
        "weight_decay": tune.loguniform(*DECAY),
    }
    first = [dict(zip(space, draw, strict=True)) for draw in _first_draws(seed)]
    asha = ASHAScheduler(max_t=EVALUATIONS, grace_period=1, reduction_factor=2)
    with ray_session(
        None, folder / "ray.log", Path(tempfile.mkdtemp(dir=folder))
    ):  # the product's start-up, which stays on loopback
        trainer.hyperparameter_search(
            lambda _: space,
            lambda metrics: metrics["eval_pearson"],
            TRIALS,
            "maximize",
            backend="ray",
            search_alg=OptunaSearch(points_to_evaluate=first, seed=seed),
            metric="objective",
            mode="max",
            storage_path=str(folder / "tune"),
            **({"scheduler": asha, "reuse_actors": True} if tuned else {}),
        )


if __name__ == "__main__":
    _baseline_search(sys.argv[1], int(sys.argv[2]))
