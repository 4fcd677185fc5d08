"""How much each setting mattered, and what each of its values did to each task."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from scipy.stats import kruskal

from search.trials.record import Point, TrialRecord
from search.utils.formatting import shown_setting

_NOT_SETTINGS = ["seed", "warmup_steps", "device", "training_path", "threads", "gpus"]
_BINS = 3
_MOST_VALUES = 5
_LIKE_LENGTH = 0.8
_CHANCE = 0.05


@dataclass(frozen=True)
class Effect:
    """How the trials' scores differ between the values of one setting."""

    setting: str
    importance: float
    """The share of the variance in the trials' ranks that its values explain, less what chance would."""
    rows: list[tuple[str, int, dict[str, float]]]
    """Each value or range, with its number of trials and their mean scores."""
    is_clear: bool
    """Whether the values differ by more than chance."""

    @property
    def best_value(self) -> str:
        """The value or range whose trials have the highest mean score."""
        return max(self.rows, key=lambda row: row[2]["mean"])[0]


def varied_settings(records: Sequence[TrialRecord]) -> pd.DataFrame:
    """A row per trial, and a column per setting that differs between trials. It is NaN where one did not apply."""
    values = pd.DataFrame([record.settings for record in records], dtype=object)
    derived = ["steps"] if "epochs" in values else []
    values = values.drop(columns=_NOT_SETTINGS + derived, errors="ignore")
    return values.loc[:, values.nunique() > 1]


@dataclass(frozen=True)
class Comparison:
    """Trials that trained equally far, with their scores at that point."""

    trials: list[TrialRecord]
    scores: list[dict[str, float]]
    share: float
    """The share of their steps at which they are compared."""


def at_equal_length(scored: Sequence[TrialRecord]) -> Comparison:
    """Compare trials where the first of them was stopped, since a longer run would score higher whatever its settings.

    Left out are those still under way, those that an error ended, and those that the time limit cut far shorter than
    the others.
    """

    def length(record: TrialRecord) -> float:
        return record.steps / record.runs / record.values["steps"] if record.values.get("steps") else 1

    ended = [record for record in scored if record.is_over and not record.error] or list(scored)
    alike = [record for record in ended if length(record) >= _LIKE_LENGTH * max(map(length, ended))]
    share = min((record.step / record.steps for record in alike if record.status == "stopped early"), default=1)

    def best_by_then(record: TrialRecord) -> Point | None:
        reached = [point for point in record.history if point.step <= share * record.steps + 1]
        sound = [point for point in reached if not point.failure_reason]
        return max(sound, key=lambda point: point.rung_scores["mean"], default=None)

    trials = []
    scores = []
    for record in alike:
        if point := record.best if share == 1 else best_by_then(record):
            trials.append(record)
            scores.append(point.scores if share == 1 else point.rung_scores)
    return Comparison(trials, scores, share)


def effects(compared: Comparison, names: Sequence[str]) -> list[Effect]:
    """The effect of each setting that varied, the most important first. `names` are the scores to average."""
    scores = pd.DataFrame(compared.scores, columns=list(dict.fromkeys([*names, "mean"])))
    ranks = scores["mean"].rank()
    settings = varied_settings(compared.trials)
    found = []
    for setting, column in settings.items():
        groups = _groups(column.dropna())
        parts = [part for _, part in scores.groupby(groups)]
        rows = [(_label(column[part.index]), len(part), part.mean().to_dict()) for part in parts]
        # A Kruskal-Wallis test, made stricter for each setting that had its chance to pass.
        differs = ranks[groups.index].nunique() > 1
        is_clear = differs and kruskal(*(part["mean"] for part in parts)).pvalue < _CHANCE / len(settings.columns)
        found.append(Effect(str(setting), _explained(ranks[groups.index], groups, ranks), rows, bool(is_clear)))
    return sorted(found, key=lambda effect: -effect.importance)


def _groups(values: pd.Series) -> pd.Series:
    """Each trial's group number: one group per value, or three bins for a number with many different values."""
    ranks = values.rank(method="dense")
    is_range = values.nunique() > _MOST_VALUES and not isinstance(values.iloc[0], str)
    return (ranks - 1) * _BINS // ranks.max() if is_range else ranks


def _label(values: pd.Series) -> str:
    """A group's one value, or its range as "low to high"."""
    return " to ".join(dict.fromkeys(map(shown_setting, (values.min(), values.max()))))


def _explained(ranks: pd.Series, groups: pd.Series, all_ranks: pd.Series) -> float:
    """The share of the variance in `all_ranks` that lies between `groups`, less what chance would put there.

    This is epsilon squared (Kelley, 1935) on ranks, with a floor of 0. `ranks` has only the trials that the setting
    applied to.
    """
    count = len(ranks)
    kinds = groups.nunique()
    total = ((all_ranks - all_ranks.mean()) ** 2).sum()
    if count <= kinds or not total:
        return 0.0
    means = ranks.groupby(groups).transform("mean")
    between = ((means - ranks.mean()) ** 2).sum()
    within = ((ranks - means) ** 2).sum()
    return max(0.0, float(between - (kinds - 1) * within / (count - kinds)) / total)
