"""Compares the pruners on recorded curves: the best score within the same steps, and how often a winner is stopped."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import optuna

from benchmarks.portfolio import RECORDS, SPACE, task_of
from benchmarks.recording import best_of, read_records
from search.space.file import load_space
from search.space.plan import Plan
from search.trials.algorithms import new_pruner
from search.trials.objectives import Objectives
from search.trials.pruner import Pruner
from search.trials.record import Point, TrialRecord

Curve = Sequence[float | None]
PRUNERS = ("none", "asha", "hyperband", "median")
_SEARCHES = 200
_WHOLE_TRIALS = 16


class Outcome(NamedTuple):
    best: float
    trials: int
    lost_winner: bool
    """Whether it stopped the trial that would have been the best of those that it started."""


def replay(curves: Sequence[Curve], pruner: Pruner) -> Outcome:
    """Train these trials in turn on one worker, for as many steps as `_WHOLE_TRIALS` have."""
    left = _WHOLE_TRIALS * len(curves[0])
    found = []
    would_be = []
    for number, curve in enumerate(curves):
        if left < len(curve):
            break
        record = TrialRecord(number=number, config={"evaluations": len(curve)}, values={}, steps=len(curve))
        for step, score in enumerate(curve, 1):
            point = Point(step=step, time=0, scores={"mean": score or 0}, losses={}, lr=0, steps_per_second=0)
            record = record.changed(step=step, history=[*record.history, point])
            if pruner.is_weak(record):
                break
        pruner.tell(record.changed(status="finished" if record.step == record.steps else "stopped early"))
        left -= record.step
        found.append(best_of(curve[: record.step]) or 0)
        would_be.append(best_of(curve) or 0)
    return Outcome(max(found), len(found), max(found) < max(would_be))


def orders(records: Path) -> list[list[Curve]]:
    """Random orders of each set's curves."""
    random = np.random.default_rng(0)
    by_set = [[curve for curve in rows["dev"] if curve] for rows in read_records(records).values()]
    return [[curves[index] for index in random.permutation(len(curves))] for curves in by_set for _ in range(_SEARCHES)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=Path, default=RECORDS, help="what benchmarks.recording wrote")
    searches = orders(parser.parse_args().records)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    tasks = [task_of("trec")]
    outcomes = {}
    print("| Pruner | Trials started | Winner stopped | Dev gain |\n|---|---|---|---|")
    for name in PRUNERS:
        plan = Plan(load_space(SPACE, [f"search.pruner={name}"]), tasks)
        runs = [replay(curves, Pruner(new_pruner(plan), Objectives(["score"], tasks))) for curves in searches]
        best, trials, lost = outcomes[name] = np.array(runs).T
        gains = 100 * (best - outcomes["none"][0])
        interval = 1.96 * gains.std() / np.sqrt(len(gains))
        print(f"| `{name}` | {trials.mean():.0f} | {lost.mean():.0%} | {gains.mean():+.2f} ± {interval:.2f} |")


if __name__ == "__main__":
    main()
