"""Trains random draws of a space to their end on sets of the suite, and records each one's curve.

`benchmarks.portfolio`, `benchmarks.sampling` and `benchmarks.stopping` read the records. It needs no Ray, and uses a
GPU where there is one. Running it again adds the trials that the file lacks.
"""

import argparse
import json
import multiprocessing
import os
import time
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from benchmarks.suite import ALL_SETS, SETS
from model.batching.tokens import LabelledTokens
from model.config import TrialConfig, values_in_effect
from model.encoder.pretrained import load_pretrained
from model.hardware.devices import keep_freed_memory
from model.objectives import metrics
from model.tasks_file.task_data import TaskTokens
from model.training.supervised import build_trainer
from model.training.trainer import TrainingFailed
from search.space.file import load_space
from search.space.picks import random_pick

_pretrained = cache(load_pretrained)


@cache
def tokenised(suite: Path, name: str, encoder: str) -> tuple[TaskTokens, LabelledTokens]:
    """A set's training and dev rows, and its test rows."""
    task, splits = ALL_SETS[name].examples(suite)
    vocabulary = _pretrained(encoder).vocabulary
    train, dev, test = (LabelledTokens(vocabulary.encode(split.texts), split.labels) for split in splits)
    return TaskTokens(task, train, len(train.labels), dev), test


def train(suite: Path, name: str, config: TrialConfig) -> dict[str, Any]:
    """The settings, the dev score at each evaluation (None if it failed), and the best one's test score."""
    data, test = tokenised(suite, name, config.encoder)
    trainer = build_trainer(config, _pretrained(config.encoder), [data])
    curve = []
    try:
        trainer.fit(
            lambda evaluation: curve.append(None if evaluation.dev.failure_reason else round(evaluation.objective, 4))
        )
        outputs = trainer.network.predict(data.task.name, test.tokens)
        score = round(metrics.score_outputs(data.task, outputs, test.labels), 4)
    except TrainingFailed:
        score = None
    values = values_in_effect(config, [data.task])
    rounded = {key: float(f"{value:.3g}") if isinstance(value, float) else value for key, value in values.items()}
    return {"set": name, "dev": curve, "test": score, "values": rounded}


def read_records(path: Path) -> dict[str, pd.DataFrame]:
    """What this command wrote, by set."""
    records = pd.read_json(path, lines=True, precise_float=True)
    return {str(name): rows.sort_values("number") for name, rows in records.groupby("set")}


def best_of(curve: Sequence[float | None]) -> float | None:
    return max((score for score in curve if score is not None), default=None)


def _draw_and_train(args: argparse.Namespace, job: tuple[int, str]) -> dict[str, Any]:
    number, name = job
    space = load_space(args.space, args.set)
    torch.set_num_threads(1)
    keep_freed_memory()
    seed = number * len(SETS) + list(SETS).index(name)
    [encoder] = space.trial.offers("encoder")
    config = space.trial.draw([tokenised(args.suite, name, encoder)[0].task], random_pick(seed), seed)
    return {"number": number} | train(args.suite, name, config)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space", type=Path)
    parser.add_argument("--suite", type=Path, required=True, help="the folder that holds the sets")
    parser.add_argument("--out", type=Path, required=True, help="a JSON Lines file")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--trials", type=int, default=100, help="for each set (default: 100)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as for search.run")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    args = parser.parse_args()
    started = time.monotonic()
    earlier = map(json.loads, args.out.read_text().splitlines()) if args.out.exists() else []
    done = {(record["number"], record["set"]) for record in earlier}
    jobs = [(number, name) for number in range(args.trials) for name in args.sets if (number, name) not in done]
    with multiprocessing.get_context("fork").Pool(args.processes) as pool, args.out.open("a") as file:
        for record in pool.imap_unordered(partial(_draw_and_train, args), jobs):
            print(json.dumps(record, separators=(",", ":")), file=file, flush=True)
    print(f"Recorded {len(jobs):,} trials in {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
