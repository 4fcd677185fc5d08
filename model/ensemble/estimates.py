"""Bootstrap confidence intervals (Efron, 1979), and a score corrected for choosing the ensemble on the same rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from model.ensemble.candidates import TaskPredictions
from model.ensemble.choice import Fits, Members, Reruns, Rule, Trains, choose
from model.ensemble.resampling import Resamples, Scorer, bootstrap
from model.objectives.metrics import overall
from model.tasks.base import Task

RESAMPLES = 1000
REPEATED_CHOICES = 100
_MOST_COUNTS = 50_000_000  # a very large dev set gets fewer resamples, to bound memory
_Z_95 = 1.96
_SCORERS_HELD = 32
_SPREAD_ON_ALL_ROWS = (np.e - 1) ** -0.5
"""A score on the 1/e of the rows that a resample leaves out has e - 1 times the variance of one on all rows."""


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.4f} [{self.low:.3f}, {self.high:.3f}]"


Estimates = dict[str, Estimate]
"""An estimate for each task by name, and the overall one under `mean`."""
Progress = Callable[[str, int, int], None]
"""A callback that takes a description of the work, the number of parts done, and the total."""


def silent(work: str, done: int, total: int) -> None:
    """The default `Progress` callback, which shows nothing."""


def resample_count(rows: int) -> int:
    return max(min(RESAMPLES, _MOST_COUNTS // rows), REPEATED_CHOICES)


class Bootstrap:
    """Percentile bootstrap intervals. All ensembles are scored on the same resamples, so comparisons are paired.

    With `by_text`, a few-shot task resamples its texts and not its episodes, which all share one set of texts.
    """

    def __init__(self, by_task: Sequence[TaskPredictions], by_text: bool = False, progress: Progress = silent) -> None:
        self._progress = progress
        self._predictions = by_task
        random = np.random.default_rng(0)
        count = resample_count(sum(len(predictions.labels) for predictions in by_task))
        self._resamples = [
            Resamples(bootstrap(predictions.rows if by_text else predictions.units, count, random))
            for predictions in by_task
        ]

    def estimates(self, task_members: Mapping[str, Members], method: str = "mean") -> Estimates:
        """The ensemble's score and 95% interval, for each task and for `mean`."""
        scores = self._scores(task_members, method)
        lows, highs = _allowing_for_unseen(self._predictions, scores)
        return {name: _between(scores[name], lows[name], highs[name]) for name in scores}

    def gain(self, task_members: Mapping[str, Members], method: str, over: int) -> Estimate:
        """The ensemble's `mean` minus that of the single candidate `over`, with a paired interval."""
        alone = dict.fromkeys(task_members, (over,))
        return with_interval(self._scores(task_members, method)["mean"] - self._scores(alone, method)["mean"])

    def _scores(self, task_members: Mapping[str, Members], method: str) -> dict[str, np.ndarray]:
        """The score on all rows, followed by that on each resample."""
        scores: dict[str, np.ndarray] = {}
        for predictions, resamples in zip(self._predictions, self._resamples, strict=True):
            self._progress("Resampling for an interval, tasks", len(scores), len(self._predictions))
            members = task_members[predictions.task.name]
            scores[predictions.task.name] = np.append(
                predictions.score(members, method), predictions.resampled_scores(members, method, resamples)
            )
        return scores | {"mean": overall([predictions.task for predictions in self._predictions], scores)}


def corrected(
    by_task: Sequence[TaskPredictions],
    rule: Rule,
    kept: int,
    reruns: Reruns | None = None,
    trains: Trains | None = None,
    progress: Progress = silent,
    fits: Fits | None = None,
) -> Estimates:
    """Estimate the score on new data: choose members on each bootstrap sample, and score them on the rows left out.

    This is the bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis (2018). `by_task` must hold every
    trial: those that kept their weights were already chosen on these rows. Thresholds are tuned on each sample too.
    """
    tasks = [predictions.task for predictions in by_task]
    random = np.random.default_rng(1)
    splits = {}
    for predictions in by_task:
        drawn = bootstrap(predictions.rows, REPEATED_CHOICES, random)
        rest = Resamples((drawn == 0).astype(np.float32), tuning=drawn)
        splits[predictions.task.name] = predictions, Resamples(drawn, tuning=drawn), rest

    @lru_cache(_SCORERS_HELD)
    def scorer(task: str, members: Members) -> Scorer:
        return splits[task][0].scorer(members, rule.combination)

    @cache
    def scores(task: str, members: Members, left_out: bool, only: int | None) -> np.ndarray:
        predictions, drawn, rest = splits[task]
        resamples = rest if left_out else drawn
        if only is None:
            return predictions.resampled_scores(members, rule.combination, resamples)
        return scorer(task, members)(resamples.only(only))

    def score(task: str, members: Members, left_out: bool, repeat: int) -> float:
        progress("Correcting the score, repeats", repeat, REPEATED_CHOICES)
        if splits[task][0].scores_at_once or (len(members) == 1 and not left_out):  # every repeat ranks every candidate
            return scores(task, members, left_out, None)[repeat]
        return scores(task, members, left_out, repeat)[0]

    @cache
    def squared_errors(task: str, members: Members) -> np.ndarray:
        predictions, drawn, _ = splits[task]
        return drawn.counts @ predictions.squared_errors(members) / drawn.counts.sum(axis=1)

    def outcome(repeat: int) -> list[float]:
        def score_members(task: Task, members: Members) -> float:
            return score(task.name, members, False, repeat)

        def squared_error(task: Task, members: Members) -> float:
            return squared_errors(task.name, members)[repeat]

        count = len(by_task[0].outputs)
        task_members = choose(rule, tasks, count, kept, score_members, squared_error, reruns, trains, fits)
        return [score(name, task_members[name], True, repeat) for name in splits]

    # (repeats, tasks) -> (repeats,) for each task
    held_out = dict(zip(splits, np.array([outcome(repeat) for repeat in range(REPEATED_CHOICES)]).T, strict=True))
    lows, highs = _allowing_for_unseen(by_task, held_out, share_of_rows=1 / np.e)
    return {
        name: Estimate(_normal(values).value, _normal(lows[name]).low, _normal(highs[name]).high)
        for name, values in (held_out | {"mean": overall(tasks, held_out)}).items()
    }


