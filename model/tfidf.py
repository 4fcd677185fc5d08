"""A linear model on the TF-IDF of words and word pairs, as a member of an ensemble.

Terms are known by their CRC-32.
"""

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Self

import numpy as np
import torch

from model.data.ragged import cut
from model.tasks.base import Task
from model.tasks.capabilities import WordLevel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Texts = Sequence[tuple[str, ...]]
MOST_CHARACTERS = 5_000
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese count by the character
TOKEN = rf"[^\W{_UNSPACED}]+|\S"
_ROWS_AT_ONCE = 10_000


def text_terms(text: str) -> list[str]:
    """
    >>> text_terms("Not bad!")
    ['not', 'bad', '!', 'not bad', 'bad !']
    """
    words = re.findall(TOKEN, text[:MOST_CHARACTERS].lower())
    return words + list(map(" ".join, pairwise(words)))


def word_terms(text: str) -> Iterator[list[str]]:
    """For each word: itself and its neighbours, their forms (`Aa` for "Paris"), and its first and last letters."""
    words = ["", *text.lower().split(" "), ""]
    forms = ["", *re.sub(r"[a-z]+", "a", re.sub(r"[A-Z]+", "A", re.sub(r"\d+", "0", text))).split(" "), ""]
    for place in range(1, len(words) - 1):
        near = (*words[place - 1 : place + 2], *forms[place - 1 : place + 2], words[place][:3], words[place][-3:])
        yield [f"{kind} {term}" for kind, term in enumerate(near)]


@dataclass(frozen=True)
class Documents:
    """The hashed terms of some texts or, for tagging, of their words. All first texts come before any second ones."""

    hashes: np.ndarray
    sizes: np.ndarray
    """The number of terms in each document."""

    @classmethod
    def of(cls, task: Task, rows: Texts) -> Self:
        documents: Iterable[list[str]]
        if isinstance(task, WordLevel):
            documents = (terms for (text,) in rows for terms in word_terms(text))
        else:
            documents = (text_terms(text) for column in zip(*task.texts_in(rows), strict=True) for text in column)
        hashes: list[int] = []
        sizes = []
        for terms in documents:
            hashes += [zlib.crc32(term.encode(errors="replace")) for term in terms]
            sizes.append(len(terms))
        return cls(np.array(hashes, np.uint32), np.array(sizes, np.int64))

    def counts(self, terms: np.ndarray) -> "csr_array":
        """How often each document has each of the sorted `terms`."""
        from scipy.sparse import csr_array  # other models predict without SciPy

        owners = np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)
        places = terms.searchsorted(self.hashes).clip(max=len(terms) - 1).astype(np.int32)
        is_known = terms[places] == self.hashes
        cells = owners[is_known], places[is_known]
        return csr_array((np.ones(is_known.sum()), cells), shape=(len(self.sizes), len(terms)))


def features(task: Task, documents: Documents, terms: np.ndarray, idf: np.ndarray) -> "csr_array":
    """A row for each example or word. A pair's vectors u and v give u, v, |u - v|, u * v and their cosine."""
    from scipy import sparse

    vectors = documents.counts(terms)
    if isinstance(task, WordLevel):
        return vectors
    vectors.data = (1 + np.log(vectors.data)) * idf[vectors.indices]
    vectors.data /= np.repeat(np.sqrt((vectors * vectors).sum(axis=1)), np.diff(vectors.indptr))
    if not task.paired:
        return vectors
    pairs = vectors.shape[0] // 2
    u, v = vectors[:pairs], vectors[pairs:]
    return sparse.hstack([u, v, abs(u - v), u * v, sparse.csr_array((u * v).sum(axis=1)[:, None])], "csr")


def by_row(task: Task, rows: Texts, values: np.ndarray) -> np.ndarray:
    """Values for each row of `features`, with an entry for each example."""
    return cut(values, np.array([text.count(" ") + 1 for (text,) in rows])) if isinstance(task, WordLevel) else values


@dataclass(frozen=True)
class TermWeights:
    """One task's model. It gives the scores that a network's last layer would."""

    terms: np.ndarray
    """The sorted hashes of the terms that it knows."""
    idf: np.ndarray
    weight: np.ndarray
    """Shaped (features, outputs)."""
    bias: np.ndarray

    def predict(self, task: Task, rows: Texts) -> np.ndarray:
        """The task's outputs, with an entry per example."""
        parts = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
        vectors = (features(task, Documents.of(task, part), self.terms, self.idf) for part in parts)
        scores = np.concatenate([part.astype(np.float32) @ self.weight + self.bias for part in vectors])
        if (offsets := task.offsets(rows)) is not None:
            scores += offsets
        return by_row(task, rows, task.outputs(torch.from_numpy(scores)).numpy())


@dataclass(frozen=True, eq=False)
class Tfidf:
    """A member that has no encoder. `weights` are by the task's name."""

    tasks: list[Task]
    weights: dict[str, TermWeights]

    def trains(self, task: Task) -> bool:
        return True

    def tensors(self) -> dict[str, np.ndarray]:
        """For the weights file. Tasks go by their place."""
        by_task = (vars(self.weights[task.name]) for task in self.tasks)
        return {f"{index}.{name}": array for index, arrays in enumerate(by_task) for name, array in arrays.items()}

    @classmethod
    def from_tensors(cls, tasks: list[Task], tensors: dict[str, np.ndarray]) -> Self:
        names = TermWeights.__dataclass_fields__
        weights = {
            task.name: TermWeights(**{name: tensors[f"{index}.{name}"] for name in names})
            for index, task in enumerate(tasks)
        }
        return cls(tasks, weights)
