import numpy as np
import pandas as pd
import pytest

from model.baselines.tfidf import fit_tfidf
from model.errors import InputError
from model.predictor import Predictor
from model.suggestion import CANDIDATES_PER_ROW, Candidate, least_certain, spread_out
from model.tfidf import Tfidf
from tests.orders import load_orders, orders


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    [item] = load_orders(tmp_path_factory.mktemp("orders"), columns=[])
    return Predictor([Tfidf([item.task], {"team": fit_tfidf(item.task, item.train, item.dev)[0]})])


def test_rows_that_the_text_does_not_settle_are_picked(predictor):
    pool = orders(seed=1).set_axis(range(1000, 1600))
    picked = predictor.suggest(pool, 20)
    assert list(picked) == ["row", "text", "prediction", "uncertainty"]
    assert (
        picked["text"].tolist() == pool.loc[picked.index, "text"].tolist() == pool["text"].iloc[picked["row"]].tolist()
    )
    assert len(picked) == 20 and not picked["text"].str.contains("dog").any()
    assert picked["uncertainty"].is_monotonic_decreasing


def test_empty_rows_and_copies_are_passed_over(predictor):
    assert sorted(predictor.suggest(["", "a horse", None, "A horse!", "a dog"], 4)["row"]) == [1, 4]
    assert predictor.suggest([], 4).empty


def test_each_cluster_gives_a_row():
    vectors = np.eye(3).repeat([20, 3, 2], axis=0) + np.random.default_rng(0).normal(0, 0.01, (25, 3))
    assert vectors[spread_out(vectors, np.linspace(1, 0.5, 25), 3)].argmax(axis=1).tolist() == [0, 1, 2]
    assert len(set(spread_out(np.ones((9, 2)), [1] * 9, 4))) == 4


def test_only_a_few_candidates_are_held():
    chunks = ([Candidate(row, (), row % 97, row) for row in range(start, start + 50)] for start in range(0, 5000, 50))
    pool = least_certain(chunks, 2)
    assert [candidate.uncertainty for candidate in pool] == [96] * 2 * CANDIDATES_PER_ROW


def test_every_type_of_task_gets_suggestions(mixed_member, mixed, new_trainer, pretrained, examples):
    for item in mixed:
        picked = Predictor([mixed_member]).suggest([text for (text,) in item.dev.texts], 3, item.task.name)
        assert len(picked) == 3 and picked["uncertainty"].min() > 0
    alone = Predictor([type(mixed_member)(new_trainer().network, pretrained.vocabulary)])
    pairs = pd.DataFrame(examples[2].train.texts, columns=examples[2].task.text)
    assert alone.suggest(pairs, 3, "similarity")["row"].max() > 3 * CANDIDATES_PER_ROW, "not the file's first rows"


@pytest.mark.parametrize("count", [0, 5001, 2.5])
def test_a_count_out_of_range_is_refused(predictor, count):
    with pytest.raises(InputError, match="from 1 to 5,000"):
        predictor.suggest(["a dog"], count)
