"""Reads the columns that say how a row is used: its sample weight and its time."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from model.data.label_marks import MARKS
from model.data.labels import as_number, decimal_mark
from model.errors import InputError

_DAYS = [sign.join([*order, year]) for sign in "/.-" for order in (("%m", "%d"), ("%d", "%m")) for year in ("%Y", "%y")]
_DAYS += [day.replace("%b", month) for day in ("%b %d, %Y", "%d %b %Y", "%d-%b-%y") for month in ("%b", "%B")]
_HOURS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_OTHER_FORMATS = [day + hour for day in _DAYS for hour in _HOURS]
_OTHER_FORMATS += ["%m.%Y", "%m/%Y"]
_OTHER_FORMATS += ["%a %b %d %H:%M:%S %z %Y", "%a, %d %b %Y %H:%M:%S %z"]  # as tweets and mail have them
_MONTH_AND_YEAR = re.compile(r"(0?[1-9]|1[0-2])\.(19|20)\d\d")
_ADVICE = "Write dates as 2024-03-31."


def as_weights(cells: Sequence[str], rows: np.ndarray, file: Path, decimal: str | None) -> np.ndarray:
    """Sample weights. An empty cell is 1. `rows` has each cell's row number, for an error."""
    mark = decimal or decimal_mark(set(cells))
    if mark is None:
        raise InputError(f'{file}: the sample weights may have decimals or thousands. Set `decimal` to "," or ".".')
    weights = np.array([as_number(cell, mark) if cell else 1.0 for cell in cells])
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise InputError(f"{file}, row {rows[bad[0]]}: the weight {cells[bad[0]][:40]!r} is not a number from 0 up.")
    return weights


def as_times(cells: Sequence[str], place: str) -> np.ndarray:
    """Numbers or dates, as numbers in the same order. An empty cell is NaN. `place` names the column in an error."""
    distinct = [cell for cell in dict.fromkeys(cells) if cell.lower() not in {"", "nat", *MARKS}]
    numbers = np.array(list(map(as_number, distinct)))
    are_numbers = np.isfinite(numbers).all() and not all(map(_MONTH_AND_YEAR.fullmatch, distinct))
    values = dict(zip(distinct, numbers if are_numbers or not distinct else _dates(distinct, place), strict=True))
    return np.array([values.get(cell, math.nan) for cell in cells])


def _dates(cells: list[str], place: str) -> np.ndarray:
    """Every cell is read by one format. Guessing cell by cell would mix days with months."""
    odd = cells[0]
    for forms in (["ISO8601"], _OTHER_FORMATS):
        readings = []
        for form in forms:
            if not pd.isna(pd.to_datetime(cells[0], format=form, utc=True, errors="coerce")):
                dates = pd.to_datetime(cells, format=form, utc=True, errors="coerce")
                odd = cells[int(dates.isna().argmax())]
                readings += [] if dates.hasnans else [dates.as_unit("us").astype("int64").to_numpy(float)]
        if len({np.argsort(each, kind="stable").tobytes() for each in readings}) > 1:
            raise InputError(f"{place}: in dates such as {odd[:40]!r}, day or month may come first. {_ADVICE}")
        if readings:
            return readings[0]
    raise InputError(f"{place}: {odd[:40]!r} is not a date in a known form, or not like the others. {_ADVICE}")
