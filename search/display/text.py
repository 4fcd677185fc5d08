"""Tables and durations. Cells are never read as markup, so users' text stays text."""

import math
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Column, Table
from rich.text import Text

from model.data.tasks import Task
from model.metrics import with_means
from model.printable import printable

_LOOK: dict[str, Any] = {"box": box.SIMPLE_HEAD, "show_edge": False, "pad_edge": False, "collapse_padding": True}
_WIDEST_UNFOLDED, _GAP = 24, 2  # a score with its interval is never folded
_FEW_TASKS = 6


class _PlainConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        """Every printed string and every cell passes through here."""
        return super().render_str(printable(text), **options)


class _WrappingTable(Table):
    """Columns that don't fit the terminal go on in further tables below, each under the first column again."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        first, *others = self.columns
        parts: list[list[Column]] = [[first]]
        for column in others:
            if len(parts[-1]) > 1 and sum(map(_width, [*parts[-1], column])) - _GAP > options.max_width:
                parts.append([first])
            parts[-1].append(column)
        for number, columns in enumerate(parts):
            table = Table(*(column.copy() for column in columns), **_LOOK)
            for row, *cells in zip(self.rows, *(column.cells for column in columns), strict=True):
                table.add_row(*cells, style=row.style)
            if number:
                yield ""
            yield table


def _width(column: Column) -> int:
    widest = max(cell_len(printable(str(cell))) for cell in [column.header, *column.cells])
    return min(widest, _WIDEST_UNFOLDED) + _GAP


def new_console(file: TextIO | None = None) -> Console:
    file = file or sys.stdout
    width = None if file.isatty() else 400  # a pipe gets whole lines
    return _PlainConsole(file=file, markup=False, highlight=False, emoji=False, width=width)


def new_table(headers: Sequence[str], rows: Iterable[Sequence[str]], numeric_from: int | None = None) -> Table:
    table = _WrappingTable(**_LOOK)
    for index, header in enumerate(headers):
        is_number = numeric_from is not None and index >= numeric_from
        table.add_column(header, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def score_table(
    labels: Sequence[str],
    rows: Iterable[tuple[Sequence[str], Mapping[str, str]]],
    tasks: Sequence[Task],
    baselines: Mapping[str, float],
) -> Table:
    """Each row's labels and `shown_scores`, above the score of a model that ignores the text."""
    names = [task.name for task in tasks]
    # A live table is cut off at the terminal's last line, so with many tasks the mean comes first.
    names = [*names, "mean"] if len(names) <= _FEW_TASKS else ["mean", *names]
    floor = shown_scores(with_means(tasks, baselines))
    every_row = [*rows, (["baseline", *[""] * (len(labels) - 1)], floor)]
    cells = [[*row, *(scores.get(name, "") for name in names)] for row, scores in every_row]
    table = new_table([*labels, *names], cells, numeric_from=len(labels))
    table.rows[-1].style = "dim"
    return table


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
