"""Scores, settings, sizes and durations as text."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from model.errors import InputError

if TYPE_CHECKING:
    from model.training.trainer import Evaluation

MOST_OUTPUT = 200_000
"""The characters of a trial's output that are kept."""
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SIZES = {1e9: "GB", 1e6: "MB", 1e3: "kB"}


class Scored(Protocol):
    """What these functions need of a task."""

    @property
    def name(self) -> str: ...
    @property
    def metric_name(self) -> str: ...


def shown_scores(scores: Mapping[str, float], untrained: Collection[str] = ()) -> dict[str, str]:
    """
    >>> shown_scores({"a": 0.5, "b": 0.25}, untrained={"b"})
    {'a': '0.5000', 'b': '0.2500 untrained'}
    """
    return {name: f"{score:.4f} untrained" if name in untrained else f"{score:.4f}" for name, score in scores.items()}


def score_headers(tasks: Sequence[Scored], separator: str = " ") -> dict[str, str]:
    """The scores to show, by their key, with headers that name the metric. One task needs no mean."""
    if len(tasks) == 1:
        return {tasks[0].name: tasks[0].metric_name}
    return {task.name: f"{task.name}{separator}{task.metric_name}" for task in tasks} | {"mean": "mean"}


def overall_score(tasks: Sequence[Scored]) -> tuple[str, str]:
    """The key of the score that sums a model up, and what to call it."""
    return ("mean", "mean score") if len(tasks) > 1 else (tasks[0].name, tasks[0].metric_name)


def listed_scores(tasks: Sequence[Scored], scores: Mapping[str, float], untrained: Collection[str] = ()) -> str:
    """Scores on one line. Several tasks go by their names alone, to keep it short."""
    shown = shown_scores(scores, untrained)
    headers = score_headers(tasks)
    return ", ".join(f"{key if len(tasks) > 1 else headers[key]} {shown[key]}" for key in headers if key in shown)


def describe_evaluation(tasks: Sequence[Scored], evaluation: "Evaluation", steps: int) -> str:
    """A line of a trial's output."""
    dev = evaluation.dev
    sampled = " (on a sample of dev)" if dev.sampled else ""
    losses = ", ".join(f"{task} {loss:.4g}" for task, loss in evaluation.losses.items())
    line = f"step {evaluation.step}/{steps}: {listed_scores(tasks, dev.scores)}{sampled}; training loss: {losses}"
    return f"{line}; {dev.failure_reason}" if dev.failure_reason else line


def clipped(text: str, most: int = MOST_OUTPUT) -> str:
    """A text over `most` characters loses its middle, and is then short enough to grow for a while.

    >>> clipped("0123456789", 8).splitlines()
    ['01', '[...]', '6789']
    """
    return f"{text[: most // 4]}\n[...]\n{text[-most // 2 :]}" if len(text) > most else text


def shortened(text: str, most: int) -> str:
    """
    >>> shortened("a long text", 6), shortened("short", 6)
    ('a long…', 'short')
    """
    return f"{text[:most]}…" if len(text) > most else text


def format_size(size: float) -> str:
    """
    >>> [format_size(size) for size in (900, 2.5e6, 91e6, 1.25e9)]
    ['1 kB', '2.5 MB', '91 MB', '1.2 GB']
    """
    count, unit = next((size / unit, name) for unit, name in _SIZES.items() if size >= unit or name == "kB")
    return f"{count:.1f} {unit}" if count < 10 and unit != "kB" else f"{count:,.0f} {unit}"


def shown_setting(value: object) -> str:
    """
    >>> [shown_setting(value) for value in (0.012345, math.inf, True, 12000, "mean")]
    ['0.0123', 'no limit', 'true', '12000', 'mean']
    """
    if isinstance(value, float):
        return "no limit" if value == math.inf else f"{value:.3g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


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
