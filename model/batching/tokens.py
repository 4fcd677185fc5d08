"""Tokenises text once, into flat arrays that any batch can be cut from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter

import numpy as np
from tokenizers import Encoding, Tokenizer

MAX_TOKENS = 512
_CHUNK_TEXTS = 2_000
_FIRST_CHARACTERS = 5_000  # in English, about twice MAX_TOKENS
_SPARE_WORDS = 64  # a cut can change the tokens just before it, as when it splits an added token


def whole_characters(text: str) -> str:
    """Replace lone UTF-16 surrogates, such as half of a truncated emoji, with U+FFFD. Tokenizers reject them."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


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
            for side, group in groupby(zip(encoding.sequence_ids, encoding.ids, strict=True), key=itemgetter(0)):
                if side is None:
                    runs[-1] += [token for _, token in group]
                else:
                    runs.append([])
            return tuple(map(tuple, runs))

        pair = self.tokenizer.encode("a", "b")
        return Template(special_runs(self.tokenizer.encode("a")), special_runs(pair), pair.type_ids[-1])

    @property
    def unknown_ids(self) -> list[int]:
        return [found for token in ("[UNK]", "<unk>") if (found := self.tokenizer.token_to_id(token)) is not None]

    def encode(self, examples: Sequence[tuple[str, ...]]) -> "TokenTable":
        """Tokenise examples of one or two texts each, keeping at most `MAX_TOKENS` tokens of each text."""
        texts = [text for example in examples for text in example]
        pieces = []
        lengths: list[int] = []
        for start in range(0, len(texts), _CHUNK_TEXTS):
            rows = self._first_tokens(texts[start : start + _CHUNK_TEXTS])
            pieces.append(np.array([token for row in rows for token in row], dtype=np.int32))
            lengths += map(len, rows)
        sizes = np.array(lengths, dtype=np.int64)
        return TokenTable(
            ids=np.concatenate(pieces),
            starts=(sizes.cumsum() - sizes).reshape(len(examples), -1),  # (examples, texts per example)
            lengths=sizes.reshape(len(examples), -1),  # (examples, texts per example)
            template=self.template,
        )

    def _first_tokens(self, texts: Sequence[str], characters: int = _FIRST_CHARACTERS) -> list[list[int]]:
        """Each text's first `MAX_TOKENS` tokens. For a long text, only a sufficient prefix is tokenised."""
        starts = [whole_characters(text[:characters]) for text in texts]
        cut = [row for row, text in enumerate(texts) if len(text) > characters]
        # `encode_batch_fast` gives no word ids, which the check on cut texts needs.
        encode = self.tokenizer.encode_batch if cut else self.tokenizer.encode_batch_fast
        encodings = encode(starts, add_special_tokens=False)
        rows = [encoding.ids[:MAX_TOKENS] for encoding in encodings]
        for row in cut:
            words = [word or 0 for word in encodings[row].word_ids]  # only a special token has none
            if len(words) <= MAX_TOKENS or words[-1] - words[MAX_TOKENS] < _SPARE_WORDS:
                [rows[row]] = self._first_tokens([texts[row]], characters * 4)
        return rows


@dataclass(frozen=True)
class TokenTable:
    """Tokenised examples, stored as spans of the flat array `ids`, with no special tokens."""

    ids: np.ndarray
    starts: np.ndarray
    """Shaped (examples, texts per example), as `lengths` is."""
    lengths: np.ndarray
    template: Template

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
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])

    def apart(self) -> "TokenTable":
        """Split pairs into single-text examples: all the first texts, then all the second."""
        # (examples, texts per example) -> (texts per example * examples, 1)
        return replace(self, starts=self.starts.T.reshape(-1, 1), lengths=self.lengths.T.reshape(-1, 1))


@dataclass(frozen=True)
class LabelledTokens:
    tokens: TokenTable
    labels: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "LabelledTokens":
        return LabelledTokens(self.tokens.take(rows), self.labels[rows])
