from dataclasses import replace

import numpy as np
import pytest

from model.audit import suspects
from model.audit.folds import dealt_folds, sampled_rows
from model.audit.learning_curve import learning_curve
from model.audit.suspects import conflicts, doubt_labels
from model.data.examples import Examples, joined
from tests.orders import load_orders, orders

FLIPPED = np.arange(0, 300, 20)


def pets(rows=300):
    frame = orders(rows)
    return frame.assign(team=np.where(frame["team"] == "pets", "pets", "other"))


def flipped(item):
    labels = item.train.labels.copy()
    labels[FLIPPED] = 1 - labels[FLIPPED]
    return replace(item.train, labels=labels)


@pytest.mark.parametrize("most_rows", [1000, 150], ids=["cross-validated", "half are judged by the others"])
def test_flipped_labels_come_first_with_their_true_labels(tmp_path, pretrained, monkeypatch, most_rows):
    monkeypatch.setattr(suspects, "MOST_ROWS", most_rows)
    [item] = load_orders(tmp_path, pets(340), columns=[])
    found = doubt_labels(item.task, flipped(item), pretrained)
    assert set(np.argsort(-found.scores)[: len(FLIPPED)]) == set(FLIPPED)
    assert (found.suggested == item.task.format_labels(item.train.labels))[FLIPPED].all()
    assert not found.alike


def test_a_searchs_own_out_of_fold_outputs_count_if_they_are_better(tmp_path, pretrained):
    [item] = load_orders(tmp_path, orders(200), columns=[])
    known = dict(zip(item.train.inputs[1:], np.eye(3)[item.train.labels[1:]], strict=True))
    assert doubt_labels(item.task, item.train, pretrained, known).scores[1:].max() < 0.01


def test_classes_that_only_a_side_column_tells_apart(tmp_path, pretrained):
    [text_alone], [with_columns] = (load_orders(tmp_path, columns=names) for names in ([], ["price", "channel"]))
    [(first, second, auroc)] = doubt_labels(text_alone.task, text_alone.train, pretrained).alike
    assert (first, second) == ("large", "small") and auroc < 0.6
    assert not doubt_labels(with_columns.task, with_columns.train, pretrained).alike


def test_a_wrong_number_a_wrong_label_set_and_a_wrong_tag_come_first(tmp_path, pretrained, mixed):
    [numbers] = load_orders(tmp_path, orders(200), tasks=["urgency"])
    for item, spoil in ((numbers, lambda label: label + 9), (mixed[1], np.logical_not), (mixed[2], np.ones_like)):
        labels = item.train.labels.copy()
        labels[7] = spoil(labels[7])
        found = doubt_labels(item.task, replace(item.train, labels=labels), pretrained)
        assert 7 in np.argsort(-found.scores)[:3], item.task.name


def test_copies_of_a_text_share_a_fold_and_a_sample(examples):
    item = examples[0]
    twice = joined([item.train, item.train])
    rows = len(item.train)
    for part in (sampled_rows(twice, 31), *(fold.dev for fold in dealt_folds(item.task, twice))):
        assert len(part) and set(part[part < rows]) == set(part[part >= rows] - rows)


def test_copies_with_different_labels_conflict_unless_their_columns_differ():
    rows = Examples([("A dog.",), ("a cat",), ("a dog",), ("a cat",)], np.array([0, 1, 1, 1]), np.arange(4))
    assert conflicts(rows) == [[0, 2]]
    assert conflicts(replace(rows, side=[("1",), ("1",), ("2",), ("1",)])) == []


def test_more_labels_gain_only_where_the_curve_still_rises(tmp_path):
    random = np.random.default_rng(0)
    words = random.integers(150, size=(600, 2))
    frame = orders().assign(text=[f"w{a} x{b}" for a, b in words], team=words[:, 0] % 3)
    [rising], [flat] = (load_orders(tmp_path, rows, columns=[]) for rows in (frame, orders()))
    curve = learning_curve(rising.task, rising.train)
    assert list(curve.scores.values()) == sorted(curve.scores.values()) and curve.closed > 0.2
    assert learning_curve(flat.task, flat.train).closed < 0.1
    assert learning_curve(flat.task, flat.train.at_most(40)) is None
