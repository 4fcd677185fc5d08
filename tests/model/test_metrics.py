import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from model.objectives.metrics import baseline, failure_reason, metrics_for, problem_with, score, with_means
from model.tasks.classification import Classification
from model.tasks.regression import Regression

CLASSES = Classification(name="c", text=["t"], classes=["x", "y"], class_counts=[1, 2])
VALUES = Regression(name="v", text=["t"], mean=2, deviation=50)
REFERENCES = {
    "accuracy": lambda y, p: reference.accuracy_score(y, p.argmax(1)),
    "f1": lambda y, p: reference.f1_score(y, p.argmax(1)),
    "macro_f1": lambda y, p: reference.f1_score(y, p.argmax(1), average="macro"),
    "matthews": lambda y, p: reference.matthews_corrcoef(y, p.argmax(1)),
    "auroc": lambda y, p: reference.roc_auc_score(y, p[:, 1] if p.shape[1] == 2 else p, multi_class="ovr"),
    "pearson": lambda y, p: stats.pearsonr(y, p).statistic,
    "spearman": lambda y, p: stats.spearmanr(y, p).statistic,
    "rmse": reference.root_mean_squared_error,
    "mae": reference.mean_absolute_error,
}


def with_metric(task, metric, **changes):
    return task.model_copy(update={"metric": metric, **changes})


@pytest.mark.parametrize("name", sorted({*metrics_for(CLASSES), *metrics_for(VALUES)}))
@given(seed=st.integers(0, 999), classes=st.integers(2, 5))
def test_metrics_match_scikit_learn_and_scipy(name, seed, classes):
    random = np.random.default_rng(seed)
    classes = 2 if name == "f1" else classes
    labels = random.permutation(np.arange(40) % classes)
    if name in VALUES.metric_names:
        task = with_metric(VALUES, name)
        predictions = random.integers(0, 9, 40) / 2  # with ties
    else:
        task = with_metric(CLASSES, name, classes=list("abcde")[:classes])
        predictions = random.dirichlet(np.ones(classes), 12)[random.integers(0, 12, 40)]
    assert score(task, task.combine([predictions]), labels) == pytest.approx(REFERENCES[name](labels, predictions))


def test_baselines_by_hand():
    labels = np.array([0, 0, 0, 1])
    assert [baseline(with_metric(CLASSES, name), labels) for name in (None, "auroc", "matthews")] == [0.25, 0.5, 0]
    assert [baseline(with_metric(VALUES, name), labels) for name in (None, "mae")] == [0, 1.75]


def test_overall_scores_by_hand():
    means = with_means([CLASSES, VALUES], {"c": 0.8, "v": 0.4})
    assert (means["mean"], means["mean_rescaled"]) == pytest.approx((0.6, 0.75))
    # An error of 10 on labels that deviate by 50 counts as 0.8, three times over.
    assert with_means([CLASSES, with_metric(VALUES, "rmse", importance=3)], {"c": 0.4, "v": 10})[
        "mean"
    ] == pytest.approx(0.7)


def test_a_metric_must_fit_its_task():
    assert "not a metric for a classification" in problem_with(with_metric(CLASSES, "rmse"))
    assert "classes: [negative, positive]" in problem_with(with_metric(CLASSES, "f1"))


def test_a_model_that_predicts_one_value_has_a_failure_reason():
    varied = np.array([[0.9, 0.1], [0.2, 0.8]])
    assert failure_reason([CLASSES, VALUES], {"c": varied, "v": np.array([1.0, 2.0])}) is None
    assert "one value for every row of v" in failure_reason([CLASSES, VALUES], {"c": varied, "v": np.ones(2)})
    assert "NaN" in failure_reason([VALUES], {"v": np.array([1.0, math.nan])})
