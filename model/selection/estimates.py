"""Bootstrap intervals, and a score that is corrected for having been chosen on the same rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from model.data.tasks import Task
from model.metrics import overall
from model.selection.choice import Reruns, Rule, Team, Trains, choose
from model.selection.pool import Pool
from model.selection.resampling import Resamples, Scorer, bootstrap

RESAMPLES, REPEATED_CHOICES = 1000, 100
_MOST_COUNTS = 50_000_000  # a very large dev set gets fewer resamples, to bound memory
_Z_95 = 1.96
_SCORERS_HELD = 32


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.4f} [{self.low:.3f}, {self.high:.3f}]"


Estimates = dict[str, Estimate]
"""Each task's by name, and `mean`."""
Progress = Callable[[str, int, int], None]
"""Is told what the work is, how many of its parts are done, and how many there are."""


def silent(work: str, done: int, total: int) -> None:
    """Shows no progress."""


class Bootstrap:
    """Every team is scored on the same resamples, so that two can be compared in pairs.

    With `by_text`, a few-shot task resamples its texts and not its episodes, which all share one set of texts.
    """

    def __init__(self, pools: Sequence[Pool], by_text: bool = False, progress: Progress = silent) -> None:
        self._progress = progress
        self._pools, random = pools, np.random.default_rng(0)
        count = max(min(RESAMPLES, _MOST_COUNTS // sum(len(pool.labels) for pool in pools)), REPEATED_CHOICES)
        self._resamples = [Resamples(bootstrap(pool.rows if by_text else pool.units, count, random)) for pool in pools]

    def estimates(self, teams: Mapping[str, Team], method: str = "mean") -> Estimates:
        return {name: _percentile(scores) for name, scores in self._scores(teams, method).items()}

    def gain(self, teams: Mapping[str, Team], method: str, over: int) -> Estimate:
        """How far the teams' `mean` is above that of one candidate."""
        return _percentile(
            self._scores(teams, method)["mean"] - self._scores(dict.fromkeys(teams, (over,)), method)["mean"]
        )

    def _scores(self, teams: Mapping[str, Team], method: str) -> dict[str, np.ndarray]:
        """The score on all rows, followed by that on each resample."""
        scores: dict[str, np.ndarray] = {}
        for pool, resamples in zip(self._pools, self._resamples, strict=True):
            self._progress("Resampling for an interval, tasks", len(scores), len(self._pools))
            team = teams[pool.task.name]
            scores[pool.task.name] = np.append(pool.score(team, method), pool.resampled_scores(team, method, resamples))
        return scores | {"mean": overall([pool.task for pool in self._pools], scores)}


def corrected(
    pools: Sequence[Pool],
    rule: Rule,
    kept: int,
    reruns: Reruns | None = None,
    trains: Trains | None = None,
    progress: Progress = silent,
) -> Estimates:
    """Repeats the whole choice on a bootstrap sample of the rows, and scores it on the rows that were left out.

    This is the bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis (2018). The pools must hold every
    trial: those that kept their weights were already chosen on these rows.
    """
    tasks, random = [pool.task for pool in pools], np.random.default_rng(1)
    splits = {}
    for pool in pools:
        drawn = bootstrap(pool.rows, REPEATED_CHOICES, random)
        splits[pool.task.name] = pool, Resamples(drawn), Resamples((drawn == 0).astype(np.float32))

    @lru_cache(_SCORERS_HELD)
    def scorer(task: str, team: Team) -> Scorer:
        return splits[task][0].scorer(team, rule.combination)

    @cache
    def scores(task: str, team: Team, left_out: bool, only: int | None) -> np.ndarray:
        pool, drawn, rest = splits[task]
        resamples = rest if left_out else drawn
        if only is None:
            return pool.resampled_scores(team, rule.combination, resamples)
        return scorer(task, team)(Resamples(resamples.counts[only : only + 1]))

    def score(task: str, team: Team, left_out: bool, repeat: int) -> float:
        progress("Correcting the score, repeats", repeat, REPEATED_CHOICES)
        if splits[task][0].scores_at_once or (len(team) == 1 and not left_out):  # every repeat ranks every candidate
            return scores(task, team, left_out, None)[repeat]
        return scores(task, team, left_out, repeat)[0]

    def outcome(repeat: int) -> list[float]:
        def judge(task: Task, team: Team) -> float:
            return score(task.name, team, False, repeat)

        teams = choose(rule, tasks, len(pools[0].outputs), kept, judge, reruns, trains)
        return [score(name, teams[name], True, repeat) for name in splits]

    held_out = dict(zip(splits, np.array([outcome(repeat) for repeat in range(REPEATED_CHOICES)]).T, strict=True))
    return {name: _normal(values) for name, values in (held_out | {"mean": overall(tasks, held_out)}).items()}


def _percentile(scores: np.ndarray) -> Estimate:
    low, high = np.percentile(_defined(scores), [2.5, 97.5])
    return Estimate(float(scores[0]), float(low), float(high))


def _normal(scores: np.ndarray) -> Estimate:
    """A hundred values are too few to read the tails from. Their range keeps the ends within the metric's."""
    values = _defined(scores)
    middle, reach = values.mean(), _Z_95 * values.std()
    return Estimate(float(middle), *map(float, np.clip([middle - reach, middle + reach], values.min(), values.max())))


def _defined(scores: np.ndarray) -> np.ndarray:
    """A resample of very few rows may have one label only, and so no correlation."""
    finite = scores[np.isfinite(scores)]
    return finite if len(finite) else scores
