"""Labels as people write them, and dev splits of awkward files."""

import json

import numpy as np
import pandas as pd
import pytest

from model.data.reading import CHECKS_LABELS, FIRST_READING, LATEST_READING
from model.errors import InputError
from model.tasks.capabilities import UNSEEN_CLASS
from model.tasks_file.loading import load_tasks
from tests.toys import write_yaml


def write_rows(path, labels, texts=None):
    frame = pd.DataFrame({"text": texts or [f"{path.stem} {row}" for row in range(len(labels))], "label": labels})
    if path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    else:
        (frame.to_parquet if path.suffix == ".parquet" else frame.to_csv)(path, index=False)
    return path.name


@pytest.fixture
def load(tmp_path):
    def load(labels, name="train.csv", texts=None, reading=LATEST_READING, **spec):
        train = write_rows(tmp_path / name, labels, texts)
        spec |= {key: write_rows(tmp_path / f"{key}.csv", spec[key]) for key in ("dev", "test") if key in spec}
        task = {"type": "classification", "text": "text", "label": "label", "train": train} | spec
        return load_tasks(write_yaml(tmp_path / "tasks.yaml", {"t": task}), extra=True, reading=reading)[0]

    return load


MIXED_CASE = ["Good", "BAD", *["good", "bad"] * 20]


def test_labels_that_differ_in_case_are_one_class_in_the_commonest_spelling(load):
    data = load(MIXED_CASE, dev=["GOOD", "bad"], test=["Bad", "gooD"])
    assert (data.task.classes, data.task.class_counts) == (["bad", "good"], [21, 21])
    assert (data.dev.labels.tolist(), data.test.labels.tolist()) == ([1, 0], [0, 1])
    assert "'Good' as 'good', 'BAD' as 'bad'" in data.notes[0]


def test_spacing_and_the_encoding_of_accents_make_no_class(load):
    assert load(["très bien", "tre\u0300s  bien", "très bien", "mal"] * 9).task.classes == ["mal", "très bien"]


def test_listed_labels_are_taken_as_spelled(load):
    assert load(["a", "A"] * 20, classes=["a", "A"]).task.classes == ["a", "A"]
    assert load(MIXED_CASE, classes=["Bad", "Good"]).task.classes == ["Bad", "Good"]
    assert load(["[1, 5]", "[6, 9]"] * 20, classes=["[1, 5]", "[6, 9]"]).task.classes == ["[1, 5]", "[6, 9]"]


def test_a_search_stored_under_the_first_rules_keeps_its_classes(load):
    assert load(MIXED_CASE, reading=FIRST_READING).task.classes == ["BAD", "bad", "Good", "good"]
    lists = [["a"], [], ["a", "b"]] * 20
    assert load(lists, reading=FIRST_READING).task.classes == ["['a', 'b']", "['a']", "[]"]


@pytest.mark.parametrize(
    ("labels", "mark", "kind"),
    [
        (["0", "1"] * 20 + ["NA"] * 2, "NA", "classification"),
        ([0, 1, 2] * 20 + [-1], -1, "classification"),
        ([0, 1, 2, -1] * 20, -1, "classification"),
        ([0, 1] * 20 + [-1], -1, "classification"),
        (["yes", "no"] * 20 + ["Unknown"], "Unknown", "classification"),
        ([*np.linspace(0, 5, 40), -999], -999.0, "regression"),
        ([*np.linspace(-2, 2, 40), -999], -999.0, "regression"),
        ([1, 2, 3, 4, 5] * 10 + [99], 99, "classification"),
        ([1, 2, 3, 4, 5] * 10 + [888] * 2, 888, "regression"),
    ],
)
def test_a_likely_mark_for_no_label_is_refused_until_it_is_skipped_or_kept(load, labels, mark, kind):
    with pytest.raises(InputError, match=rf'`skip_labels: \["{mark}"\]`'):
        load(labels, type=kind)
    assert "a likely mark" in load(labels, type=kind, reading=CHECKS_LABELS - 1).warnings[0]
    data = load(labels, type=kind, skip_labels=[mark])
    assert len(data.train) + len(data.dev) == len(labels) - labels.count(mark)
    assert (data.warnings, load(labels, type=kind, skip_labels=[]).warnings) == ([], [])


