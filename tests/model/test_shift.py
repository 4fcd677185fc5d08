"""Telling that new rows are unlike a model's dev rows."""

import numpy as np
import pytest

from model.data.shift import describe_shift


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
