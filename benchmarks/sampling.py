"""Compares 16 trials of each sampler with random search, on trials that are really trained.

Every search starts from the same first trial, and none stops trials early. The samplers then run a portfolio that was
learned on the other sets. Random search draws from the rows that `benchmarks.recording` trained. Finished searches are
added to results/samplers.csv and are not run again, so with no --suite this only prints the table.
"""

import argparse
import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
import torch
from scipy import stats

from benchmarks import recording
from benchmarks.portfolio import SPACE, Portfolios, task_of
from model.config import TrialConfig
from model.hardware.devices import keep_freed_memory
from search.space.file import load_space
from search.space.picks import Entry
from search.space.plan import Plan
from search.trials.record import Point, TrialRecord
from search.trials.sampler import Sampler

RESULTS = Path(__file__).parent / "results/samplers.csv"
RANDOM_TRIALS = Path(__file__).parent / "results/tiny-short-trials.jsonl.gz"
SAMPLERS = ("gp", "tpe", "cmaes", "qmc", "nsga2")
SETS = ("emobank-valence", "trec", "tweeteval-emotion")
TRIALS = 16
_OPENING = 5  # the first trial and the portfolio
_RANDOM_SEARCHES = 200
_BASELINE = "random, 48 trials"
# The first trial is like full.yaml's: the usual rate, and defaults for the rest.
_CHANGES = ["trial.steps=48", "trial.evaluations=1", "first_trials=[{lr: 3e-4}]"]
_CHANGES += ["search.portfolio=true", f"search.trials={TRIALS}"]


def run_search(
    name: str, sampler_name: str, seed: int, portfolio: Sequence[Entry], args: argparse.Namespace
) -> Iterator[dict[str, Any]]:
    """Yield the scores of each trial of the product's own plan and sampler. A failed trial has none."""
    tasks = [task_of(name)]
    space = load_space(SPACE, [*_CHANGES, f"search.seed={seed}", f"search.sampler={sampler_name}"])
    plan = Plan(space, tasks, portfolio)
    sampler = Sampler(plan, tasks)
    for number in range(TRIALS):
        record = sampler.draw(plan.proposal(number))
        result = _trained(name, record, args)
        dev = recording.best_of(result["dev"])
        if dev is None:
            sampler.tell(record.changed(status="failed"))
        else:
            best = Point(step=1, time=0, scores={"mean": dev}, losses={}, lr=0, steps_per_second=0)
            sampler.tell(record.changed(status="finished", best=best))
        yield {"set": name, "sampler": sampler_name, "seed": seed, "trial": number, "dev": dev, "test": result["test"]}


def _trained(name: str, record: TrialRecord, args: argparse.Namespace) -> dict[str, Any]:
    """The samplers share their opening trials, so results are kept by configuration."""
    key = hashlib.sha1(json.dumps([name, record.config], sort_keys=True).encode()).hexdigest()
    file = args.cache / f"{key}.json"
    if not file.exists():
        file.write_text(json.dumps(recording.train(args.suite, name, TrialConfig(**record.config))))
    return dict(json.loads(file.read_text()))


def _winner(trials: pd.DataFrame) -> pd.Series:
    return trials.loc[trials["dev"].idxmax(), ["dev", "test"]].astype(float)


def _random_search(start: pd.DataFrame, pool: pd.DataFrame, trials: int, random: np.random.Generator) -> pd.Series:
    """The winner's scores, averaged over searches that fill `start` up to so many trials with rows of `pool`."""
    searches = (pool.sample(trials - len(start), random_state=random) for _ in range(_RANDOM_SEARCHES))
    return pd.DataFrame([_winner(pd.concat([start, drawn], ignore_index=True)) for drawn in searches]).mean()


def winners(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each set, seed and way to search, with the dev and test scores of the trial that was best on dev."""
    pools = {
        name: rows.assign(dev=rows["dev"].map(recording.best_of))[["dev", "test"]]
        for name, rows in recording.read_records(RANDOM_TRIALS).items()
    }
    random = np.random.default_rng(0)
    found = {}
    for (name, seed), searches in results.groupby(["set", "seed"]):
        opening = searches.drop_duplicates("trial").head(_OPENING)[["dev", "test"]]
        found[name, seed, _BASELINE] = _random_search(opening.head(1), pools[name], 48, random)
        found[name, seed, f"random, {TRIALS} trials"] = _random_search(opening.head(1), pools[name], TRIALS, random)
        found[name, seed, "portfolio, then random"] = _random_search(opening, pools[name], TRIALS, random)
        for sampler, trials in searches.groupby("sampler"):
            found[name, seed, f"portfolio, then {sampler}"] = _winner(trials)
    return 100 * pd.DataFrame(found).T.rename_axis(["set", "seed", "search"])


def _with_interval(differences: pd.Series) -> str:
    """The mean and its 95% interval."""
    return f"{differences.mean():+.1f} ± {stats.t.ppf(0.975, differences.count() - 1) * differences.sem():.1f}"


def print_table(found: pd.DataFrame) -> None:
    gains = found - found.xs(_BASELINE, level="search")
    print(f"| Search | Runs | {' | '.join(SETS)} | Dev gain | Test gain |\n{'|---' * (len(SETS) + 4)}|")
    for search, scores in found.groupby("search"):
        by_set = [f"{score:.1f}" for score in scores["dev"].groupby("set").mean()]
        own = gains.xs(search, level="search")
        cells = [str(search), str(len(scores)), *by_set, _with_interval(own["dev"]), _with_interval(own["test"])]
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--suite", type=Path, help="the folder that holds the sets")
    add("--seeds", type=int, default=5)
    add("--samplers", nargs="+", choices=SAMPLERS, default=["gp", "tpe"])
    add("--cache", type=Path, default=Path("runs/sampling"), help="where trained trials' scores are kept")
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    torch.set_num_threads(1)
    keep_freed_memory()
    if args.suite:
        args.cache.mkdir(parents=True, exist_ok=True)
        portfolios = Portfolios()
        for sampler, seed, name in product(args.samplers, range(args.seeds), SETS):
            is_new = not RESULTS.exists()
            if is_new or (name, sampler, seed) not in pd.read_csv(RESULTS, index_col=[0, 1, 2]).index.unique():
                trials = pd.DataFrame(run_search(name, sampler, seed, portfolios.learn(without=[name]), args))
                trials.to_csv(RESULTS, mode="a", header=not RESULTS.exists(), index=False)
    print_table(winners(pd.read_csv(RESULTS)))


if __name__ == "__main__":
    main()
