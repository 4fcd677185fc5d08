"""Turns what a program gives a model, such as a list or a DataFrame, into cells as a file would hold them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from model.batching.tokens import whole_characters
from model.errors import InputError
from model.tasks.base import Task
from model.tasks.capabilities import WordLevel


def cell_text(cell: Any) -> str:
    """What a model reads of a value from a list or a DataFrame. A missing one is empty."""
    return as_cell(cell).strip()


def as_cell(value: Any) -> str:
    """A value as a file would hold it. A list becomes JSON."""
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple | np.ndarray | dict):
        return whole_characters(json.dumps(value, ensure_ascii=False, default=_plain))
    return "" if pd.isna(value) else whole_characters(str(value))


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def as_frame_if_table(texts: Any) -> Any:
    if isinstance(texts, Mapping):
        return pd.DataFrame(texts, dtype=object)
    return texts.to_pandas() if hasattr(texts, "to_pandas") else texts  # a Dataset would yield a dict per row


def as_cells(texts: Iterable[str] | Iterable[Sequence[str]], task: Task) -> list[tuple[str, ...]]:
    if isinstance(texts, pd.DataFrame):
        columns = task.text_columns(texts.__contains__) + task.side_names
        if missing := [column for column in columns if column not in texts]:
            raise InputError(f"The task {task.name} reads the column {missing[0]!r}, which the DataFrame lacks.")
        if len(texts[columns].columns) > len(columns):
            raise InputError(f"The DataFrame has one of {', '.join(columns)} twice. Rename one.")
        values = [texts[name].tolist() for name in columns]
        for place, column in enumerate(task.side.columns if task.side else (), len(task.text)):
            values[place] = list(map(column.as_written, values[place]))
        return [tuple(map(as_cell, row)) for row in zip(*values, strict=True)]
    if task.side:
        raise InputError(f"The task {task.name} needs a DataFrame with {', '.join(task.text + task.side_names)}.")
    examples = []
    for item in [texts] if isinstance(texts, str) else texts:
        if isinstance(item, Mapping):
            raise InputError("Give rows with named columns as a DataFrame: `predict(pandas.DataFrame(rows))`.")
        cells = item if isinstance(item, tuple | list | np.ndarray) and not isinstance(task, WordLevel) else [item]
        if len(cells) != len(task.text):
            form = {1: "texts", 2: "pairs of texts"}.get(len(task.text), f"rows of {len(task.text)} texts")
            raise InputError(f"The task {task.name} takes a list of {form}.")
        examples.append(tuple(map(as_cell, cells)))
    return examples
