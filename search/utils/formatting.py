"""Scores, settings, counts and durations as text."""

import math
import re
from collections.abc import Collection, Mapping

from model.errors import InputError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def shown_scores(scores: Mapping[str, float], untrained: Collection[str] = ()) -> dict[str, str]:
    """
    >>> shown_scores({"a": 0.5, "b": 0.25}, untrained={"b"})
    {'a': '0.5000', 'b': '0.2500 untrained'}
    """
    return {name: f"{score:.4f}{' untrained' * (name in untrained)}" for name, score in scores.items()}


def listed_scores(scores: Mapping[str, float], untrained: Collection[str] = ()) -> str:
    shown = shown_scores(scores, untrained)
    return ", ".join(f"{name} {score}" for name, score in shown.items() if name != "mean_rescaled")


def shown_setting(value: object) -> str:
    """
    >>> [shown_setting(value) for value in (0.012345, math.inf, True, 12000, "mean")]
    ['0.0123', 'no limit', 'true', '12000', 'mean']
    """
    if isinstance(value, float):
        return "no limit" if value == math.inf else f"{value:.3g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def counted(number: int, noun: str) -> str:
    """
    >>> counted(1, "trial"), counted(3, "CPU core")
    ('1 trial', '3 CPU cores')
    """
    return f"{number} {noun}{'s' * (number != 1)}"


def format_duration(seconds: float) -> str:
    """
    >>> [format_duration(seconds) for seconds in (42, 600, 9000, 300000)]
    ['42 s', '10 min', '2.5 h', '3.5 days']
    """
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 172_800 else f"{seconds / 86400:.1f} days"


def as_duration(seconds: float) -> str:
    """The text that `parse_duration` reads back, rounded up to a second.

    >>> as_duration(480), as_duration(90), as_duration(7200)
    ('8m', '90s', '2h')
    """
    whole = max(math.ceil(seconds), 1)
    return next(f"{whole // size}{unit}" for unit, size in reversed(_UNITS.items()) if whole % size == 0)


def parse_duration(text: str) -> float:
    """The number of seconds.

    >>> parse_duration("1h30m"), parse_duration("90s")
    (5400.0, 90.0)
    """
    part = r"(\d+(?:\.\d+)?)([smhd])"
    if not re.fullmatch(f"({part})+", text):
        raise InputError(f"{text!r} is not a duration such as 90s, 45m or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, text))
