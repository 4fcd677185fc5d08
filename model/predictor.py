"""Predicts from raw text with one model or several."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from model.combine import combine
from model.data.tasks import Task
from model.data.tokens import Vocabulary
from model.errors import InputError, suggest
from model.network import Network


@dataclass(frozen=True)
class Member:
    network: Network
    vocabulary: Vocabulary


class Predictor:
    def __init__(self, members: Sequence[Member], method: str = "vote") -> None:
        self.members, self.method = members, method
        self.tasks = {task.name: task for task in members[0].network.tasks}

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

        A row with an empty text keeps its place and has no prediction.
        """
        chosen = self.task(task)
        examples = _as_examples(texts, chosen)
        complete = [row for row, example in enumerate(examples) if all(example)]
        outputs = [np.empty((0, len(chosen.classes)) if chosen.classifies else 0)]
        if complete:
            vocabularies = {member.vocabulary for member in self.members}
            tokens = {vocabulary: vocabulary.encode([examples[row] for row in complete]) for vocabulary in vocabularies}
            outputs = [member.network.predict(chosen.name, tokens[member.vocabulary]) for member in self.members]
        columns = combine(chosen, outputs, self.method).columns(chosen)
        return pd.DataFrame(columns, index=complete).reindex(range(len(examples)))


def _as_examples(texts: Iterable[str] | Iterable[Sequence[str]], task: Task) -> list[tuple[str, ...]]:
    if isinstance(texts, pd.DataFrame | Mapping):
        frame = pd.DataFrame(texts)
        if missing := [column for column in task.text if column not in frame]:
            raise InputError(f"The task {task.name} reads the column {missing[0]!r}, which the DataFrame lacks.")
        texts = frame[task.text].itertuples(index=False)
    examples = []
    for item in [texts] if isinstance(texts, str) else texts:
        cells = item if isinstance(item, tuple | list | np.ndarray) else [item]
        if len(cells) != len(task.text):
            raise InputError(f"The task {task.name} takes a list of {'pairs of texts' if task.paired else 'texts'}.")
        examples.append(tuple("" if pd.isna(cell) else str(cell).strip() for cell in cells))
    return examples
