"""How much each setting mattered, and what each of its values did to each task."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from search.trials.record import TrialRecord
from search.utils.formatting import shown_setting

_NOT_SETTINGS = ["seed", "warmup_steps", "device", "threads"]
_BINS, _MOST_VALUES = 3, 5


@dataclass(frozen=True)
class Effect:
    """How the trials' scores differ between the values of one setting."""

    setting: str
    importance: float
    """The share of the variance in the trials' ranks that its values explain, less what chance would."""
    rows: list[tuple[str, int, dict[str, float]]]
    """Each value or range, with its number of trials and their mean scores."""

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


def effects(scored: Sequence[TrialRecord], names: Sequence[str]) -> list[Effect]:
    """The effect of each setting that varied, the most important first. `names` are the scores to average."""
    scores = pd.DataFrame([record.best.scores for record in scored if record.best], columns=list(names))
    ranks, found = scores["mean"].rank(), []
    for setting, column in varied_settings(scored).items():
        groups = _groups(column.dropna())
        rows = [(_label(column[part.index]), len(part), part.mean().to_dict()) for _, part in scores.groupby(groups)]
        found.append(Effect(str(setting), _explained(ranks[groups.index], groups, ranks), rows))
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
    count, kinds, total = len(ranks), groups.nunique(), ((all_ranks - all_ranks.mean()) ** 2).sum()
    if count <= kinds or not total:
        return 0.0
    means = ranks.groupby(groups).transform("mean")
    between, within = ((means - ranks.mean()) ** 2).sum(), ((ranks - means) ** 2).sum()
    return max(0.0, float(between - (kinds - 1) * within / (count - kinds)) / total)
