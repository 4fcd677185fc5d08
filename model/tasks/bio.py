"""BIO tags as numbers: 0 is outside, and the entity type t begins with 2t + 1 and goes on with 2t + 2."""

import numpy as np

from model.data.ragged import sizes


def entity_bounds(tags: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The start, end and type of each entity in a valid sequence, or in several that are joined end to end.

    >>> [column.tolist() for column in entity_bounds(np.array([1, 2, 1, 0, 3]))]
    [[0, 2, 4], [2, 3, 5], [0, 0, 1]]
    """
    starts = np.flatnonzero(tags % 2)
    breaks = np.append(np.flatnonzero(~_goes_on(tags)), len(tags))
    return starts, breaks[breaks.searchsorted(starts, "right")], tags[starts] // 2


def likeliest_tags(probabilities: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The likeliest valid tags of sentences of these lengths, from probabilities shaped (words, tags).

    >>> likeliest_tags(np.array([[0.5, 0.4, 0.1], [0.1, 0.1, 0.8]]), np.array([2])).tolist()
    [1, 2]
    """
    tags = probabilities.argmax(axis=1)
    firsts = lengths.cumsum() - lengths
    before = np.roll(tags, 1)
    before[firsts] = 0
    is_stray = _goes_on(tags) & (before != tags) & (before != tags - 1)
    # Where each word's own likeliest tag makes a valid sequence, no other can beat it.
    if len(broken := np.unique(firsts.searchsorted(np.flatnonzero(is_stray), "right") - 1)):
        _viterbi(np.log(probabilities.clip(1e-30)), firsts[broken], lengths[broken], tags)
    return tags


def entity_tallies(decisions: np.ndarray, labels: np.ndarray, types: int) -> np.ndarray:
    """For ragged arrays of tags: the right, given and true entities, shaped (3, rows, types)."""
    row_of = np.repeat(np.arange(len(labels)), sizes(labels))
    given, true = (np.stack(entity_bounds(np.concatenate(rows)), axis=1) for rows in (decisions, labels))
    _, in_given, in_true = np.intersect1d(given[:, 0], true[:, 0], assume_unique=True, return_indices=True)
    right = given[in_given][(given[in_given] == true[in_true]).all(axis=1)]
    counts = np.zeros((3, len(labels), types), dtype=np.int32)
    for table, entities in zip(counts, (right, given, true), strict=True):
        np.add.at(table, (row_of[entities[:, 0]], entities[:, 2]), 1)
    return counts


def _goes_on(tags: np.ndarray) -> np.ndarray:
    return (tags > 0) & (tags % 2 == 0)


def _viterbi(scores: np.ndarray, firsts: np.ndarray, lengths: np.ndarray, tags: np.ndarray) -> None:
    """Write the best valid path of each of these sentences into `tags`. All of them advance a word at a time."""
    inner = np.arange(2, scores.shape[1], 2)
    totals = scores[firsts]
    came_from = np.zeros(scores.shape, dtype=np.int32)
    totals[:, inner] = -np.inf
    for place in range(1, lengths.max()):
        rows = np.flatnonzero(lengths > place)
        so_far = totals[rows]
        words = firsts[rows] + place
        came_from[words] = so_far.argmax(axis=1)[:, None]
        came_from[words[:, None], inner] = np.where(so_far[:, inner - 1] >= so_far[:, inner], inner - 1, inner)
        totals[rows] = np.take_along_axis(so_far, came_from[words], axis=1) + scores[words]
    tags[firsts + lengths - 1] = totals.argmax(axis=1)
    for place in range(lengths.max() - 1, 0, -1):
        words = firsts[lengths > place] + place
        tags[words - 1] = came_from[words, tags[words]]
