"""Fits TF-IDF with a linear support vector machine, or with ridge regression."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from model.baselines.linear import Linear, best_fit, with_offsets
from model.data.examples import Examples
from model.data.folds import Fold
from model.data.ragged import flat
from model.tasks.base import Task
from model.tfidf import MOST_CHARACTERS, Documents, TermWeights, by_row, features

_STRENGTHS = (0.1, 0.3, 1.0)
_LOG_ODDS_PER_MARGIN = 4
_NEVER = -1000.0  # the score of a class that no training row has
_NO_TERM = np.uint32(0)  # keeps a vocabulary from being empty
_MOST_ROWS = 100_000
_MOST_PASSES = 50
_FEWEST_ROWS = 2_000
_CHARACTERS_PER_SECOND = 500_000
# A model per class is fitted, so time grows with rows times classes, and memory with terms times classes.
_MOST_ROW_CLASSES = 5_000_000
_MOST_WEIGHTS = 10_000_000


def tfidf_rows(task: Task, train: Examples, seconds: float = math.inf) -> int:
    """How many of a task's training rows to fit to, in about `seconds` at most."""
    characters = np.mean([sum(min(len(text), MOST_CHARACTERS) for text in row) for row in train.at_most(1000).texts])
    affordable = max(seconds * _CHARACTERS_PER_SECOND / characters, _FEWEST_ROWS)
    answers = len(flat(train.labels)) / len(train)  # a row's words, for tagging
    most = min(_MOST_ROWS, _MOST_ROW_CLASSES // max(len(task.classes), 1)) / answers
    return math.ceil(min(len(train), most, affordable))


def fit_tfidf(
    task: Task,
    train: Examples,
    dev: Examples,
    folds: Sequence[Fold] = (),
    between_parts: Callable[[], None] = lambda: None,
) -> tuple[TermWeights, np.ndarray]:
    """A model whose penalty is chosen on dev, and its dev outputs. `between_parts` may raise an error to give up."""
    if train.labels.ndim > 1:
        fit = _labeller
    elif task.classes:
        fit = _classifier
    else:
        fit = _regressor
    vocabularies = []

    def path(fold: Fold) -> Iterator[tuple[Linear, np.ndarray]]:
        rows = train.take(fold.train)
        held_out = dev.take(fold.dev).texts
        documents = Documents.of(task, rows.texts)
        vocabularies.append(_vocabulary(documents, _MOST_WEIGHTS // max(len(task.classes), 1)))
        known = features(task, documents, *vocabularies[-1])
        new = features(task, Documents.of(task, held_out), *vocabularies[-1])
        for strength in _STRENGTHS:
            between_parts()
            model = fit(task, known, flat(rows.labels), strength)
            yield model, by_row(task, held_out, new @ model.weight + model.bias)

    found = best_fit(task, dev.labels, len(train), folds, path, stops_early=False)
    found = with_offsets(task, found, task.offsets(dev.inputs, dev.side_folds if folds else None), dev.labels)
    terms, idf = vocabularies[-1]  # the fit to every row comes last
    return TermWeights(terms, idf, *found.model), found.outputs


def _vocabulary(documents: Documents, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The `most` commonest terms, sorted, and their smoothed inverse document frequencies.

    A term of one text alone is left out, since that text could be pieced together from its word pairs.
    """
    terms = np.union1d(documents.hashes, [_NO_TERM])
    frequencies = np.bincount(documents.counts(terms).indices, minlength=len(terms))
    commonest = np.argsort(-frequencies, kind="stable")[:most]
    kept = np.union1d(commonest[frequencies[commonest] > 1], [0])
    return terms[kept], (1 + np.log((1 + len(documents.sizes)) / (1 + frequencies[kept]))).astype(np.float32)


def _classifier(task: Task, vectors: csr_array, labels: np.ndarray, strength: float) -> Linear:
    model = _blank(task, vectors)
    classes = np.unique(labels)
    model.bias[classes] = 0
    if len(classes) > 1:
        weight, bias = _support_vectors(vectors, labels, strength)
        sides = np.array([-0.5, 0.5]) if len(classes) == 2 else 1  # two classes share one machine
        model.weight[:, classes] = weight * sides
        model.bias[classes] = bias * sides
    return model


def _labeller(task: Task, vectors: csr_array, labels: np.ndarray, strength: float) -> Linear:
    """A machine for each label that some rows have and some lack."""
    model = _blank(task, vectors)
    model.bias[labels.all(axis=0)] = -_NEVER
    for index in np.flatnonzero(labels.any(axis=0) & ~labels.all(axis=0)):
        model.weight[:, [index]], model.bias[[index]] = _support_vectors(vectors, labels[:, index], strength)
    return model


def _blank(task: Task, vectors: csr_array) -> Linear:
    size = task.output_size({})
    return Linear(np.zeros((vectors.shape[1], size), np.float32), np.full(size, _NEVER, np.float32))


def _support_vectors(vectors: csr_array, labels: np.ndarray, strength: float) -> Linear:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        # The primal solver, which is the default for more rows than terms, can take hours.
        fitted = LinearSVC(C=strength, dual=True, tol=0.01, max_iter=_MOST_PASSES, random_state=0).fit(vectors, labels)
    return Linear(_LOG_ODDS_PER_MARGIN * fitted.coef_.T, _LOG_ODDS_PER_MARGIN * fitted.intercept_)


def _regressor(task: Task, vectors: csr_array, labels: np.ndarray, strength: float) -> Linear:
    fitted = Ridge(alpha=1 / (2 * strength)).fit(vectors, (labels - task.mean) / task.deviation)
    return Linear(fitted.coef_[:, None], np.array([fitted.intercept_]))