@pytest.mark.parametrize("labels", [[-1, 0, 1], [-1, 1], [-2, -1, 0, 1, 2], ["none", "mild", "severe"]])
def test_real_classes_are_not_taken_for_marks(load, labels):
    data = load(labels * 20)
    assert (len(data.task.classes), data.warnings) == (len(labels), [])


@pytest.mark.parametrize("split", ["dev", "test"])
def test_a_mark_among_the_scored_values_is_refused_too(load, split):
    with pytest.raises(InputError, match="a likely mark"):
        load([1, 2, 3] * 9, type="regression", **{split: [1, 2, 3, -999]})


def test_marks_are_skipped_in_every_split_and_source(load, tmp_path):
    labels = [0, -1, 1]
    extra = {"more": {"train": write_rows(tmp_path / "more.csv", ["1", "-1.0"])}}
    data = load(labels, dev=labels, test=labels, extra=extra, skip_labels=-1)
    assert [rows.rows.tolist() for rows in (data.train, data.dev, data.test, data.extra)] == [[1, 3]] * 3 + [[1]]


@pytest.mark.parametrize("name", ["train.jsonl", "train.parquet", "train.csv"])
def test_lists_of_one_label_are_classes_and_lists_of_several_are_multi_label(load, name):
    data = load([[], ["isn't, no"], ["très bien"], ["très bien"]], name, dev=["isn't, no", "très bien"])
    assert (data.task.classes, data.train.labels.tolist()) == (["isn't, no", "très bien"], [0, 1, 1])
    assert "skipped row 1 " in data.notes[0]
    with pytest.raises(InputError, match=r"multi-label, with 3 labels \(food, price, staff\).*type: multilabel"):
        load([[], ["food", "staff"], ["price"]], name)


def test_a_bracketed_label_among_plain_ones_is_no_list(load):
    assert load(["[deleted]", "kept"] * 20).task.classes == ["[deleted]", "kept"]


def test_a_test_label_that_training_lacks_is_kept_with_a_warning(load):
    data = load(["a", "b"] * 20, test=["b", "c", "a"])
    assert data.test.labels.tolist() == [1, UNSEEN_CLASS, 0]
    assert "('c') in row 2. Those rows count as wrong" in data.warnings[0]
    with pytest.raises(InputError, match="'0' does not occur in the training file"):
        load(["a", "b"] * 20, test=[0, 1])


@pytest.mark.parametrize("rare", ["a", "z"])
def test_four_positives_in_200_rows_are_split_between_training_and_dev(load, rare):
    data = load([rare] * 4 + ["m"] * 196)
    index = data.task.classes.index(rare)
    assert ((data.train.labels == index).sum(), (data.dev.labels == index).sum()) == (3, 1)


@pytest.mark.parametrize(
    ("labels", "texts", "cause"),
    [
        (["a", "b"] * 250, ["the same"] * 500, "all 500 rows have the same text in 'text'"),
        (["a", "b"] * 250, ["one", "two"] * 250, "only 2 different texts"),
        (["a"] + ["b"] * 199, None, "the label 'a' has fewer than two texts"),
    ],
)
def test_a_file_that_gives_no_dev_split_is_refused_with_the_cause(load, labels, texts, cause):
    with pytest.raises(InputError, match=cause):
        load(labels, texts=texts)


def test_an_error_spells_out_the_escapes_in_a_label(load):
    with pytest.raises(InputError) as refusal:
        load(["\x1b[31mred", "green"], dev=["green", "zzzz"])
    assert r"Choose from: \x1b[31mred, green." in str(refusal.value)
