"""Compares the local sampler's 8 trials with 32 of TPE and of random search, and learns its portfolio.

A model of recorded trials stands in for training, unless `--real` is given. Each set is judged with a portfolio that
was learned on the other sets. Every search starts from the same first trial, and none stops trials early.
"""

import argparse
import json
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
import torch

from benchmarks import recording
from benchmarks.suite import SETS
from benchmarks.surrogate import RECORDS, Surrogate, best_of, read_records
from model.config import TrialConfig, values_in_effect
from model.tasks.base import Task
from model.tasks.classification import Classification
from model.tasks.regression import Regression
from search.space.distributions import Choice, Range
from search.space.file import load_space
from search.space.picks import PORTFOLIO_FILE, following, random_pick
from search.space.plan import Plan
from search.space.trial_space import Dimension, TrialSpace
from search.trials.record import Point, TrialRecord
from search.trials.sampler import Sampler

SPACE = Path(__file__).parent / "spaces/full-tiny.yaml"
TRIALS = {"local": 8, "tpe": 32, "random": 32}
_FIRST_TRIAL = "first_trials=[{lr: 3e-4}]"  # as in full.yaml: the usual rate, and defaults for the rest
_CANDIDATES = 4000
_PORTFOLIO_SIZE = 4
Objective = Callable[[TrialRecord], tuple[float | None, float | None]]
"""Gives a trial's dev and test score, or None if it fails."""


def _task(name: str) -> Task:
    """A task with the keys that apply to the set."""
    if SETS[name].is_regression:
        return Regression(name="label", text=["text"])
    return Classification(name="label", text=["text"], classes=["a", "b"])


def _candidate(space: TrialSpace, seed: int) -> dict[str, Any]:
    """A portfolio entry, drawn from the space's usual options."""
    draw = random_pick(seed)
    entry = {}

    def pick(dimension: Dimension) -> Any:
        value = entry.setdefault(dimension.key, draw(dimension.tier(rare=False)))
        return value if isinstance(dimension.distribution, Choice) else float(f"{value:.2g}")

    for name in ("trec", "emobank-valence"):
        space.draw([_task(name)], pick, seed)
    rates = space.shared["lr"]
    assert isinstance(rates, Range)
    entry["lr"] = math.log(entry["lr"] / rates.low, rates.high / rates.low)
    return {key: float(f"{value:.2g}") if isinstance(value, float) else value for key, value in entry.items()}


def regrets_of(entries: Sequence[dict[str, Any]], surrogates: dict[str, Surrogate]) -> pd.DataFrame:
    """A row per entry and a column per set: its predicted dev score, from 0 for the best entry to 1 for the median."""
    space = load_space(SPACE).trial
    columns = {}
    for name, surrogate in surrogates.items():
        tasks = [_task(name)]
        configs = [space.draw(tasks, following(entry, random_pick(0)), 0) for entry in entries]
        dev, _ = surrogate.predict([values_in_effect(config, tasks) for config in configs])
        columns[name] = (dev.max() - dev) / (dev.max() - np.median(dev))
    return pd.DataFrame(columns)


def learn_portfolio(entries: Sequence[dict[str, Any]], regrets: pd.DataFrame) -> list[dict[str, Any]]:
    """Add, one at a time, the entry that most lowers the mean over sets of the portfolio's least regret."""
    chosen: list[int] = []
    for _ in range(_PORTFOLIO_SIZE):
        so_far = regrets.loc[chosen].min() if chosen else None
        chosen.append(int(regrets.clip(upper=so_far, axis=1).mean(axis=1).drop(chosen).idxmin()))
    return [entries[index] for index in chosen]


def run_search(
    name: str, kind: str, seed: int, entries: Sequence[dict[str, Any]], objective: Objective
) -> list[tuple[TrialRecord, float | None]]:
    """Each trial of the product's own plan and sampler, with its test score."""
    tasks = [_task(name)]
    changes = [f"search.seed={seed}", _FIRST_TRIAL]
    plan = Plan(load_space(SPACE, [*changes, f"search.sampler={kind}"]), tasks, entries)
    sampler = Sampler([], tasks, TRIALS[kind], kind)
    trials = []
    for number in range(TRIALS[kind]):
        record = sampler.draw(plan.proposal(number)).record
        dev, test = objective(record)
        best = Point(
            step=1, time=0, scores={"mean": dev or 0}, losses={}, lr=0, steps_per_second=0, failure_reason=None
        )
        record = record.changed(status="failed") if dev is None else record.changed(status="finished", best=best)
        sampler.tell(record)
        trials.append((record, test))
    return trials


def _predicted(surrogate: Surrogate, random: np.random.Generator, record: TrialRecord) -> tuple[float, float]:
    [dev], [test] = surrogate.predict([record.values])
    return dev + random.normal(0, surrogate.noise), test


def _trained(suite: Path, name: str, record: TrialRecord) -> tuple[float | None, float | None]:
    result = recording.train(suite, name, TrialConfig(**record.config))
    return best_of(result["dev"]), result["test"]


def _outcomes(
    names: Iterable[str], args: argparse.Namespace, surrogates: dict[str, Surrogate], learn: Callable[[str], Any]
) -> Iterable[dict[str, Any]]:
    for name in names:
        entries = learn(name)
        for kind in args.samplers:
            for seed in range(args.seeds):
                modelled = partial(_predicted, surrogates[name], np.random.default_rng(seed))
                trials = run_search(
                    name, kind, seed, entries, partial(_trained, args.suite, name) if args.real else modelled
                )
                winner, test = max(trials, key=lambda trial: trial[0].objective)
                # The model's dev score is given without its noise, which favours whoever draws more trials.
                dev = winner.objective if args.real else surrogates[name].predict([winner.values])[0, 0]
                sampler = f"{kind}, {TRIALS[kind]} trials"
                yield {"set": name, "sampler": sampler, "dev": dev, "test": test, "first trial's test": trials[0][1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--records", type=Path, default=RECORDS, help="what benchmarks.recording wrote for the space full-tiny.yaml")
    add("--seeds", type=int, default=3)
    add("--samplers", nargs="+", choices=TRIALS, default=list(TRIALS))
    add("--real", choices=SETS, metavar="SET", help="train on this set; it needs --suite")
    add("--suite", type=Path, help="the folder that holds the sets")
    add("--write", action="store_true", help="learn the product's portfolio from every set, and stop")
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    torch.set_num_threads(1)
    surrogates = {name: Surrogate(records) for name, records in read_records(args.records).items()}
    space = load_space(SPACE).trial
    entries = [_candidate(space, seed) for seed in range(_CANDIDATES)]
    regrets = regrets_of(entries, surrogates)
    if args.write:
        PORTFOLIO_FILE.write_text(json.dumps(learn_portfolio(entries, regrets), indent=1) + "\n")
        return
    for name, surrogate in surrogates.items():
        print(f"{name}: rank correlation {surrogate.fit:.2f}, noise {100 * surrogate.noise:.1f} points")
    names = [args.real] if args.real else surrogates
    found = _outcomes(names, args, surrogates, lambda name: learn_portfolio(entries, regrets.drop(columns=name)))
    results = pd.DataFrame(found)
    for keys in (["set", "sampler"], ["sampler"]):
        print((100 * results.groupby(keys).mean(numeric_only=True)).round(1).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