def corrected_gains(by_task: Sequence[TaskPredictions], candidates: int) -> list[Estimate]:
    """What choosing the best of the first `candidates` outputs gains in mean score over each of the later ones.

    As in `corrected`, the choice is made on each bootstrap sample, and the gain is measured on the rows left out.
    """
    tasks = [predictions.task for predictions in by_task]
    random = np.random.default_rng(1)
    chosen_on = {}
    scored_on = {}
    for predictions in by_task:
        drawn = bootstrap(predictions.rows, REPEATED_CHOICES, random)
        name = predictions.task.name
        both = Resamples(np.concatenate([drawn, drawn == 0]).astype(np.float32), tuning=np.tile(drawn, (2, 1)))
        scores = [predictions.resampled_scores((index,), "mean", both) for index in range(len(predictions.outputs))]
        chosen_on[name], scored_on[name] = np.split(np.array(scores), 2, axis=1)  # each (outputs, repeats)
    best = np.nan_to_num(np.array(overall(tasks, chosen_on))[:candidates], nan=-np.inf).argmax(axis=0)
    held_out = np.array(overall(tasks, scored_on))
    gains = (held_out[best, np.arange(len(best))] - reference for reference in held_out[candidates:])
    return [_normal(gain, _SPREAD_ON_ALL_ROWS) for gain in gains]


def with_interval(scores: np.ndarray) -> Estimate:
    """The first score, which is that on all rows, with the 2.5th and 97.5th percentiles as its interval."""
    return _between(scores, scores, scores)


def score_with_interval(task: Task, labels: np.ndarray, scores: np.ndarray) -> Estimate:
    """As `with_interval`, for one model's own score on rows with these labels. It allows for unseen answers."""
    return _between(scores, *_with_unseen_answer(scores, _answers(task, labels), np.random.default_rng(2)))


def _between(scores: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> Estimate:
    low, high = np.percentile(_defined(lows), 2.5), np.percentile(_defined(highs), 97.5)
    return Estimate(float(scores[0]), float(low), float(high))


def _allowing_for_unseen(
    by_task: Sequence[TaskPredictions], scores: Mapping[str, np.ndarray], share_of_rows: float = 1.0
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """`_with_unseen_answer` for each task and for `mean`, given scores that are each on this share of the rows."""
    tasks = [predictions.task for predictions in by_task]
    random = np.random.default_rng(2)
    lows, highs = {}, {}
    for task, predictions in zip(tasks, by_task, strict=True):
        answers = share_of_rows * _answers(task, predictions.labels)
        lows[task.name], highs[task.name] = _with_unseen_answer(scores[task.name], answers, random)
    return lows | {"mean": overall(tasks, lows)}, highs | {"mean": overall(tasks, highs)}


def _with_unseen_answer(
    scores: np.ndarray, answers: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Resampled scores with one more answer that is wrong, and with one more that is right.

    Resampling can't draw a mistake that the rows lack, so a perfect score would seem certain. The added answer has
    the weight that a Bayesian bootstrap gives it, which at 0 and 1 makes an accuracy's interval Clopper and Pearson's.
    """
    if not answers:
        return scores, scores
    weights = random.beta(1, answers, len(scores))
    return scores - weights * scores.clip(0), scores + weights * (1 - scores)


def _answers(task: Task, labels: np.ndarray) -> float:
    """How many answers a score rests on. It is 0 for a regression or a user's metric, which count no answers."""
    name = task.metric_name
    if name == "accuracy":
        return len(labels)
    if name == "f1":
        return int((labels == 1).sum())
    if name not in ("micro_f1", "entity_f1", "macro_f1", "matthews", "auroc"):
        return 0
    tallies = task.tallies(labels, labels)
    by_class = np.unique(labels, return_counts=True)[1] if tallies is None else tallies[2].sum(axis=0)
    by_class = by_class[by_class > 0]
    if name in ("micro_f1", "entity_f1") or not len(by_class):
        return int(by_class.sum())
    return float(len(by_class) ** 2 / (1 / by_class).sum())  # classes count alike, so the rare ones set the noise


def _normal(scores: np.ndarray, scale: float = 1.0) -> Estimate:
    """The mean with a normal-approximation interval, since a hundred values are too few for percentiles.

    The interval is clipped to the values' range, which keeps it within the metric's bounds.
    """
    values = _defined(scores)
    middle = values.mean()
    reach = _Z_95 * scale * values.std()
    low, high = np.clip([middle - reach, middle + reach], values.min(), values.max())
    return Estimate(float(middle), float(low), float(high))


def _defined(scores: np.ndarray) -> np.ndarray:
    """The finite scores, if there are any. A small resample may have only one label, and so no correlation."""
    finite = scores[np.isfinite(scores)]
    return finite if len(finite) else scores
