"""Classifies text into classes that are given by examples, with no training."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

from model.cells import cell_text
from model.data.episodes import rows_by_class
from model.data.examples import Examples, list_rows
from model.errors import InputError
from model.fewshot.embedder import Embedder
from model.objectives.prototypes import class_logits
from model.predictor import Predictor
from model.tasks.base import Task
from model.tasks.classification import Classification


class FewShotClassifier(Predictor):
    """A `Predictor` that assigns each text to the nearest class prototype (Snell et al., 2017).

    A prototype is the mean vector of a class's support examples.
    """

    def __init__(self, embedder: Embedder, support: tuple[Task, Examples]) -> None:
        """`support` comes from `checked_support`."""
        super().__init__(embedder.members, embedder.method)
        task, examples = support
        self.tasks = {task.name: task}
        self._embedder = embedder
        self._labels = examples.labels
        self._vectors = [torch.from_numpy(vectors) for vectors in embedder.vectors(examples.texts)]
        self._classes = rows_by_class(examples.labels)
        self._prototypes = [
            torch.stack([vectors[rows].mean(dim=0) for rows in self._classes]) for vectors in self._vectors
        ]

    def outputs(self, task: Task, examples: Sequence[tuple[str, ...]]) -> list[np.ndarray]:
        members = zip(self._embedder.vectors(examples), self._prototypes, self._embedder.settings, strict=True)
        return [
            class_logits(torch.from_numpy(vectors), prototypes, settings).softmax(dim=1).numpy()
            for vectors, prototypes, settings in members
        ]

    def save(self, folder: str | Path) -> None:
        raise InputError(
            "A few-shot classifier is a model plus your examples, and a model folder can't hold those. "
            "Keep the examples, and call `model.few_shot` again."
        )

    def leave_one_out(self) -> tuple[int, int]:
        """Classify each support row from the others, and return (correct, tried). Classes of one row are skipped."""
        tried = [row for row, label in enumerate(self._labels) if len(self._classes[label]) > 1]
        if not tried:
            return 0, 0
        outputs = [np.stack([self._without(row, member) for row in tried]) for member in range(len(self._vectors))]
        decisions = self.task().combine(outputs, self.method).decisions
        return int((decisions == self._labels[tried]).sum()), len(tried)

    def _without(self, row: int, member: int) -> np.ndarray:
        """One member's class probabilities for a support row, with that row left out of its prototype."""
        label = self._labels[row]
        vector = self._vectors[member][row]
        prototypes = self._prototypes[member].clone()
        count = len(self._classes[label])
        prototypes[label] = (prototypes[label] * count - vector) / (count - 1)
        return class_logits(vector[None], prototypes, self._embedder.settings[member])[0].softmax(dim=0).numpy()


def checked_support(
    texts: Iterable[object], labels: Iterable[object], source: str | Path = "The support"
) -> tuple[Task, Examples]:
    """Check support examples, and return their task and distinct rows, sorted so that input order has no effect."""
    cells = [list(map(cell_text, column)) for column in (texts, labels)]
    if len(cells[0]) != len(cells[1]):
        raise InputError(f"{source} has {len(cells[0])} texts and {len(cells[1])} labels. Give one label per text.")
    for kind, column in zip(("text", "label"), cells, strict=True):
        if empty := [row for row, cell in enumerate(column, 1) if not cell]:
            raise InputError(f"{source} has an empty {kind} in {list_rows(empty)}. Fill it in, or remove the row.")
    rows = sorted(set(zip(*cells, strict=True)))
    if len(names := {label for _, label in rows}) < 2:
        found = f"only the class {names.pop()!r}" if names else "no rows"
        raise InputError(f"{source} has {found}. Give examples of at least two classes.")
    as_written = np.array([label for _, label in rows], dtype=object)
    examples = Examples([(text,) for text, _ in rows], as_written, np.arange(len(rows)))
    return Classification.from_examples(examples, Path(source), "label")
