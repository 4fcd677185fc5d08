"""An Optuna sampler for few trials in many dimensions: it changes a few keys at a time around the best trials.

A first trial that someone chose is usually better than a random one, so the search stays near what is known to work,
as πBO (Hvarfner et al., 2022) and PriorBand (Mallik et al., 2023) do with a prior. A Gaussian process, fitted to the
trials' ranks, picks among the nearby candidates.
"""

import math
from collections.abc import Callable, Collection, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from search.space.distributions import Range
from search.space.trial_space import RARE_SHARE, plain_name

Values = dict[str, Any]
"""A configuration, by plain key names."""
Spans = dict[str, BaseDistribution]

_CANDIDATES = 64
_MOST_CHANGES = 4
_PARENT_SHARES = (0.7, 0.2, 0.1)
"""How often a candidate starts from the best trial, the second and the third."""
_STEP = 0.25
"""The standard deviation of a change to a number, as a share of its range."""
_IMPORTANCE = {"lr": 5.0}
"""A key that matters more than the others is changed this many times as often, and counts as much more in distances."""
_NOISE = 0.1
"""The variance of a trial's score between seeds, as a share of that between configurations."""
_MOST_FITTED = 200


class LocalSampler(BaseSampler):
    """Proposes a neighbour of one of the best trials, for a study that maximises. A failed trial ranks last.

    Args:
        seed: Seeds the draws.
        rare_options: Gives the options of a key that are seldom drawn, unless one of the best trials has them.
    """

    def __init__(self, seed: int, rare_options: Callable[[str], Collection[Any]] = lambda name: ()) -> None:
        self._random = np.random.default_rng(seed)
        self._rare_options = rare_options
        self._planned: dict[int, Values] = {}
        self._best: list[Values] = []

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Spans:
        """Empty, since the keys that a trial has depend on its own earlier draws."""
        return {}

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: Spans) -> Values:
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """The planned value where the distribution allows it, or else that of one of the best trials, or any."""
        if trial.number not in self._planned:
            drawn = [earlier for earlier in study.get_trials(deepcopy=False) if earlier.params]
            self._planned[trial.number] = self._plan(drawn)
        name = plain_name(param_name)
        for values in (self._planned[trial.number], *self._best):
            if name in values and _allows(param_distribution, values[name]):
                return values[name]
        if isinstance(param_distribution, CategoricalDistribution):
            return self._option(name, param_distribution.choices)
        return _from_unit(param_distribution, self._random.random())

    def _plan(self, trials: list[FrozenTrial]) -> Values:
        """The most promising of some neighbours of the best trials. It is empty until there is one to start from."""
        trials = sorted(trials, key=_sort_key, reverse=True)
        tried = [{plain_name(name): value for name, value in trial.params.items()} for trial in trials]
        sound = [values for values, trial in zip(tried, trials, strict=True) if trial.state != TrialState.FAIL]
        self._best = sound[: len(_PARENT_SHARES)]
        if not self._best:
            return {}
        spans = {plain_name(name): span for trial in reversed(trials) for name, span in trial.distributions.items()}
        parents = self._weighted(self._best, _PARENT_SHARES[: len(self._best)], _CANDIDATES, replace=True)
        candidates = [self._neighbour(parent, spans) for parent in parents]
        candidates = [values for values in candidates if values not in tried] or candidates
        every = math.ceil(len(trials) / _MOST_FITTED)  # the cost of fitting grows with the cube of the trials
        similarity = _similarity(tried[::every] + candidates, spans)
        return candidates[int(_upper_bounds(similarity, _normal_scores(trials[::every])).argmax())]

    def _neighbour(self, parent: Values, spans: Spans) -> Values:
        count = self._random.integers(1, min(_MOST_CHANGES, len(parent)), endpoint=True)
        names = self._weighted(list(parent), [_IMPORTANCE.get(name, 1) for name in parent], int(count))
        return parent | {name: self._changed(name, parent[name], spans[name]) for name in names}

    def _changed(self, name: str, value: Any, span: BaseDistribution) -> Any:
        if not isinstance(span, CategoricalDistribution):
            moved = _to_unit(span, value) + self._random.normal(0, _STEP)
            return _from_unit(span, 1 - abs(1 - abs(moved)))  # reflected at both ends of the range
        held_back = self._held_back(name)
        others = [option for option in span.choices if option != value and option not in held_back]
        rare = [option for option in span.choices if option in held_back]
        return self._option(name, (others or [value]) + rare)

    def _option(self, name: str, options: Sequence[Any]) -> Any:
        held_back = self._held_back(name)
        is_rare = self._random.random() < RARE_SHARE
        tier = [option for option in options if (option in held_back) == is_rare] or options
        return tier[int(self._random.integers(len(tier)))]

    def _held_back(self, name: str) -> set[Any]:
        """The rare options that none of the best trials has."""
        return set(self._rare_options(name)) - {values[name] for values in self._best if name in values}

    def _weighted(self, items: list[Any], weights: Sequence[float], count: int, replace: bool = False) -> list[Any]:
        shares = np.divide(weights, sum(weights))
        return [items[index] for index in self._random.choice(len(items), count, replace=replace, p=shares)]


