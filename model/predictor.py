"""Predicts from raw text with one model or several."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from model.combine import Combined, combine
from model.data.tasks import Task
from model.data.tokens import Vocabulary, whole_characters
from model.errors import InputError, suggest
from model.network import Network


@dataclass(frozen=True)
class Member:
    network: Network
    vocabulary: Vocabulary


class Predictor:
    def __init__(
        self, members: Sequence[Member], method: str = "vote", teams: Mapping[str, Sequence[int]] | None = None
    ) -> None:
        """`teams` has each task's members by their index, repeats counting double. Left out, every task has all."""
        self.members, self.method = members, method
        self.tasks = {task.name: task for task in members[0].network.tasks}
        self.teams = {name: tuple(teams[name] if teams else range(len(members))) for name in self.tasks}

    def task(self, name: str | None = None) -> Task:
        """The task called `name`, which may be left out if there is only one."""
        if name is None and len(self.tasks) == 1:
            return next(iter(self.tasks.values()))
        if name is None:
            raise InputError(f"This model has several tasks. Name one of: {', '.join(self.tasks)}.")
        if name not in self.tasks:
            raise InputError(f"This model has no task {name!r}. {suggest(name, self.tasks)}")
        return self.tasks[name]

    def predict(self, texts: Iterable[str] | Iterable[Sequence[str]], task: str | None = None) -> pd.DataFrame:
        """One row per text or pair, with `prediction` and, for classes, `probability_<label>` columns.

        A row with an empty text keeps its place and has no prediction. A DataFrame's or Series' index is kept.
        """
        chosen = self.task(task)
        refuse_few_shot([chosen])
        given = pd.DataFrame(texts, dtype=object) if isinstance(texts, Mapping) else texts
        examples = _as_examples(given, chosen)
        complete = [row for row, example in enumerate(examples) if all(example)]
        columns = self.combined(chosen, [examples[row] for row in complete]).columns(chosen)
        frame = pd.DataFrame(columns, index=complete).reindex(range(len(examples)))
        return frame.set_axis(given.index) if isinstance(given, pd.DataFrame | pd.Series) else frame

    def combined(self, task: Task, examples: Sequence[tuple[str, ...]]) -> Combined:
        if not examples:
            return combine(task, [np.empty((0, len(task.classes)) if task.classifies else 0)])
        return combine(task, self.outputs(task, examples), self.method)

    def outputs(self, task: Task, examples: Sequence[tuple[str, ...]]) -> list[np.ndarray]:
        """What each member of the task's team gives: probabilities, values or, for a few-shot task, vectors."""
        team = {index: self.members[index] for index in self.teams[task.name]}
        vocabularies = {member.vocabulary for member in team.values()}
        tokens = {vocabulary: vocabulary.encode(examples) for vocabulary in vocabularies}
        given = {index: member.network.predict(task.name, tokens[member.vocabulary]) for index, member in team.items()}
        return [given[index] for index in self.teams[task.name]]


def refuse_few_shot(tasks: Iterable[Task]) -> None:
    for task in tasks:
        if task.episodes:
            raise InputError(
                f"{task.name} is a few-shot task: it has no classes until you give examples. "
                "Use `python -m search.fewshot`, or `model.few_shot` in Python."
            )


def cell_text(cell: Any) -> str:
    """What a model reads of a value from a list or a DataFrame. A missing one is empty."""
    return "" if pd.isna(cell) else whole_characters(str(cell)).strip()


def _as_examples(texts: Iterable[str] | Iterable[Sequence[str]], task: Task) -> list[tuple[str, ...]]:
    if isinstance(texts, pd.DataFrame):
        if missing := [column for column in task.text if column not in texts]:
            raise InputError(f"The task {task.name} reads the column {missing[0]!r}, which the DataFrame lacks.")
        texts = texts[task.text].itertuples(index=False)
    examples = []
    for item in [texts] if isinstance(texts, str) else texts:
        cells = item if isinstance(item, tuple | list | np.ndarray) else [item]
        if len(cells) != len(task.text):
            raise InputError(f"The task {task.name} takes a list of {'pairs of texts' if task.paired else 'texts'}.")
        examples.append(tuple(map(cell_text, cells)))
    return examples
