import numpy as np
import pandas as pd
import pytest

from model.baselines.tfidf import fit_tfidf
from model.errors import InputError
from model.predictor import Predictor
from model.tfidf import Tfidf
from tests.orders import TYPES, load_orders


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    data = load_orders(tmp_path_factory.mktemp("orders"), tasks=TYPES)
    weights = {item.task.name: fit_tfidf(item.task, item.train, item.dev)[0] for item in data}
    return Predictor([Tfidf([item.task for item in data], weights)])


def row(text, price=5, channel="web"):
    return pd.DataFrame({"text": [text], "price": [price], "channel": [channel]}, index=["mine"])


@pytest.mark.parametrize("task", TYPES)
def test_the_word_that_decides_comes_first_with_its_place(predictor, task):
    text = "  the man, isn't with a dog in the film"
    [[first, *_]] = predictor.explain(row(text, price=18), task)["explanation"]
    assert (first["column"], first["text"], text[first["start"] : first["end"]]) == ("text", "dog", "dog")


def test_a_weight_is_the_fall_in_probability(predictor):
    explained = predictor.explain(row("a dog in the film"), "team")
    without = predictor.predict(row("a in the film"), "team")
    fall = explained["probability_pets"] - without["probability_pets"]
    assert explained.loc["mine", "explanation"][0]["weight"] == pytest.approx(fall["mine"], rel=0.01)


def test_a_column_that_decides_is_named(predictor):
    [[first, *_]] = predictor.explain(row("a horse", price=900), "urgency")["explanation"]
    assert first | {"weight": first["weight"] > 1} == {
        "column": "price",
        "text": "900",
        "start": None,
        "end": None,
        "weight": True,
    }


def test_the_word_is_found_in_a_long_text_with_few_predictions(predictor, monkeypatch):
    counts = []
    outputs = predictor.outputs
    monkeypatch.setattr(predictor, "outputs", lambda task, rows: counts.append(len(rows)) or outputs(task, rows))
    text = "x " * 1500 + "dog" + " y" * 700
    [[first, *_]] = predictor.explain(row(text), "team")["explanation"]
    assert (first["text"], first["start"]) == ("dog", 3000)
    assert sum(counts) < 250


def test_a_notebook_shows_the_users_text_as_text(predictor):
    rows = pd.concat([row("<script>a dog</script>", channel="<b>"), row(""), row("dog")] * 9)
    explained = predictor.explain(rows, "team")
    page = explained._repr_html_()
    assert "<script>" not in page and "<b>" not in page
    assert ">dog</mark>" in page and "The first 20 of 27 rows" in page
    assert explained["explanation"].iloc[1] == []
    assert "explanation" in explained.tail(2)._repr_html_()


def test_a_network_explains_an_iterator_of_texts_and_refuses_tagging(mixed_member, mixed):
    predictor = Predictor([mixed_member])
    texts = [text for (text,) in mixed[0].dev.texts[:5]]
    explained = predictor.explain(iter([*texts, "dog"]), "about")
    pd.testing.assert_frame_equal(explained.drop(columns="explanation"), predictor.predict([*texts, "dog"], "about"))
    assert np.mean([reasons[0]["weight"] for reasons in explained["explanation"][:5]]) > 0.1
    with pytest.raises(InputError, match="tagging"):
        predictor.explain(texts, "names")
