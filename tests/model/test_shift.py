"""Telling that new rows are unlike a model's dev rows."""

import numpy as np
import pytest

from model.data.shift import describe_class_shift, describe_shift


def texts(count, seed, mark=""):
    words = np.random.default_rng(seed).zipf(1.3, (count, 12)) % 5000
    return [(" ".join(f"w{word}" for word in row) + mark * (number % 3 > 0),) for number, row in enumerate(words)]


@pytest.mark.parametrize("count", [10, 50, 400])
def test_rows_from_one_source_raise_no_warning_even_with_repeats(count):
    for seed in range(5):
        assert describe_shift(texts(count, seed), 3 * texts(count, 100 + seed), "They") is None


def test_a_word_that_only_new_rows_have_is_named():
    warning = describe_shift(texts(200, 0), texts(200, 1, " #irony"), "They")
    assert warning.startswith("They differ from the dev rows") and "more of '#irony'" in warning


@pytest.mark.parametrize("count", [10, 50, 400])
def test_labels_from_one_source_raise_no_warning(count):
    for seed in range(50):
        known, new = np.random.default_rng(seed).integers(3, size=(2, count))
        assert describe_class_shift(known, new, ["a", "b", "c"], "They") is None


def test_a_class_that_is_far_commoner_in_new_rows_is_named():
    known = np.repeat([0, 1, 2], [245, 245, 10])
    new = np.repeat([-1, 0, 1, 2], [10, 200, 200, 90])
    assert "18% are of the class 'other', against 2% of dev" in describe_class_shift(
        known, new, ["a", "b", "other"], ""
    )


def test_a_rare_class_is_named_where_a_common_one_moved_further_but_within_chance():
    known = np.repeat([0, 1], [100, 100])
    new = np.repeat([0, 1, 2], [70, 102, 28])
    assert "14% are of the class 'other'" in describe_class_shift(known, new, ["a", "b", "other"], "")
