"""TF-IDF of words and word pairs, with a linear support vector machine or ridge regression.

For tagging, a word's terms are itself, its form and its neighbours.
"""

import math
import re
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from model.data.examples import Examples
from model.data.ragged import cut, flat, sizes
from model.objectives import metrics
from model.tasks.base import Task
from model.tasks.capabilities import WordLevel

_STRENGTHS = (0.1, 0.3, 1.0)
_LOG_ODDS_PER_MARGIN = 4
_MOST_ROWS = 100_000
_MOST_CHARACTERS = 5_000
_MOST_PASSES = 50
_FEWEST_ROWS = 2_000
_CHARACTERS_PER_SECOND = 500_000
# A model per class is fitted, so time grows with rows times classes, and memory with terms times classes.
_MOST_ROW_CLASSES = 5_000_000
_MOST_WEIGHTS = 10_000_000
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese count by the character
_TOKEN = rf"[^\W{_UNSPACED}]+|\S"
Features = Callable[[Examples], sparse.spmatrix]


def tfidf_rows(task: Task, train: Examples, seconds: float = math.inf) -> int:
    """How many of a task's training rows to fit to, in about `seconds` at most."""
    characters = np.mean([sum(min(len(text), _MOST_CHARACTERS) for text in row) for row in train.at_most(1000).texts])
    affordable = max(seconds * _CHARACTERS_PER_SECOND / characters, _FEWEST_ROWS)
    answers = len(flat(train.labels)) / len(train)  # a row's words, for tagging
    most = min(_MOST_ROWS, _MOST_ROW_CLASSES // max(len(task.classes), 1)) / answers
    return math.ceil(min(len(train), most, affordable))


def fit_tfidf(
    task: Task, train: Examples, dev: Examples, between_parts: Callable[[], None] = lambda: None
) -> Callable[[Examples], np.ndarray]:
    """Fit a model whose penalty is chosen on dev. `between_parts` may raise an error to give the work up.

    Returns:
        A function from examples to their probabilities or values.
    """
    terms = _MOST_WEIGHTS // max(len(task.classes), 1)
    known, features = (_word_features if isinstance(task, WordLevel) else _text_features)(train, terms)
    if train.labels.ndim > 1:
        fit = _labeller
    elif task.classes:
        fit = _classifier
    else:
        fit = _regressor

    def by_row(outputs: np.ndarray, examples: Examples) -> np.ndarray:
        return cut(outputs, sizes(examples.labels)) if isinstance(task, WordLevel) else outputs

    held_out = features(dev)
    fits = []
    for strength in _STRENGTHS:
        between_parts()
        predict = fit(task, known, flat(train.labels), strength)
        merit = metrics.normalised_score(task, metrics.score_outputs(task, by_row(predict(held_out), dev), dev.labels))
        fits.append((-math.inf if math.isnan(merit) else merit, predict))
    _, best = max(fits, key=lambda fit: fit[0])
    return lambda examples: by_row(best(features(examples)), examples)


def _text_features(train: Examples, terms: int) -> tuple[sparse.spmatrix, Features]:
    """The features of the training rows, and a function that gives those of other rows."""
    vectoriser = TfidfVectorizer(
        preprocessor=lambda text: text[:_MOST_CHARACTERS].lower(),
        token_pattern=_TOKEN,
        ngram_range=(1, 2),
        sublinear_tf=True,
        max_features=terms,
    )
    stacked = vectoriser.fit_transform(text for column in zip(*train.texts, strict=True) for text in column)
    known = _joined([stacked[start : start + len(train)] for start in range(0, stacked.shape[0], len(train))])
    return known, lambda examples: _joined(
        [vectoriser.transform(column) for column in zip(*examples.texts, strict=True)]
    )


def _word_features(train: Examples, terms: int) -> tuple[sparse.spmatrix, Features]:
    """As `_text_features`, with a row for each word."""
    vectoriser = TfidfVectorizer(analyzer=list, max_features=terms, norm=None, use_idf=False)
    return vectoriser.fit_transform(_word_terms(train)), lambda examples: vectoriser.transform(_word_terms(examples))


def _word_terms(examples: Examples) -> Iterator[list[str]]:
    for (text,) in examples.texts:
        words = ["", *text.lower().split(" "), ""]
        forms = ["", *re.sub(r"[a-z]+", "a", re.sub(r"[A-Z]+", "A", re.sub(r"\d+", "0", text))).split(" "), ""]
        for place in range(1, len(words) - 1):
            near = (*words[place - 1 : place + 2], *forms[place - 1 : place + 2], words[place][:3], words[place][-3:])
            yield [f"{kind} {term}" for kind, term in enumerate(near)]


def _joined(columns: list[sparse.spmatrix]) -> sparse.spmatrix:
    """A pair has each text's terms, their difference, those in common, and the cosine."""
    if len(columns) == 1:
        return columns[0]
    u, v = columns
    return sparse.hstack([u, v, abs(u - v), u.multiply(v), np.asarray(u.multiply(v).sum(axis=1))], "csr")


def _classifier(
    task: Task, features: sparse.spmatrix, labels: np.ndarray, strength: float
) -> Callable[[sparse.spmatrix], np.ndarray]:
    fitted = _support_vectors(features, labels, strength)

    def predict(rows: sparse.spmatrix) -> np.ndarray:
        found = fitted.decision_function(rows)
        margins = np.full((rows.shape[0], task.output_size({})), -np.inf, np.float32)  # a sample may lack a class
        margins[:, fitted.classes_] = np.stack([-found, found], axis=1) if found.ndim == 1 else found
        return special.softmax(margins, axis=1)

    return predict


def _labeller(
    task: Task, features: sparse.spmatrix, labels: np.ndarray, strength: float
) -> Callable[[sparse.spmatrix], np.ndarray]:
    """A machine for each label that some rows have and some lack."""
    varying = np.flatnonzero(labels.any(axis=0) & ~labels.all(axis=0))
    fitted = {index: _support_vectors(features, labels[:, index], strength) for index in varying}

    def predict(rows: sparse.spmatrix) -> np.ndarray:
        probabilities = np.tile(labels[0].astype(np.float32), (rows.shape[0], 1))
        for index, machine in fitted.items():
            probabilities[:, index] = special.expit(_LOG_ODDS_PER_MARGIN * machine.decision_function(rows))
        return probabilities

    return predict


def _support_vectors(features: sparse.spmatrix, labels: np.ndarray, strength: float) -> LinearSVC:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        # The primal solver, which is the default for more rows than terms, can take hours.
        return LinearSVC(C=strength, dual=True, tol=0.01, max_iter=_MOST_PASSES, random_state=0).fit(features, labels)


def _regressor(
    task: Task, features: sparse.spmatrix, labels: np.ndarray, strength: float
) -> Callable[[sparse.spmatrix], np.ndarray]:
    fitted = Ridge(alpha=1 / (2 * strength)).fit(features, labels)
    return lambda rows: fitted.predict(rows).clip(*task.label_range)
