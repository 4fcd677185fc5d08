"""The report's charts. Each is returned as an SVG data URI for an `<img>`, so a user's text can't act as markup."""

import base64
import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import combinations
from typing import Any, NamedTuple, cast

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from model.objectives.metrics import normalised_score
from model.objectives.schedules import lr_factor
from model.tasks.base import Task
from search.results.mistakes import Analysis
from search.results.report.effects import Effect
from search.space.objectives import COSTS, SCORE
from search.trials.record import Trained, TrialRecord
from search.utils.formatting import overall_score

_BLUE = "#2563a8"
_ORANGE = "#d9730d"
_GREY = "#9aa3ad"
_MOST_PANELS = 12
_MOST_POINTS = 3000
_LONGEST_NAME = 24
_NAME_ROOM = 0.06  # of a chart's width and height
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


class Chart(NamedTuple):
    title: str
    uri: str


@contextmanager
def styled() -> Iterator[None]:
    """Apply the report's Matplotlib style. Draw the charts inside this."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # the browser has the fonts
        yield


def progress(records: Sequence[TrialRecord], tasks: Sequence[Task]) -> Chart:
    """Every evaluation's dev score and the best so far, against summed worker time, which leaves out pauses."""
    key, metric = overall_score(tasks)
    events = []
    for record in records:
        steps = np.diff([0, *(point.step for point in record.history)])
        for point, taken in zip(record.history, steps, strict=True):
            score = mean = math.nan
            if record.best and not point.failure_reason:
                score = point.scores[key]
                mean = math.nan if point.is_sampled else point.scores["mean"]  # a score on a sample sets no record
            events.append(
                (point.time, record.seconds * taken / max(record.step, point.step), score, mean, record.number)
            )
    _, seconds, scores, means, numbers = np.array(sorted(events)).T
    minutes = seconds.cumsum() / 60
    best_so_far = np.fmax.accumulate(np.nan_to_num(means, nan=-np.inf))
    is_record = means > np.append(-np.inf, best_so_far[:-1])
    axes = _axes()
    axes.plot(minutes, scores, ".", color=_GREY, label="an evaluation", rasterized=len(scores) > _MOST_POINTS)
    best = [*minutes[is_record], minutes[-1]], [*scores[is_record], scores[is_record][-1]]
    axes.step(*best, where="post", color=_BLUE, label="best so far, by trial")
    axes.set(xlabel="minutes on workers, summed", ylabel=f"dev {metric}", xlim=(0, None))
    axes.legend()
    latest = {int(numbers[index]): (minutes[index], scores[index]) for index in np.flatnonzero(is_record)}
    _name_points(axes, dict(reversed(latest.items())))
    return _chart(axes, "The best score against time")


def importance(effects: Sequence[Effect]) -> Chart:
    """A bar for the importance of each of the first `effects`. Those within chance are grey."""
    axes = _axes()
    top = effects[:_MOST_PANELS][::-1]
    colours = [_BLUE if effect.is_clear else _GREY for effect in top]
    axes.barh(range(len(top)), [100 * effect.importance for effect in top], color=colours)
    axes.set_yticks(range(len(top)), [_shortened(effect.setting) for effect in top])
    axes.set(xlabel="% of variance explained", xlim=(0, None))
    return _chart(axes, "Each setting's importance. Grey is within chance")


def score_against_speed(records: Sequence[Trained], tasks: Sequence[Task]) -> Chart | None:
    """Each trial's dev score against its time for one row. `records` must be best first."""
    if not (timed := [record for record in records if record.cost]):
        return None
    axes = _axes()
    key, metric = overall_score(tasks)
    x, y = np.array([(record.cost["latency_ms"], record.scores[key]) for record in timed]).T
    _draw_front(axes, timed, x, y, _pareto_front(-x, np.array([record.objective for record in timed])))
    axes.set(xlabel="milliseconds for one row", ylabel=f"dev {metric}", xlim=(0, 1.15 * x.max()))
    return _chart(axes, "Score against speed. Blue trials are unbeaten on both")


def fronts(
    trials: Sequence[TrialRecord],
    front: Sequence[TrialRecord],
    objectives: Sequence[str],
    tasks: Sequence[Task],
    serve_on: str,
) -> Iterator[Chart]:
    """For each pair of objectives, the `trials` with their Pareto `front` marked."""
    key, metric = overall_score(tasks)
    keys = {task.name: task.name for task in tasks} | {SCORE: key} | COSTS
    labels = {task.name: _score_name(task) for task in tasks}
    labels |= {SCORE: f"dev {metric}", "latency": f"milliseconds for one row on {serve_on}", "size": "megabytes"}
    facts = [record.scores | record.cost for record in trials]
    unbeaten = np.array([trials.index(record) for record in front])
    costs_last = sorted(objectives, key=lambda name: name in COSTS)
    for up, across in list(combinations(costs_last, 2))[:_MOST_PANELS]:
        axes = _axes()
        x, y = np.array([(own[keys[across]], own[keys[up]]) for own in facts]).T
        # With more objectives the front is a surface, and a line through it would zigzag.
        _draw_front(axes, trials, x, y, unbeaten[np.argsort(x[unbeaten])], is_joined=len(objectives) == 2)
        axes.set(xlabel=labels[across], ylabel=labels[up])
        yield _chart(axes, f"Trials by {up} and {across}. The front is blue")


