"""Explains an answer by occlusion (Zeiler and Fergus, 2014): how it changes without each word or side column.

That needs nothing of a model but its predictions, so it serves ensembles and TF-IDF too.
"""

from collections.abc import Callable, Sequence
from html import escape
from itertools import pairwise
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd

from model.data.words import word_bounds
from model.errors import InputError
from model.tasks.base import Task
from model.tasks.capabilities import WordLevel
from model.wording import printable

MOST_REASONS = 10
_FIRST_PASSAGES = 32
_PASSAGES_OPENED = 4
_SMALLER_PASSAGES = 8
_MOST_ROUNDS = 6
_ROWS_SHOWN = 20
_CHARACTERS_SHOWN = 2_000

Cells = tuple[str, ...]
Support = Callable[[list[Cells]], np.ndarray]
"""For some variants of one row, how strongly the model backs the answer that it gave: see `Task.support`."""


class Reason(TypedDict):
    column: str
    text: str
    """The word, or the side column's cell."""
    start: int | None
    """With `end`, the word's place in its cell. None for a side column."""
    end: int | None
    weight: float
    """How much lower the answer's probability, or a regression's value, is without it."""


class _Passage(NamedTuple):
    cell: int
    words: range


def check_explainable(task: Task) -> None:
    if isinstance(task, WordLevel):
        raise InputError(f"{task.name} is a tagging task, whose answers are words already. It has no explanation.")


def reasons_for(task: Task, names: Sequence[str], cells: Cells, support: Support) -> list[Reason]:
    """The words and side cells that count most, with those that back the answer first. `names` are the cells'."""
    side = task.side.columns if task.side else []
    texts = len(cells) - len(side)
    as_usual = [_with_cell(cells, place, column.usual) for place, column in enumerate(side, texts)]
    whole, *without = support([cells, *as_usual])
    found = [
        Reason(column=name, text=cell, start=None, end=None, weight=float(whole - value))
        for name, cell, value in zip(names[texts:], cells[texts:], without, strict=True)
    ]
    for place, start, end, value in _without_each_word(cells, texts, support, whole):
        word = cells[place][start:end]
        found.append(Reason(column=names[place], text=word, start=start, end=end, weight=float(whole - value)))
    strongest = sorted(found, key=lambda reason: -abs(reason["weight"]))[:MOST_REASONS]
    if task.classes:
        strongest.sort(key=lambda reason: -reason["weight"])
    return [reason | {"weight": float(f"{reason['weight']:.3g}")} for reason in strongest if reason["weight"]]


def _without_each_word(cells: Cells, texts: int, support: Support, whole: float) -> list[tuple[int, int, int, float]]:
    """Words, as their cell, start and end, with the support that is left without each.

    A long text is first read without whole passages, and only those that count most are cut further.
    """
    bounds = list(map(word_bounds, cells[:texts]))

    def span(passage: _Passage) -> tuple[int, int]:
        own = bounds[passage.cell]
        return own[passage.words[0]][0], own[passage.words[-1]][1]

    def without(passage: _Passage) -> Cells:
        start, end = span(passage)
        before, after = cells[passage.cell][:start], cells[passage.cell][end:]
        return _with_cell(cells, passage.cell, before + after.lstrip() if before[-1:].isspace() else before + after)

    left: dict[_Passage, float] = {}
    new = [part for cell in range(texts) for part in _cut(_Passage(cell, range(len(bounds[cell]))), _FIRST_PASSAGES)]
    for _ in range(_MOST_ROUNDS):
        if not new:
            break
        left |= zip(new, support(list(map(without, new))), strict=True)
        strongest = sorted(left, key=lambda passage: -abs(whole - left[passage]))
        opened = [passage for passage in strongest[:_PASSAGES_OPENED] if len(passage.words) > 1]
        left = {passage: value for passage, value in left.items() if passage not in opened}
        new = [part for passage in opened for part in _cut(passage, _SMALLER_PASSAGES)]
    return [(passage.cell, *span(passage), value) for passage, value in left.items() if len(passage.words) == 1]


def _cut(passage: _Passage, most: int) -> list[_Passage]:
    """Into single words if that gives no more than twice `most` parts, or else into `most`."""
    words = passage.words
    count = len(words) if len(words) <= 2 * most else most
    ends = np.linspace(words.start, words.stop, count + 1).round().astype(int).tolist()
    return [_Passage(passage.cell, range(start, end)) for start, end in pairwise(ends)]


def _with_cell(cells: Cells, place: int, cell: str) -> Cells:
    return (*cells[:place], cell, *cells[place + 1 :])


def highlighted(name: str, cell: str, reasons: Sequence[Reason], most_characters: int = _CHARACTERS_SHOWN) -> str:
    """One cell as HTML, with what backs the answer in blue and what speaks against it in orange."""
    strongest = max((abs(reason["weight"]) for reason in reasons), default=1)
    shown = cell[:most_characters]
    parts = []
    done = 0
    for reason in sorted((reason for reason in reasons if reason["column"] == name), key=lambda own: own["start"] or 0):
        start, end = reason["start"] or 0, reason["end"] or len(cell)
        if start < len(shown):
            colour = "64 132 214" if reason["weight"] > 0 else "235 120 30"
            style = f"color: inherit; background: rgb({colour} / {0.6 * abs(reason['weight']) / strongest:.2f})"
            word = _as_html(shown[start:end])
            parts += [_as_html(shown[done:start]), f'<mark style="{style}" title="{reason["weight"]:+g}">{word}</mark>']
            done = end
    return "".join([*parts, _as_html(shown[done:]), "…" if len(cell) > len(shown) else ""])


def _as_html(text: str) -> str:
    return escape(printable(text))


class Explained(pd.DataFrame):
    """Predictions with an `explanation` column. A notebook shows the first rows as highlighted text."""

    _metadata = ["input_names", "input_cells"]  # noqa: RUF012
    input_names: list[str]
    input_cells: list[Cells]

    def _repr_html_(self) -> str:
        def row(cells: Sequence[str], tag: str = "td") -> str:
            return "<tr>" + "".join(f'<{tag} style="text-align: left">{cell}</{tag}>' for cell in cells) + "</tr>"

        rows = [row(list(map(_as_html, ["", "prediction", *self.input_names])), "th")]
        first = self.head(_ROWS_SHOWN)
        for (index, answer), cells in zip(first.iterrows(), self.input_cells, strict=False):
            texts = [highlighted(*cell, answer["explanation"]) for cell in zip(self.input_names, cells, strict=True)]
            rows.append(row([_as_html(str(index)), _as_html(str(answer["prediction"])), *texts]))
        more = f"<p>The first {len(first)} of {len(self):,} rows.</p>" if len(self) > len(first) else ""
        # These classes keep a notebook from typesetting what lies between two dollar signs.
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>{more}'
