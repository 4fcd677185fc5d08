"""Keeps the rows that are scored apart from those that are trained on.

A row gives an answer away if a dev or test row of any task has the same text, whatever their labels: the tasks share
an encoder, and one label often implies another. So does a pair in the other order, even if the task is not symmetric,
since "A beats B" settles "B beats A". A pair that shares only one text does not.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from model.data.examples import Examples, text_hashes, text_keys
from model.errors import InputError
from model.tasks.base import Task
from model.tasks_file.task_data import TaskData

Texts = Sequence[tuple[str, ...]]


class HeldOut:
    """Dev and test rows, by a name for their place such as "the dev rows of sentiment"."""

    def __init__(self, rows: Mapping[str, Texts]) -> None:
        self._rows = rows

    def without(self, examples: Examples, overlap: str = "row") -> tuple[Examples, Counter[str]]:
        """The examples that are not held out, and how many of the others each place has.

        With an `overlap` of `text`, it is enough that one text of a pair is held out.
        """
        if not self._row_places:
            return examples, Counter()
        if overlap == "row":
            places = list(map(self._row_places.get, text_keys(examples.texts)))
        else:
            found = (map(self._text_places.get, _keys_of_texts(row)) for row in examples.texts)
            places = [next(filter(None, own), None) for own in found]
        return examples.take(np.flatnonzero([place is None for place in places])), Counter(filter(None, places))

    @cached_property
    def _row_places(self) -> dict[str, str]:
        return {key: place for place, rows in reversed(list(self._rows.items())) for key in text_keys(rows)}

    @cached_property
    def _text_places(self) -> dict[str, str]:
        return {key: place for place, rows in self._rows.items() for row in rows for key in _keys_of_texts(row)}


def _keys_of_texts(row: tuple[str, ...]) -> list[str]:
    return text_keys((text,) for text in row if text)


def list_places(dropped: Counter[str]) -> str:
    """Say where the rows that were dropped are held out.

    >>> list_places(Counter({"the dev rows of a": 2, "the test rows of b": 5}))
    'the test rows of b (5), the dev rows of a (2)'
    """
    return ", ".join(f"{place} ({count:,})" for place, count in dropped.most_common())


def are_among(task: Task, examples: Examples, hashes: np.ndarray) -> np.ndarray:
    """Whether `hashes` has each example, whole or in one of the pieces that a long text is trained in."""
    pieces = task.in_pieces(replace(examples, rows=np.arange(len(examples))))
    found = np.isin(text_hashes(examples.texts), hashes)
    found[pieces.rows[np.isin(text_hashes(pieces.texts), hashes)]] = True
    return found


def without_seen(data: TaskData, seen: np.ndarray) -> TaskData:
    """`data` less the dev and test rows that a warm start's encoder trained on. `seen` has their hashes."""
    task = data.task
    notes = list(data.notes)

    def unseen(examples: Examples, split: str) -> Examples:
        kept = examples.take(np.flatnonzero(~are_among(task, examples, seen)))
        if len(kept) < len(examples):
            notes.append(
                f"{task.name}: {len(examples) - len(kept):,} of its {len(examples):,} {split} rows are left out of the "
                "score, as the encoder trained on them."
            )
        return kept

    def can_score(examples: Examples) -> bool:
        return len(examples) > 0 and task.can_score(examples.labels)

    dev = unseen(data.dev, "dev")
    test = unseen(data.test, "test") if data.test else None
    if len(dev) < len(data.dev) and not can_score(dev):
        raise InputError(
            f"{data.files.place}: the encoder trained on {len(data.dev) - len(dev):,} of the {len(data.dev):,} dev "
            "rows, which leaves too few to give a score. Give a `dev` file of rows that it has not seen."
        )
    if data.test and test is not None and len(test) < len(data.test) and not can_score(test):
        notes.append(f"{task.name} gets no test score, as too few of its test rows are left.")
        test = None
    return replace(data, dev=dev, test=test, notes=notes)
