"""Finds data problems that would mislead a search: truncation, unknown tokens, leaked rows and conflicting labels."""

from collections.abc import Sequence

import numpy as np

from model.batching.tokens import MAX_TOKENS, Vocabulary
from model.data.overlap import text_keys
from model.tasks_file.task_data import TaskData

_SAMPLED_ROWS = 1_000


def sampled_texts(data: TaskData) -> list[tuple[str, ...]]:
    """The texts of at most 1,000 training rows, taken at even intervals."""
    return data.train.texts[:: -(-len(data.train) // _SAMPLED_ROWS)]


def token_shares(data: TaskData, vocabulary: Vocabulary, max_length: int) -> tuple[float, float]:
    """Estimate from a sample the share of training rows that are truncated, and of tokens that are unknown."""
    table = vocabulary.encode(sampled_texts(data), max(max_length, MAX_TOKENS))
    unknown = np.isin(table.ids, vocabulary.unknown_ids).sum() / max(len(table.ids), 1)
    is_cut = (table.sequence_lengths > max_length) & (not data.task.per_word)  # tagging reads every word
    return float(is_cut.mean()), float(unknown)


def leaked_rows(data: TaskData) -> dict[str, tuple[int, int]]:
    """For the dev and labelled test files: (rows that are also among the task's training rows, all rows)."""
    splits = {"dev": data.dev if data.files.spec.dev else None, "test": data.test}  # we made any other dev split
    keys = {split: text_keys(rows.texts) for split, rows in splits.items() if rows}
    known = set(text_keys(data.train.texts)) if keys else set()
    return {split: (sum(key in known for key in each), len(each)) for split, each in keys.items()}


class Repeats:
    """An index of every task's training texts, for finding duplicates. Rows are compared by `text_keys`."""

    def __init__(self, data: Sequence[TaskData]) -> None:
        self._labels: dict[str, dict[str, bytes]] = {}
        self._conflicts: dict[str, int] = {}
        for item in data:
            rows = list(
                zip(
                    text_keys(item.train.texts),
                    (np.asarray(label).tobytes() for label in item.train.labels),
                    strict=True,
                )
            )
            last = self._labels[item.task.name] = dict(rows)
            self._conflicts[item.task.name] = len({key for key, label in rows if last[key] != label})

    def conflicts(self, task: str) -> int:
        """The number of training texts that occur with different labels."""
        return self._conflicts[task]

    def in_training(self, rows: list[tuple[str, ...]]) -> dict[str, int]:
        """How many of `rows` occur in each task's training rows. Tasks with none are left out."""
        keys = text_keys(rows)
        counts = {task: sum(key in known for key in keys) for task, known in self._labels.items()}
        return {task: count for task, count in counts.items() if count}
