"""Tables for a terminal. Cells are never read as markup, so users' text stays text."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Column, Table
from rich.text import Text

from model.objectives.metrics import with_means
from model.tasks.base import Task
from model.wording import printable
from search.utils.formatting import score_headers, shown_scores

if TYPE_CHECKING:
    from model.predictor import Predictor

_LOOK: dict[str, Any] = {"box": box.SIMPLE_HEAD, "show_edge": False, "pad_edge": False, "collapse_padding": True}
_WIDEST_UNFOLDED = 24  # a score with its interval is never folded
_GAP = 2
_FEW_TASKS = 6


class _PlainConsole(Console):
    """A console that makes control characters in users' text harmless."""

    def render_str(self, text: str, **options: Any) -> Text:
        """Rich passes every printed string and every cell through here."""
        return super().render_str(printable(text), **options)


class _WrappingTable(Table):
    """A table that continues in further tables below if it is too wide. Each repeats the first column."""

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
    widest = max(cell_len(printable(str(cell))) for cell in [*str(column.header).split("\n"), *column.cells])
    return min(widest, _WIDEST_UNFOLDED) + _GAP


def new_console(file: TextIO | None = None) -> Console:
    """A console for `file`, or for stdout, with Rich's markup, highlighting and emoji turned off."""
    file = file or sys.stdout
    width = None if file.isatty() else 400  # a pipe gets whole lines
    return _PlainConsole(file=file, markup=False, highlight=False, emoji=False, width=width, force_jupyter=False)


def new_table(headers: Sequence[str], rows: Iterable[Sequence[str]], numeric_from: int | None = None) -> Table:
    """A table in the commands' style. Columns from the index `numeric_from` on are aligned right."""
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
    """A table of scores by task, with a last row for the baseline, a model that ignores the text.

    `labels` are the headers of the leading columns. Each of `rows` has its cells for those, and its scores as
    `shown_scores` formats them.
    """
    names = score_headers(tasks, "\n")
    if len(tasks) > _FEW_TASKS:  # a live table is cut off at the terminal's last line, so the mean comes first
        names = {"mean": "mean"} | names
    floor = shown_scores(with_means(tasks, baselines))
    every_row = [*rows, (["no text", "baseline", *[""] * (len(labels) - 2)], floor)]
    cells = [[*row, *(scores.get(name, "") for name in names)] for row, scores in every_row]
    headers = [*labels, *names.values()]
    if len(tasks) > 1:  # a task's metric stands under its name, and every header starts on the first line
        headers = [header if "\n" in header else f"{header}\n" for header in headers]
    table = new_table(headers, cells, numeric_from=len(labels))
    table.rows[-1].style = "dim"
    return table


def scored_split(predictor: "Predictor") -> str:
    """What to call the search's dev rows beside this model's scores. It may have trained on them."""
    return "training" if predictor.has_seen_dev else "dev"