def _sort_key(trial: FrozenTrial) -> tuple[int, float]:
    """Sorts failed trials lowest, then those that are still running, then the others by score."""
    if trial.state == TrialState.FAIL:
        return 0, 0
    return (1, 0) if trial.value is None else (2, trial.value)


def _normal_scores(best_first: list[FrozenTrial]) -> np.ndarray:
    """Each trial's rank as a normal quantile. A trial with no result yet gets the median's, 0: a constant liar."""
    ended = [trial for trial in best_first if trial.state.is_finished()]
    places = {trial.number: 1 - (rank + 0.5) / len(ended) for rank, trial in enumerate(ended)}
    places |= {trial.number: 0.5 / (len(ended) + 1) for trial in ended if trial.state == TrialState.FAIL}
    return np.array([NormalDist().inv_cdf(places.get(trial.number, 0.5)) for trial in best_first])


def _similarity(configs: list[Values], spans: Spans) -> np.ndarray:
    """A squared-exponential kernel between every two configurations. A missing number counts as mid-range."""
    distances = np.zeros((len(configs), len(configs)))
    for name, span in spans.items():
        if isinstance(span, CategoricalDistribution):
            codes: dict[Any, int] = {}
            column = np.array([codes.setdefault(config.get(name), len(codes)) for config in configs])
            apart = (column[:, None] != column).astype(float)
        else:
            column = np.array(
                [_to_unit(span, config[name]) if _allows(span, config.get(name)) else 0.5 for config in configs]
            )
            apart = (2 * (column[:, None] - column)) ** 2  # half of a range counts as one change of option
        distances += _IMPORTANCE.get(name, 1) * apart
    return np.exp(-2 * distances / sum(_IMPORTANCE.get(name, 1) for name in spans))


def _upper_bounds(similarity: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The Gaussian process's mean plus one deviation, for the configurations that follow those with `scores`."""
    known = len(scores)
    across = similarity[:known, known:]  # (trials, candidates)
    weights = np.linalg.solve(similarity[:known, :known] + _NOISE * np.eye(known), across)
    return scores @ weights + np.sqrt((1 - (weights * across).sum(axis=0)).clip(0))


def _allows(span: BaseDistribution, value: Any) -> bool:
    if isinstance(span, CategoricalDistribution):
        return value in span.choices
    assert isinstance(span, FloatDistribution | IntDistribution)
    return isinstance(value, int | float) and span.low <= value <= span.high


def _to_unit(span: BaseDistribution, value: float) -> float:
    """The value's place in the range, from 0 to 1."""
    assert isinstance(span, FloatDistribution | IntDistribution)
    scale: Callable[[float], float] = math.log if span.log else float
    return (scale(max(value, span.low)) - scale(span.low)) / (scale(span.high) - scale(span.low))


def _from_unit(span: BaseDistribution, place: float) -> float:
    assert isinstance(span, FloatDistribution | IntDistribution)
    return Range(span.low, span.high, span.log).at(float(place))
