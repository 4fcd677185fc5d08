"""Calibration, and thresholds for abstaining."""

import numpy as np
import pandas as pd
import pytest

import model
from model.ensemble.confidence import Confidence, for_class, for_precision, for_texts
from model.errors import InputError
from model.export import onnx_predict
from model.predictor import Predictor
from model.tasks.calibration import calibrated, tempered
from model.tasks.classification import Classification
from model.tasks.multilabel import MultiLabel

TASK = Classification(name="t", text=["text"], classes=["a", "b", "other"])


def sure_of_a(*probabilities):
    return [np.array([[share, (1 - share) / 2, (1 - share) / 2] for share in probabilities])]


def test_an_overconfident_model_gets_its_true_probabilities_back_and_decides_as_before():
    random = np.random.default_rng(0)
    true = random.dirichlet([0.7] * 3, 8000)
    labels = (true.cumsum(axis=1) < random.random((8000, 1))).sum(axis=1)
    outputs = [tempered(true, 1 / 3)]
    task = calibrated(TASK, [outputs[0][:4000]], labels[:4000])
    before, after = (variant.combine([outputs[0][4000:]]) for variant in (TASK, task))
    assert task.temperature == pytest.approx(3, rel=0.1)
    assert (before.decisions == after.decisions).all()
    assert Confidence.of(task, after, labels[4000:]).calibration_error < 0.03
    assert Confidence.of(TASK, before, labels[4000:]).calibration_error > 0.15


def test_a_few_rows_with_no_mistake_do_not_make_it_certain():
    outputs = sure_of_a(*[0.8] * 10)
    assert calibrated(TASK, outputs, np.zeros(10, int)).combine(outputs).probabilities.max() < 0.99


def test_inflated_label_probabilities_are_brought_down_and_the_same_labels_are_given():
    random = np.random.default_rng(0)
    plain = MultiLabel(name="t", text=["text"], classes=[*"ab"], thresholds=[0.6, 0.8])
    true = random.beta(1, 4, (4000, 2))
    labels = random.random(true.shape) < true
    outputs = [5 * true / (1 + 4 * true)]
    combined = calibrated(plain, outputs, labels).combine(outputs)
    assert combined.probabilities == pytest.approx(true, abs=0.04)
    assert (combined.decisions == plain.combine(outputs).decisions).all()


def test_thresholds_by_hand():
    outputs = sure_of_a(0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
    labels = np.array([2, 2, 0, 0, 0, 0])
    dev = TASK.combine(outputs)
    precise = for_precision(TASK, dev, labels, 0.8)  # four right, and one that is counted as wrong
    assert precise.abstentions(dev).tolist() == [True, True, False, False, False, False]
    assert (Confidence.of(precise, dev, labels).answered, Confidence.of(precise, dev, labels).precision) == (4 / 6, 1)
    with pytest.raises(InputError, match=r"most that they support is 0\.8"):
        for_precision(TASK, dev, labels, 0.9)
    scoped = for_class(TASK, dev, labels, "other")
    assert (scoped.combine(outputs).decisions == labels).all()
    assert Confidence.of(scoped, scoped.combine(outputs), labels).out_of_scope_f1 == 1
    assert for_texts(TASK, dev, TASK.combine(sure_of_a(0.35, 0.36))).least_confidence == pytest.approx(0.38)
    mixed_up = np.array([2, 0, 0, 0, 2, 0])
    rare, common = (for_class(TASK, dev, mixed_up, "other", share).combine(outputs) for share in (0.1, 0.9))
    assert [(combined.decisions == 2).sum() for combined in (rare, common)] == [1, 5]
    with pytest.raises(InputError, match="No dev row"):
        for_class(TASK, dev, labels, "b")


def test_a_saved_model_abstains_on_the_same_rows(mixed_member, mixed, tmp_path):
    texts = ["", *(text for (text,) in mixed[0].dev.texts)]
    warm = Predictor([mixed_member], tuning={"about": {"temperature": 3.0}}).predict(texts, "about")
    confidence = warm.filter(like="probability_").max(axis=1)
    least = float(confidence.drop_duplicates().sort_values().iloc[9:11].mean())
    Predictor([mixed_member], tuning={"about": {"temperature": 3.0, "least_confidence": least}}).save(
        tmp_path / "model"
    )
    loaded = model.load(tmp_path / "model")
    frame = loaded.predict(texts, "about")
    assert frame["abstained"].tolist() == (confidence < least).tolist()
    pd.testing.assert_series_equal(frame["prediction"], warm["prediction"].mask(confidence < least))


def test_a_votes_probabilities_are_those_that_decided_it_in_an_export_too():
    members = [np.array([[first, 1 - first, 0], [0.9, 0.1, 0]]) for first in (0.6, 0.7, 0.1)]
    members[2][1] = [0.3, 0.7, 0]
    combined = TASK.combine(members, "vote")
    assert combined.decisions.tolist() == [0, 0]
    assert combined.probabilities == pytest.approx(np.array([[0.65, 0.35, 0], [0.7, 0.3, 0]]))

    members = np.random.default_rng(0).dirichlet([1] * 3, (4, 500))
    combined = TASK.with_tuning({"temperature": 2.0}).combine(members, "vote")
    assert (combined.decisions != TASK.combine(members, "mean").decisions).any()
    assert (combined.decisions == combined.probabilities.argmax(axis=1)).all()
    assert tempered(onnx_predict._vote(members), 2.0) == pytest.approx(combined.probabilities)


def test_calibration_seldom_touches_a_model_that_needs_none_and_never_raises_its_error():
    random = np.random.default_rng(0)
    changed = 0
    for _ in range(40):
        true = random.dirichlet([0.7] * 3, 60)
        labels = (true.cumsum(axis=1) < random.random((60, 1))).sum(axis=1)
        task = calibrated(TASK, [true], labels)
        before, after = (Confidence.of(version, version.combine([true]), labels) for version in (TASK, task))
        assert after.calibration_error <= before.calibration_error
        changed += task.temperature != 1
    assert changed <= 10
