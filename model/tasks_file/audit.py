"""Finds data problems that would mislead a search: truncation, unknown tokens and conflicting labels."""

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


def conflicting_texts(data: TaskData) -> int:
    """The number of training texts that occur with different labels. Rows are compared by `text_keys`."""
    labels = (np.asarray(label).tobytes() for label in data.train.labels)
    rows = list(zip(text_keys(data.train.texts), labels, strict=True))
    last = dict(rows)
    return len({key for key, label in rows if last[key] != label})
