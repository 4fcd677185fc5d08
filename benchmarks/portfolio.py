"""Learns the product's portfolio from recorded trials, and writes it to search/space/portfolio.json.

A model of each set's trials stands in for training (Eggensperger et al., 2015).
"""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.feature_extraction import DictVectorizer

from benchmarks.recording import best_of, read_records
from benchmarks.suite import SETS
from model.config import values_in_effect
from model.tasks.base import Task
from model.tasks.classification import Classification
from model.tasks.regression import Regression
from search.space.distributions import Choice, Range
from search.space.file import load_space
from search.space.picks import PORTFOLIO_FILE, following, random_pick
from search.space.trial_space import Dimension, TrialSpace

SPACE = Path(__file__).parent / "spaces/full-tiny.yaml"
RECORDS = Path(__file__).parent / "results/tiny-trials.jsonl.gz"
_ON_LOG_SCALE = ("lr", "head_lr_factor", "weight_decay")
_CANDIDATES = 4000
_PORTFOLIO_SIZE = 4
Values = Mapping[str, Any]


class Portfolios:
    """Scores random candidates on every recorded set, and chooses a few that do well between them."""

    def __init__(self) -> None:
        space = load_space(SPACE).trial
        self._entries = [_candidate(space, seed) for seed in range(_CANDIDATES)]
        regrets = {name: _regrets(self._entries, space, name, rows) for name, rows in read_records(RECORDS).items()}
        self._regrets = pd.DataFrame(regrets)

    def learn(self, without: Sequence[str] = ()) -> list[dict[str, Any]]:
        """Add, one at a time, the entry that most lowers the mean over sets of the portfolio's least regret."""
        regrets = self._regrets.drop(columns=list(without))
        chosen: list[int] = []
        for _ in range(_PORTFOLIO_SIZE):
            so_far = regrets.loc[chosen].min() if chosen else None
            chosen.append(int(regrets.clip(upper=so_far, axis=1).mean(axis=1).drop(chosen).idxmin()))
        return [self._entries[index] for index in chosen]


def task_of(name: str) -> Task:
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
        space.draw([task_of(name)], pick, seed)
    rates = space.shared["lr"]
    assert isinstance(rates, Range)
    entry["lr"] = math.log(entry["lr"] / rates.low, rates.high / rates.low)
    return {key: float(f"{value:.2g}") if isinstance(value, float) else value for key, value in entry.items()}


def _regrets(entries: Sequence[Values], space: TrialSpace, name: str, records: pd.DataFrame) -> np.ndarray:
    """Each entry's predicted dev score on one set, from 0 for the best entry to 1 for the median."""
    vectoriser = DictVectorizer(sparse=False)
    scores = records["dev"].map(best_of).astype(float)
    trees = GradientBoostingRegressor(
        loss="huber", n_estimators=300, learning_rate=0.04, min_samples_leaf=3, subsample=0.7, random_state=0
    )
    trees.fit(vectoriser.fit_transform(map(_features, records["values"])), scores.fillna(scores.min()))
    tasks = [task_of(name)]
    configs = [space.draw(tasks, following(entry, random_pick(0)), 0) for entry in entries]
    dev = trees.predict(vectoriser.transform(_features(values_in_effect(config, tasks)) for config in configs))
    return (dev.max() - dev) / (dev.max() - np.median(dev))


def _features(values: Values) -> dict[str, Any]:
    kept = {key: value for key, value in values.items() if key not in ("seed", "encoder")}
    return kept | {key: math.log(values[key]) for key in _ON_LOG_SCALE}


if __name__ == "__main__":
    PORTFOLIO_FILE.write_text(json.dumps(Portfolios().learn(), indent=1) + "\n")
