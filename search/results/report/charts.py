"""The report's charts. Each is returned as an SVG data URI for an `<img>`, so a user's text can't act as markup."""

import base64
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from model.objectives.metrics import merit
from model.objectives.schedules import lr_factor
from model.tasks import Task
from search.results.report.effects import Effect
from search.results.report.mistakes import Analysis
from search.trials.record import TrialRecord

_BLUE, _ORANGE, _GREY = "#2563a8", "#d9730d", "#9aa3ad"
_MOST_PANELS, _MOST_POINTS = 12, 3000
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def styled() -> Iterator[None]:
    """Apply the report's Matplotlib style. Draw the charts inside this."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # the browser has the fonts
        yield


def progress(records: Sequence[TrialRecord]) -> str:
    """Every evaluation's mean dev score and the best so far, against summed worker time, which leaves out pauses."""
    events = []
    for record in records:
        steps = np.diff([0, *(point.step for point in record.history)])
        for point, taken in zip(record.history, steps, strict=True):
            score = math.nan if point.defect or not record.best else point.scores["mean"]
            events.append((point.time, record.seconds * taken / max(record.step, point.step), score))
    _, seconds, scores = np.array(sorted(events)).T
    figure, [axes] = _panels(1, width=5.2)
    minutes = seconds.cumsum() / 60
    axes.plot(minutes, scores, ".", color=_GREY, label="an evaluation", rasterized=len(scores) > _MOST_POINTS)
    axes.step(minutes, np.fmax.accumulate(scores), where="post", color=_BLUE, label="best so far")
    axes.set(xlabel="minutes on workers, summed", ylabel="dev mean", xlim=(0, None))
    axes.legend()
    return _as_data_uri(figure)


def importance(effects: Sequence[Effect]) -> str:
    """A bar for the importance of each of the first `effects`."""
    figure, [axes] = _panels(1, width=5.2)
    top = effects[:_MOST_PANELS][::-1]
    axes.barh([effect.setting for effect in top], [100 * effect.importance for effect in top], color=_BLUE)
    axes.set(xlabel="% of the variance in rank explained", xlim=(0, None))
    return _as_data_uri(figure)


def trade_offs(scored: Sequence[TrialRecord], tasks: Sequence[Task]) -> str:
    """For each pair of tasks, the trials' scores and their Pareto front. `scored` must be best first."""
    pairs = list(combinations(tasks, 2))[:_MOST_PANELS]
    figure, panels = _panels(len(pairs))
    for axes, pair in zip(panels, pairs, strict=True):
        x, y = (np.array([record.best.scores[task.name] for record in scored if record.best]) for task in pair)
        a, b = merit(pair[0], x), merit(pair[1], y)
        order = np.lexsort((-b, -a))
        unbeaten = order[b[order] >= np.maximum.accumulate(b[order])]
        axes.plot(x, y, ".", color=_GREY)
        axes.plot(x[unbeaten], y[unbeaten], "o-", color=_BLUE, markersize=4, label="unbeaten on both")
        axes.plot(x[0], y[0], "*", color=_ORANGE, markersize=11, label="best mean")
        axes.set(xlabel=pair[0].name, ylabel=pair[1].name)
        axes.locator_params(nbins=5)
    figure.legend(handles=panels[0].get_legend_handles_labels()[0], loc="outside upper left", ncols=2)
    return _as_data_uri(figure)


def learning_curves(best: Sequence[TrialRecord], tasks: Sequence[Task]) -> str:
    """Each task's dev score by step for the `best` trials. The first is highlighted, with its training score."""
    figure, panels = _panels(len(tasks[:_MOST_PANELS]))
    for axes, task in zip(panels, tasks, strict=False):
        curves = [[(point.step, point.scores[task.name]) for point in record.history] for record in best]
        for curve in curves[1:]:
            axes.plot(*zip(*curve, strict=True), ".-", color=_GREY, linewidth=0.8)
        steps, dev = zip(*curves[0], strict=True)
        train = [point.train_scores.get(task.name, math.nan) for point in best[0].history]
        axes.plot(steps, dev, "o-", color=_BLUE, markersize=4, label="dev")
        axes.plot(steps, train, "o--", color=_ORANGE, markersize=4, label="train")
        axes.fill_between(steps, dev, train, color=_ORANGE, alpha=0.1, linewidth=0)
        axes.set(title=task.name, xlabel="step", ylabel=task.metric_name)
    panels[0].legend()
    return _as_data_uri(figure)


def learning_rates(best: Sequence[TrialRecord]) -> str:
    """The learning rate by step for the `best` trials, with the first highlighted."""
    figure, [axes] = _panels(1, width=5.2)
    for record in reversed(best):
        config, steps = record.config, np.linspace(0, record.step - 1, 300).astype(int)
        rates = [config["lr"] * lr_factor(config["scheduler"], step, record.steps, config["warmup"]) for step in steps]
        axes.plot(steps, rates, color=_BLUE if record is best[0] else _GREY)
    axes.set(xlabel="step", ylabel="learning rate", ylim=(0, None))
    return _as_data_uri(figure)


def predicted_against_true(analysis: Analysis) -> str:
    """For a regression task, a histogram of the labels and a scatter plot of predictions against them."""
    figure, [balance, axes] = _panels(2)
    balance.hist(analysis.labels, bins=20, color=_GREY)
    balance.set(xlabel="label", ylabel="dev rows")
    stride = math.ceil(len(analysis.labels) / _MOST_POINTS)
    axes.plot(analysis.labels[::stride], analysis.predicted[::stride], ".", color=_BLUE, alpha=0.3, markersize=4)
    ends = analysis.labels.min(), analysis.labels.max()
    axes.plot(ends, ends, color=_ORANGE, linewidth=1)
    axes.set(xlabel="label", ylabel="predicted")
    return _as_data_uri(figure)


def _panels(count: int, width: float = 3.5) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes, three to a row. `width` is that of one, in inches."""
    columns, rows = min(count, 3), math.ceil(count / 3)
    figure = Figure((width * columns, 2.9 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _as_data_uri(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
