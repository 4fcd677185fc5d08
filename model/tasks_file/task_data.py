"""One task with its examples, as texts and as tokens, and the measures of them that `--check` reports."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from model.batching.tokens import MAX_TOKENS, LabelledTokens, Vocabulary
from model.data.examples import Examples, joined, text_keys
from model.tasks.base import Task
from model.tasks_file.files import TaskFiles

_SAMPLED_ROWS = 1_000


@dataclass(frozen=True)
class TaskData:
    task: Task
    train: Examples
    dev: Examples
    files: TaskFiles
    notes: list[str] = field(default_factory=list)
    """What was skipped or held out, for the user to read."""
    extra: Examples | None = None
    """The rows of the task's extra sources, if they were read."""
    test: Examples | None = None
    """The test rows, if they have labels. A label that training lacks is `UNSEEN_CLASS`."""
    warnings: list[str] = field(default_factory=list)
    """What was probably not meant, each with what to do about it."""
    test_texts: list[tuple[str, ...]] = field(default_factory=list)
    """The texts of every test row, labelled or not."""
    whole_dev: Examples | None = None
    """Every dev row, if `dev` is limited to some of them."""


@dataclass(frozen=True)
class TaskTokens:
    """One task's tokenised training and dev examples."""

    task: Task
    rows: LabelledTokens
    """The training file's rows, then those of any extra sources."""
    own_rows: int
    dev: LabelledTokens

    @property
    def train(self) -> LabelledTokens:
        """The task's own training rows, without those of extra sources."""
        return self.rows.take(slice(self.own_rows))


def tokenise(data: Sequence[TaskData], vocabulary: Vocabulary, most_tokens: int | None = None) -> list[TaskTokens]:
    """`most_tokens` saves time on long texts. It must be at least the `tokens_read` of any config that is trained."""

    def encode(task: Task, examples: Examples) -> LabelledTokens:
        return LabelledTokens(
            vocabulary.encode_for(task, examples.texts, most_tokens), examples.labels, examples.weights
        )

    return [
        TaskTokens(
            item.task,
            encode(item.task, joined([item.train, item.extra]) if item.extra else item.train),
            len(item.train),
            encode(item.task, item.dev),
        )
        for item in data
    ]


def sampled_texts(data: TaskData) -> list[tuple[str, ...]]:
    """The texts of at most 1,000 training rows, taken at even intervals."""
    return data.train.texts[:: math.ceil(len(data.train) / _SAMPLED_ROWS)]


def token_shares(data: TaskData, vocabulary: Vocabulary, max_length: int) -> tuple[float, float]:
    """Estimate from a sample the share of training rows that are truncated, and of tokens that are unknown."""
    table = vocabulary.encode(sampled_texts(data), max(max_length, MAX_TOKENS))
    unknown = np.isin(table.ids, vocabulary.unknown_ids).sum() / max(len(table.ids), 1)
    is_cut = data.task.lengths_read(table.sequence_lengths, max_length) < table.sequence_lengths
    return float(is_cut.mean()), float(unknown)


def conflicting_texts(data: TaskData) -> int:
    """The number of training texts that occur with different labels. Rows are compared by `text_keys`."""
    labels = (np.asarray(label).tobytes() for label in data.train.labels)
    rows = list(zip(text_keys(data.train.texts), labels, strict=True))
    last = dict(rows)
    return len({key for key, label in rows if last[key] != label})
