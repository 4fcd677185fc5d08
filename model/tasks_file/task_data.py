"""One task with its examples, as texts and as tokens, and the measures of them that `--check` reports."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from model.batching.tokens import MAX_TOKENS, LabelledTokens, Vocabulary
from model.data.examples import Examples, joined, text_keys
from model.data.folds import Fold
from model.tasks.base import Task
from model.tasks_file.files import TaskFiles

_SAMPLED_ROWS = 1_000
_ROWS_PER_NAME = 5  # more names help where they are telling, but do harm where they are arbitrary
_MOST_NAME_COPIES = 20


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

    @property
    def fold_count(self) -> int:
        """0 unless the task is cross-validated, in which case its dev rows are training rows too."""
        return 0 if self.dev.folds is None else int(self.dev.folds.max()) + 1


def folds_of(data: Sequence[TaskData]) -> list[list[Fold]]:
    """Each task's folds. A fold trains on no text that it holds out for any task, whole or as a piece."""
    by_task: list[list[Fold]] = [[] for _ in data]
    keys = [text_keys(item.train.texts) for item in data if item.fold_count]
    for number in range(max(item.fold_count for item in data)):
        held_out = set()
        for item in data:
            dev = item.whole_dev or item.dev
            rows = dev.take(np.flatnonzero(dev.folds == number))
            held_out.update(text_keys(rows.texts + item.task.in_pieces(rows).texts))
        for item, own, folds in zip(data, keys, by_task, strict=True):
            train = np.flatnonzero([key not in held_out for key in own])
            folds.append(Fold(train, np.flatnonzero(item.dev.folds == number)))
    return by_task


@dataclass(frozen=True)
class TaskTokens:
    """One task's tokenised training and dev examples."""

    task: Task
    rows: LabelledTokens
    """The training file's rows, then those of any extra sources."""
    own_rows: int
    dev: LabelledTokens
    folds: Sequence[Fold] = ()
    class_names: LabelledTokens | None = None
    """A row for each class, whose text is its name. They share their token ids with `rows`."""

    @property
    def train(self) -> LabelledTokens:
        """The task's own training rows, without those of extra sources."""
        return self.rows.take(slice(self.own_rows))

    def of_fold(self, number: int) -> "TaskTokens":
        fold = self.folds[number]
        rows = np.append(fold.train, np.arange(self.own_rows, len(self.rows.labels)))
        return replace(self, rows=self.rows.take(rows), own_rows=len(fold.train), dev=self.dev.take(fold.dev), folds=())

    def from_fold(self, number: int) -> "TaskTokens":
        """The same rows and folds, with this fold first."""
        return replace(self, folds=[*self.folds[number:], *self.folds[:number]]) if number else self

    def with_class_names(self, rows: LabelledTokens) -> LabelledTokens:
        """Some of `self.rows`, and then any `class_names`, repeated so that they keep their weight among more rows."""
        if not self.class_names:
            return rows
        classes = len(self.class_names.labels)
        copies = np.clip(round(len(rows.labels) / classes / _ROWS_PER_NAME), 1, _MOST_NAME_COPIES)
        return rows.followed_by(self.class_names.take(np.tile(np.arange(classes), copies)))


def tokenise(data: Sequence[TaskData], vocabulary: Vocabulary, most_tokens: int | None = None) -> list[TaskTokens]:
    """`most_tokens` saves time on long texts. It must be at least the `tokens_read` of any config that is trained."""

    def encode(task: Task, examples: Examples, is_trained_on: bool) -> LabelledTokens:
        side_folds = examples.side_folds if is_trained_on else None
        tokens = vocabulary.encode_for(task, examples.inputs, most_tokens, side_folds)
        return LabelledTokens(tokens, examples.labels, examples.weights)

    def tokens_of(item: TaskData, folds: list[Fold]) -> TaskTokens:
        parts = [item.train, item.extra] if item.extra else [item.train]
        count = sum(map(len, parts))
        names = _class_names(item.task)
        rows = encode(item.task, joined([*parts, names] if names else parts), is_trained_on=True)
        name_rows = rows.take(slice(count, None)) if names else None
        dev = encode(item.task, item.dev, is_trained_on=bool(folds))
        return TaskTokens(item.task, rows.take(slice(count)), len(item.train), dev, folds, name_rows)

    return list(map(tokens_of, data, folds_of(data)))


def _class_names(task: Task) -> Examples | None:
    """Each class's name as a text of that class. None unless their words tell them apart, as `LABEL_0`'s don't."""
    if task.paired or task.episodes or task.side or "contrastive" not in task.config_keys:
        return None
    texts: list[tuple[str, ...]] = [(" ".join(re.findall(r"[^\W\d_]{2,}", name)),) for name in task.classes]
    if len(set(texts) - {("",)}) < len(texts):
        return None
    return Examples(texts, np.arange(len(texts)), np.zeros(len(texts), dtype=int))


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
