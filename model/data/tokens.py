"""Tokenises text once, into flat arrays that any batch can be cut from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from tokenizers import Tokenizer

from model.data.examples import Examples, TaskData, joined
from model.data.tasks import Task

MAX_TOKENS = 512
_CHUNK_TEXTS = 10_000


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer, held as the text of its `tokenizer.json`."""

    json: str

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self.json)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # a "[SEP]" typed by a user is text
        return tokenizer

    def encode(self, examples: Sequence[tuple[str, ...]]) -> "TokenTable":
        texts = [text for example in examples for text in example]
        pieces = []
        lengths: list[int] = []
        for start in range(0, len(texts), _CHUNK_TEXTS):
            encodings = self.tokenizer.encode_batch_fast(texts[start : start + _CHUNK_TEXTS], add_special_tokens=False)
            rows = [encoding.ids[:MAX_TOKENS] for encoding in encodings]
            pieces.append(np.array([token for row in rows for token in row], dtype=np.int32))
            lengths += map(len, rows)
        first, separator = self.tokenizer.encode("").ids
        sizes = np.array(lengths, dtype=np.int64)
        return TokenTable(
            ids=np.concatenate([*pieces, np.array([first, separator], dtype=np.int32)]),
            starts=(sizes.cumsum() - sizes).reshape(len(examples), -1),
            lengths=sizes.reshape(len(examples), -1),
        )


@dataclass(frozen=True)
class TokenTable:
    """Examples as spans of `ids`, whose last two entries are the tokens [CLS] and [SEP]."""

    ids: np.ndarray
    starts: np.ndarray
    """Shaped (examples, texts per example), as `lengths` is."""
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: np.ndarray | slice) -> "TokenTable":
        return TokenTable(self.ids, self.starts[rows], self.lengths[rows])

    def apart(self) -> "TokenTable":
        """Each text as an example of its own: all the first texts, then all the second."""
        return TokenTable(self.ids, self.starts.T.reshape(-1, 1), self.lengths.T.reshape(-1, 1))


@dataclass(frozen=True)
class LabelledTokens:
    tokens: TokenTable
    labels: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "LabelledTokens":
        return LabelledTokens(self.tokens.take(rows), self.labels[rows])


@dataclass(frozen=True)
class TaskTokens:
    task: Task
    rows: LabelledTokens
    """The training file's rows, then those of any extra sources."""
    own_rows: int
    dev: LabelledTokens

    @property
    def train(self) -> LabelledTokens:
        return self.rows.take(slice(self.own_rows))


def tokenise(data: Sequence[TaskData], vocabulary: Vocabulary) -> list[TaskTokens]:
    def encode(examples: Examples) -> LabelledTokens:
        return LabelledTokens(vocabulary.encode(examples.texts), examples.labels)

    return [
        TaskTokens(
            item.task,
            encode(joined([item.train, item.extra]) if item.extra else item.train),
            len(item.train),
            encode(item.dev),
        )
        for item in data
    ]
