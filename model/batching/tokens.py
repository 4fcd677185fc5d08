"""Tokenises text once, into flat arrays that any batch can be cut from."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter

import numpy as np
from tokenizers import Encoding, Tokenizer

from model.data.ragged import cut, ragged, sizes
from model.tasks.base import Task
from model.tasks.capabilities import WordLevel

MAX_TOKENS = 512
"""How many tokens of a text are kept, unless a config reads more."""
_CHUNK_TEXTS = 2_000
_CHARACTERS_PER_TOKEN = 10  # in English, about twice what a token takes
_SPARE_WORDS = 64  # a cut can change the tokens just before it, as when it splits an added token


def whole_characters(text: str) -> str:
    """Replace lone UTF-16 surrogates, such as half of a truncated emoji, with U+FFFD. Tokenizers reject them."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def word_starts(text: str) -> np.ndarray:
    """Where each word starts, in a text whose words have one space between."""
    return np.cumsum([0, *(len(word) + 1 for word in text.split(" ")[:-1])])


@dataclass(frozen=True)
class Template:
    """The runs of special tokens before, between and after the texts. For a BERT pair: `[CLS]`, `[SEP]`, `[SEP]`."""

    single: tuple[tuple[int, ...], ...]
    pair: tuple[tuple[int, ...], ...]
    second_segment: int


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

    @cached_property
    def template(self) -> Template:
        """The special tokens that the tokenizer adds, found by encoding a sample text and a sample pair."""

        def special_runs(encoding: Encoding) -> tuple[tuple[int, ...], ...]:
            runs: list[list[int]] = [[]]
            for text, group in groupby(zip(encoding.sequence_ids, encoding.ids, strict=True), key=itemgetter(0)):
                if text is None:
                    runs[-1] += [token for _, token in group]
                else:
                    runs.append([])
            return tuple(map(tuple, runs))

        pair = self.tokenizer.encode("a", "b")
        return Template(special_runs(self.tokenizer.encode("a")), special_runs(pair), pair.type_ids[-1])

    @property
    def unknown_ids(self) -> list[int]:
        return [found for token in ("[UNK]", "<unk>") if (found := self.tokenizer.token_to_id(token)) is not None]

    def encode(self, examples: Sequence[tuple[str, ...]], most_tokens: int | None = MAX_TOKENS) -> "TokenTable":
        """Tokenise examples of one or two texts each, keeping at most `most_tokens` of each text. None keeps all."""
        texts = [text for example in examples for text in example]
        pieces = []
        lengths: list[int] = []
        for start in range(0, len(texts), _CHUNK_TEXTS):
            rows = self._first_tokens(texts[start : start + _CHUNK_TEXTS], most_tokens or sys.maxsize)
            pieces.append(np.array([token for row in rows for token in row], dtype=np.int32))
            lengths += map(len, rows)
        return self._table(np.concatenate(pieces), np.array(lengths, dtype=np.int64).reshape(len(examples), -1))

    def encode_words(self, examples: Sequence[tuple[str, ...]]) -> "TokenTable":
        """Tokenise whole texts whose words have one space between, and find the first token of each word."""
        rows = []
        firsts = []
        for start in range(0, len(examples), _CHUNK_TEXTS):
            texts = [whole_characters(text) for (text,) in examples[start : start + _CHUNK_TEXTS]]
            for text, found in zip(texts, self.tokenizer.encode_batch(texts, add_special_tokens=False), strict=True):
                ends = np.array([end for _, end in found.offsets])
                # A word that the tokenizer drops, such as a zero-width space, takes its neighbour's token.
                firsts.append(ends.searchsorted(word_starts(text), "right").clip(max=max(len(ends) - 1, 0)))
                rows.append(np.array(found.ids, dtype=np.int32))
        return replace(self._table(np.concatenate(rows), sizes(ragged(rows))[:, None]), words=ragged(firsts))

    def encode_for(
        self,
        task: Task,
        inputs: Sequence[tuple[str, ...]],
        most_tokens: int | None,
        side_folds: np.ndarray | None = None,
    ) -> "TokenTable":
        if isinstance(task, WordLevel):
            return self.encode_words(inputs)
        return replace(self.encode(task.texts_in(inputs), most_tokens), offsets=task.offsets(inputs, side_folds))

    def _table(self, ids: np.ndarray, lengths: np.ndarray) -> "TokenTable":
        """`lengths` is shaped (examples, texts per example)."""
        return TokenTable(ids, lengths.cumsum().reshape(lengths.shape) - lengths, lengths, self.template)

    def _first_tokens(self, texts: Sequence[str], count: int, reach: int = _CHARACTERS_PER_TOKEN) -> list[list[int]]:
        """Each text's first `count` tokens. For a long text, only a sufficient prefix is tokenised."""
        starts = [whole_characters(text[: count * reach]) for text in texts]
        shortened = [row for row, text in enumerate(texts) if len(text) > count * reach]
        # `encode_batch_fast` gives no word ids, which the check on shortened texts needs.
        encode = self.tokenizer.encode_batch if shortened else self.tokenizer.encode_batch_fast
        encodings = encode(starts, add_special_tokens=False)
        rows = [encoding.ids[:count] for encoding in encodings]
        for row in shortened:
            words = [word or 0 for word in encodings[row].word_ids]  # only a special token has none
            if len(words) <= count or words[-1] - words[count] < _SPARE_WORDS:
                [rows[row]] = self._first_tokens([texts[row]], count, reach * 4)
        return rows


