"""A model of a set's recorded trials, which stands in for training (Eggensperger et al., 2015)."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.model_selection import cross_val_predict

RECORDS = Path(__file__).parent / "results/tiny-trials.jsonl.gz"
_ON_LOG_SCALE = ("lr", "head_lr_factor", "weight_decay")
Values = Mapping[str, Any]


def read_records(path: Path) -> dict[str, pd.DataFrame]:
    """What `benchmarks.recording` wrote, by set."""
    records = pd.read_json(path, lines=True, precise_float=True)
    return {str(name): rows.sort_values("number") for name, rows in records.groupby("set")}


def best_of(curve: Sequence[float | None]) -> float | None:
    return max((score for score in curve if score is not None), default=None)


class Surrogate:
    """Gradient-boosted trees from a trial's settings to its dev and its test score. A failure has the lowest score.

    Attributes:
        fit: The rank correlation of dev scores with their cross-validated predictions.
        noise: The spread of the better half of the trials around those predictions. It includes the seed's luck.
    """

    def __init__(self, records: pd.DataFrame) -> None:
        self._vectoriser = DictVectorizer(sparse=False)
        features = self._vectoriser.fit_transform(map(_features, records["values"]))
        dev, test = (
            column.astype(float).fillna(column.astype(float).min())
            for column in (records["dev"].map(best_of), records["test"])
        )
        held_out = cross_val_predict(_trees(), features, dev, cv=10)
        self.fit = float(dev.corr(pd.Series(held_out, dev.index), method="spearman"))
        errors = (dev - held_out)[held_out >= np.median(held_out)]
        self.noise = float(1.48 * (errors - errors.median()).abs().median())  # a deviation that outliers don't sway
        self._models = [_trees().fit(features, scores) for scores in (dev, test)]

    def predict(self, trials: Sequence[Values]) -> np.ndarray:
        """The dev and the test scores, shaped (2, trials)."""
        features = self._vectoriser.transform(map(_features, trials))
        return np.array([model.predict(features) for model in self._models])


def _trees() -> GradientBoostingRegressor:
    settings = {"n_estimators": 300, "learning_rate": 0.04, "max_depth": 3, "min_samples_leaf": 3, "subsample": 0.7}
    return GradientBoostingRegressor(loss="huber", random_state=0, **settings)


def _features(values: Values) -> dict[str, Any]:
    kept = {key: value for key, value in values.items() if key not in ("seed", "encoder")}
    return kept | {key: math.log(values[key]) for key in _ON_LOG_SCALE}
