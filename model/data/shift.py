"""Tells whether new rows differ from those that a model was scored on, in their words or in their classes."""

from collections.abc import Sequence

import numpy as np

from model.data.examples import evenly_spaced

_FEWEST_ROWS = 50
MOST_ROWS = 1_000
_MOST_CHARACTERS = 2_000
_TELLING_AUROC = 0.7
_CHANCE_DEVIATIONS = 4
_WORDS_SHOWN = 3
_TELLING_SHARE = 0.1


def describe_shift(known: Sequence[tuple[str, ...]], new: Sequence[tuple[str, ...]], subject: str) -> str | None:
    """A warning if the `new` rows, called `subject`, are plainly unlike the `known` dev rows. It quotes a few words.

    This is a classifier two-sample test (Lopez-Paz and Oquab, 2017).
    """
    known, new = (_sample(rows) for rows in (known, new))
    if min(len(known), len(new)) < _FEWEST_ROWS:
        return None
    from sklearn.feature_extraction.text import TfidfVectorizer  # it takes a second to import
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    rows = [*known, *new]
    is_new = np.arange(len(rows)) >= len(known)
    vectoriser = TfidfVectorizer(token_pattern=r"#?\w+|\S", sublinear_tf=True)
    vectors = vectoriser.fit_transform(" ".join(row)[:_MOST_CHARACTERS] for row in rows)
    classifier = LogisticRegression(class_weight="balanced")
    splitter = StratifiedKFold(3, shuffle=True, random_state=0)
    scores = cross_val_predict(classifier, vectors, is_new, cv=splitter, method="decision_function")
    auroc = roc_auc_score(is_new, scores)
    by_chance = np.sqrt((1 / len(known) + 1 / len(new)) / 12)
    if auroc < max(_TELLING_AUROC, 0.5 + _CHANCE_DEVIATIONS * by_chance):
        return None
    telling = np.argsort(-classifier.fit(vectors, is_new).coef_[0])[:_WORDS_SHOWN]
    words = ", ".join(repr(word[:40]) for word in vectoriser.get_feature_names_out()[telling])
    return (
        f"{subject} differ from the dev rows: their words alone tell them apart, with an AUROC of {auroc:.2f}. "
        f"They have more of {words}. The score to expect may not hold for them."
    )


def describe_class_shift(known: np.ndarray, new: np.ndarray, classes: Sequence[str], subject: str) -> str | None:
    """A warning if one of `classes` is plainly commoner or rarer in the `new` labels than in the `known` ones."""
    if min(len(known), len(new)) < _FEWEST_ROWS:
        return None
    # A test label that training lacks is negative.
    before, after = (np.bincount(own[own >= 0], minlength=len(classes)) / len(own) for own in (known, new))
    pooled = np.average([before, after], axis=0, weights=[len(known), len(new)])
    by_chance = np.sqrt(pooled * (1 - pooled) * (1 / len(known) + 1 / len(new)))
    excess = np.abs(after - before) - np.maximum(_TELLING_SHARE, _CHANCE_DEVIATIONS * by_chance)
    moved = int(excess.argmax())
    if excess[moved] < 0:
        return None
    return (
        f"{subject} differ from the dev rows: {after[moved]:.0%} are of the class {classes[moved]!r}, against "
        f"{before[moved]:.0%} of dev. The score to expect may not hold for them."
    )


def _sample(rows: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Rows with different first texts: a classifier would recognise a repeat, such as one premise of many pairs."""
    spread = (rows[index] for index in evenly_spaced(MOST_ROWS, len(rows)))
    return list({row[0]: row for row in spread}.values())