@dataclass(frozen=True)
class TokenTable:
    """Tokenised examples, stored as spans of the flat array `ids`, with no special tokens."""

    ids: np.ndarray
    starts: np.ndarray
    """Shaped (examples, texts per example), as `lengths` is."""
    lengths: np.ndarray
    template: Template
    words: np.ndarray | None = None
    """For tagging, a ragged array with the place in its text of each word's first token."""
    offsets: np.ndarray | None = None
    """What the task's side columns add to each example's scores."""

    @property
    def specials(self) -> tuple[tuple[int, ...], ...]:
        """The special tokens before each text, and those after the last."""
        return self.template.pair if self.lengths.shape[1] == 2 else self.template.single

    @property
    def sequence_lengths(self) -> np.ndarray:
        """Each example's token count, including special tokens and before truncation to `max_length`."""
        return self.lengths.sum(axis=1) + sum(map(len, self.specials))

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: np.ndarray | slice) -> "TokenTable":
        words = None if self.words is None else self.words[rows]
        offsets = None if self.offsets is None else self.offsets[rows]
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows], words=words, offsets=offsets)

    def by_example(self, values: np.ndarray) -> np.ndarray:
        """An entry per example, from one per example or, for tagging, one per word."""
        return values if self.words is None else cut(values, sizes(self.words))

    def followed_by(self, other: "TokenTable") -> "TokenTable":
        """Both must have been taken from one table, of texts that are not read by the word."""
        starts = np.concatenate([self.starts, other.starts])
        lengths = np.concatenate([self.lengths, other.lengths])
        offsets = None if self.offsets is None or other.offsets is None else np.vstack([self.offsets, other.offsets])
        return replace(self, starts=starts, lengths=lengths, offsets=offsets)

    def swapped(self, rows: np.ndarray | bool = True) -> "TokenTable":
        """The pairs with their two texts exchanged: all of them, or those where `rows` is true."""
        swap = np.reshape(rows, (-1, 1))
        starts = np.where(swap, self.starts[:, ::-1], self.starts)
        lengths = np.where(swap, self.lengths[:, ::-1], self.lengths)
        return replace(self, starts=starts, lengths=lengths)

    def apart(self) -> "TokenTable":
        """Split pairs into single-text examples: all the first texts, then all the second."""
        # (examples, texts per example) -> (texts per example * examples, 1)
        return replace(self, starts=self.starts.T.reshape(-1, 1), lengths=self.lengths.T.reshape(-1, 1), offsets=None)


@dataclass(frozen=True)
class LabelledTokens:
    tokens: TokenTable
    labels: np.ndarray
    weights: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> "LabelledTokens":
        weights = None if self.weights is None else self.weights[rows]
        return LabelledTokens(self.tokens.take(rows), self.labels[rows], weights)

    def followed_by(self, other: "LabelledTokens") -> "LabelledTokens":
        """Both must have been taken from one table."""
        weights = None if self.weights is None or other.weights is None else np.append(self.weights, other.weights)
        return LabelledTokens(self.tokens.followed_by(other.tokens), np.append(self.labels, other.labels), weights)
