"""Picks the rows that are most worth labelling: the least certain, spread out by k-means (Zhdanov, 2019)."""

import heapq
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from model.data.examples import text_hashes
from model.errors import InputError
from model.tasks.base import Task
from model.tfidf import TOKEN

MOST_SUGGESTED = 5_000
CANDIDATES_PER_ROW = 5
_ITERATIONS = 20


class Candidate(NamedTuple):
    row: int
    cells: tuple[str, ...]
    uncertainty: float
    key: int
    """A hash that copies of a row share. It settles ties at random, as when a model has no measure of its doubt."""


def check_count(count: int) -> None:
    if not isinstance(count, int | np.integer) or not 1 <= count <= MOST_SUGGESTED:
        raise InputError(f"The count must be from 1 to {MOST_SUGGESTED:,}. Label those, train again, and ask for more.")


def candidates(
    task: Task,
    chunks: Iterable[Sequence[tuple[str, ...]]],
    labelled: Sequence[int] | np.ndarray,
    outputs: Callable[[list[tuple[str, ...]]], list[np.ndarray]],
) -> Iterator[list[Candidate]]:
    """Of each chunk, the rows that have a text whose hash is not among `labelled`. `outputs` gives the members'."""
    start = 0
    for rows in chunks:
        inputs = [task.input_of(cells[: len(task.text + task.side_names)]) for cells in rows]
        is_new = ~np.isin(text_hashes(task.texts_in(inputs)), labelled)
        if places := [place for place in np.flatnonzero(is_new).tolist() if task.can_read(inputs[place])]:
            wanted = [inputs[place] for place in places]
            found = zip(places, task.uncertainty(outputs(wanted)).tolist(), text_hashes(wanted).tolist(), strict=True)
            yield [Candidate(start + place, rows[place], uncertainty, key) for place, uncertainty, key in found]
        start += len(rows)


def least_certain(chunks: Iterable[Iterable[Candidate]], count: int) -> list[Candidate]:
    """Those to choose `count` rows from, with one copy of each and the least certain first."""
    pool: list[Candidate] = []
    for chunk in chunks:
        distinct = {candidate.key: candidate for candidate in reversed([*pool, *chunk])}
        pool = heapq.nlargest(CANDIDATES_PER_ROW * count, distinct.values(), key=attrgetter("uncertainty", "key"))
    return pool


def word_vectors(texts: Sequence[str]) -> np.ndarray:
    """For a model with no encoder: the texts' words, hashed into as many places as an encoder's vectors have."""
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(n_features=1024, token_pattern=TOKEN, dtype=np.float32).transform(texts).toarray()


def spread_out(vectors: np.ndarray, uncertainties: Sequence[float], count: int) -> list[int]:
    """The places of `count` rows, one near the centre of each cluster. The rows come with the least certain first."""
    from sklearn.cluster import KMeans  # it takes a second to import
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.metrics import pairwise_distances_argmin
    from sklearn.preprocessing import normalize

    directions = normalize(vectors)
    clusters = KMeans(count, max_iter=_ITERATIONS, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of rows with one vector
        clusters.fit(directions, sample_weight=np.add(uncertainties, 1e-6))
    nearest = pairwise_distances_argmin(clusters.cluster_centers_, directions).tolist()
    # Where two centres share a row, the least certain of the others takes the free place.
    return sorted(list(dict.fromkeys([*nearest, *range(len(uncertainties))]))[:count])
