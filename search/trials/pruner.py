"""Stops weak trials early, with one of Optuna's pruners."""

import math
from collections.abc import Iterable

import optuna
from optuna.pruners import BasePruner

from search.trials.algorithms import FEWEST_RIVALS, explaining_failure
from search.trials.objectives import Objectives
from search.trials.record import TrialRecord


class Pruner:
    """Asks `pruner` about each evaluation, on a study of its own in memory, which is rebuilt from `earlier` records.

    The pruner's steps are percentages of each trial's own length, so trials of different lengths can be compared. Its
    values are each trial's best score so far, since the best checkpoint is the one that counts.
    """

    def __init__(self, pruner: BasePruner, objectives: Objectives, earlier: Iterable[TrialRecord] = ()) -> None:
        self._objectives = objectives
        # Hyperband assigns brackets by the study's name.
        self._study = optuna.create_study(
            study_name="search", direction="maximize", sampler=optuna.samplers.RandomSampler(), pruner=pruner
        )
        self._trials: list[optuna.Trial] = []
        self._verdicts: dict[int, dict[int, bool]] = {}
        """By trial number, whether it was weak at each percentage that it has reached."""
        for record in earlier:
            for count in range(1, len(record.history) + 1):
                self.is_weak(record.changed(history=record.history[:count]))
            if record.is_over:
                self.tell(record)

    def is_weak(self, record: TrialRecord) -> bool:
        """Whether the trial should stop at its latest evaluation. Asking again gives the same answer."""
        if record.finalist_of is not None:
            return False
        percent = _percent_done(record)
        verdicts = self._verdicts.setdefault(record.number, {})
        trial = self._trial(record.number)
        if percent not in verdicts:
            rivals = sum(max(reached, default=-1) >= percent for reached in self._verdicts.values())
            trial.report(self._best_so_far(record), percent)
            with explaining_failure(self._study.pruner, "search.pruner"):
                verdicts[percent] = bool(trial.should_prune()) and rivals >= FEWEST_RIVALS and percent < 100
        return verdicts[percent]

    def tell(self, record: TrialRecord) -> None:
        """Note that the trial has ended. Some pruners compare only with finished trials."""
        if record.status == "finished" and record.finalist_of is None:
            self.is_weak(record)
            self._study.tell(self._trial(record.number), self._best_so_far(record), skip_if_finished=True)

    def _trial(self, number: int) -> optuna.Trial:
        while len(self._trials) <= number:
            self._trials.append(self._study.ask())
        return self._trials[number]

    def _best_so_far(self, record: TrialRecord) -> float:
        points = record.history[-1:] if record.runs > 1 else record.history  # each covers all the folds so far
        scores = [curve_value(self._objectives, point.rung_scores) for point in points]
        return max(filter(math.isfinite, scores), default=math.nan)


def curve_value(objectives: Objectives, scores: dict[str, float]) -> float:
    """The one number that Optuna follows while a trial trains: its sole objective, or else the mean score."""
    return objectives.of_scores(objectives.names[0] if len(objectives.names) == 1 else "score", scores)


def _percent_done(record: TrialRecord) -> int:
    """It is rounded to whole evaluations, so that trials of any length report at the same percentages."""
    if record.runs > 1:
        return min(round(100 * len(record.history) / record.runs), 100)
    evaluations = record.config["evaluations"]
    done = max(round(evaluations * record.history[-1].step / record.steps), 1)
    return min(round(100 * done / evaluations), 100)