def trade_offs(scored: Sequence[TrialRecord], tasks: Sequence[Task]) -> Iterator[Chart]:
    """For each pair of tasks, the trials' scores and their Pareto front. `scored` must be best first."""
    for first, second in list(combinations(tasks, 2))[:_MOST_PANELS]:
        axes = _axes()
        x, y = np.array([(record.scores[first.name], record.scores[second.name]) for record in scored]).T
        _draw_front(axes, scored, x, y, _pareto_front(normalised_score(first, x), normalised_score(second, y)))
        axes.set(xlabel=_score_name(first), ylabel=_score_name(second))
        yield _chart(axes, f"{second.name} against {first.name}. Blue trials are unbeaten on both")


def learning_curves(best: Sequence[TrialRecord], tasks: Sequence[Task]) -> Iterator[Chart]:
    """Each task's dev score by step for the `best` trials. The first is highlighted, with its training score."""
    for task in tasks[:_MOST_PANELS]:
        axes = _axes()
        curves = [[(point.step, point.scores[task.name]) for point in record.history] for record in best]
        for curve in curves[1:]:
            axes.plot(*zip(*curve, strict=True), ".-", color=_GREY, linewidth=0.8)
        steps, dev = zip(*curves[0], strict=True)
        train = [point.train_scores.get(task.name, math.nan) for point in best[0].history]
        axes.plot(steps, dev, "o-", color=_BLUE, markersize=4, label="dev")
        axes.plot(steps, train, "o--", color=_ORANGE, markersize=4, label="train")
        axes.fill_between(steps, dev, train, color=_ORANGE, alpha=0.1, linewidth=0)
        axes.set(xlabel="step", ylabel=_score_name(task))
        axes.legend()
        _name_points(axes, {record.key: curve[-1] for record, curve in zip(best, curves, strict=True)})
        yield _chart(axes, f"The score on {task.name} by step")


def learning_rates(best: Sequence[TrialRecord]) -> Chart:
    """The learning rate by step for the `best` trials, with the first highlighted."""
    axes = _axes()
    peaks = {}
    for record in best:
        config = record.config
        steps = np.linspace(0, record.step - 1, 300).astype(int)
        rates = [config["lr"] * lr_factor(config["scheduler"], step, record.steps, config["warmup"]) for step in steps]
        if record is best[0]:
            axes.plot(steps, rates, color=_BLUE, zorder=3)
        else:
            axes.plot(steps, rates, color=_GREY)
        peaks[record.key] = steps[np.argmax(rates)], max(rates)
    axes.set(xlabel="step", ylabel="learning rate", ylim=(0, None))
    _name_points(axes, peaks)
    return _chart(axes, "The learning rate by step")


def predicted_against_true(analysis: Analysis) -> list[Chart]:
    """For a regression task, a histogram of the labels and a scatter plot of predictions against them."""
    balance = _axes()
    axes = _axes()
    balance.hist(analysis.labels, bins=20, color=_GREY)
    balance.set(xlabel="label", ylabel="dev rows")
    stride = math.ceil(len(analysis.labels) / _MOST_POINTS)
    axes.plot(analysis.labels[::stride], analysis.predicted[::stride], ".", color=_BLUE, alpha=0.3, markersize=4)
    ends = analysis.labels.min(), analysis.labels.max()
    axes.plot(ends, ends, color=_ORANGE, linewidth=1)
    axes.set(xlabel="label", ylabel="predicted")
    return [_chart(balance, "The labels' balance"), _chart(axes, "Predicted against true values")]


def _pareto_front(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The points on the Pareto front of two scores for which higher is better, in order along it."""
    order = np.lexsort((-second, -first))
    return order[second[order] >= np.maximum.accumulate(second[order])]


def _draw_front(
    axes: Axes, records: Sequence[Trained], x: np.ndarray, y: np.ndarray, unbeaten: np.ndarray, is_joined: bool = True
) -> None:
    axes.plot(x, y, ".", color=_GREY)
    axes.plot(x[unbeaten], y[unbeaten], "o-" if is_joined else "o", color=_BLUE, markersize=4)
    axes.locator_params(nbins=5)
    _name_points(axes, {records[index].key: (x[index], y[index]) for index in (0, *unbeaten, *range(len(records)))})


def _name_points(axes: Axes, points: Mapping[Any, tuple[float, float]]) -> None:
    """Write each point's name beside it, in order, unless it would run into one that is there."""
    taken: list[np.ndarray] = []
    axes.margins(0.08)
    axes.autoscale_view()
    for name, point in points.items():
        place = axes.transLimits.transform(point)
        if np.isfinite(place).all() and not any((abs(place - other) < _NAME_ROOM).all() for other in taken):
            axes.annotate(str(name), point, xytext=(3, 3), textcoords="offset points", fontsize=8)
            taken.append(place)


def _score_name(task: Task) -> str:
    return f"{_shortened(task.name)} {task.metric_name}"


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"


def _axes() -> Axes:
    """A chart as wide as a phone's screen. A wider page puts several side by side."""
    return Figure((3.5, 2.8), layout="constrained").add_subplot()


def _chart(axes: Axes, title: str) -> Chart:
    image = io.BytesIO()
    cast(Figure, axes.figure).savefig(image, format="svg", metadata={"Date": None}, transparent=True)
    return Chart(title, f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}")
