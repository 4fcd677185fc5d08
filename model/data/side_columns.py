"""Reads the columns that say how a row is used: its sample weight and its time."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from model.data.labels import as_number, decimal_mark
from model.errors import InputError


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
    distinct = [cell for cell in dict.fromkeys(cells) if cell]
    numbers = np.array(list(map(as_number, distinct)))
    values = dict(zip(distinct, numbers if np.isfinite(numbers).all() else _dates(distinct, place), strict=True))
    return np.array([values.get(cell, math.nan) for cell in cells])


def _dates(cells: list[str], place: str) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(cells[0], dayfirst=dayfirst) for dayfirst in (False, True)]
    readings, odd = [], cells[0]
    for form in dict.fromkeys(["ISO8601", *filter(None, guesses)]):
        with suppress(ValueError):
            dates = pd.to_datetime(cells, format=form, utc=True, errors="coerce")
            if not dates.hasnans:
                readings.append(dates.as_unit("us").astype("int64").to_numpy(float))
            elif not pd.isna(dates[0]):
                odd = cells[int(dates.isna().argmax())]
        if readings and form == "ISO8601":
            break
    if not readings:
        raise InputError(f"{place}: {odd[:40]!r} is not a date like the others. Write dates as 2024-03-31.")
    if len({np.argsort(each, kind="stable").tobytes() for each in readings}) > 1:
        raise InputError(
            f"{place}: in dates such as {odd[:40]!r}, day or month may come first. Write them as 2024-03-31."
        )
    return readings[0]
