"""TF-IDF and the frozen probe."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import model
from model.baselines.probe import fit_probe
from model.baselines.tfidf import fit_tfidf
from model.bundle import save_model
from model.data.examples import Examples
from model.objectives import metrics
from model.tasks.classification import Classification


def test_a_saved_probe_predicts_what_was_scored_and_leaves_the_encoder_alone(pretrained, examples, tokens, tmp_path):
    network, outputs = fit_probe(pretrained, "toy", tokens, 64, "cpu")
    save_model(tmp_path / "probe", network, pretrained.vocabulary)
    loaded = model.load(tmp_path / "probe", "cpu")
    for item in examples:
        again = network.predict(item.task.name, pretrained.vocabulary.encode(item.dev.texts))
        np.testing.assert_allclose(again, outputs[item.task.name], atol=0.05)
        np.testing.assert_array_equal(loaded.outputs(item.task, item.dev.texts)[0], again)
    for name, weight in network.encoder.state_dict().items():
        np.testing.assert_array_equal(weight, pretrained.weights[name])


def test_the_probe_is_as_good_as_logistic_regression_on_the_same_vectors(pretrained, tokens):
    item = next(data for data in tokens if data.task.name == "sentiment")
    network, outputs = fit_probe(pretrained, "toy", [item], 64, "cpu")
    train, dev = (network.embed(rows.tokens) for rows in (item.train, item.dev))
    theirs = LogisticRegression(max_iter=500).fit(train, item.train.labels).score(dev, item.dev.labels)
    assert metrics.score_outputs(item.task, outputs["sentiment"], item.dev.labels) >= theirs - 0.03


def test_tfidf_beats_ignoring_the_text_on_texts_pairs_and_values(examples):
    for item in examples:
        outputs = fit_tfidf(item.task, item.train, item.dev)(item.dev)
        assert metrics.score_outputs(item.task, outputs, item.dev.labels) > metrics.baseline(item.task, item.dev.labels)


@pytest.mark.parametrize("words", [("good", "bad"), ("好", "坏"), ("🙂", "🙁")])
def test_tfidf_reads_unspaced_scripts_and_symbols_and_survives_a_missing_class(words):
    def rows(start):
        texts = [
            (f"{chr(0x4E00 + number)}{words[number % 2]}{chr(0x5E00 + number)}",) for number in range(start, 40, 3)
        ]
        return Examples(texts, 2 * (np.arange(start, 40, 3) % 2), np.arange(len(texts)))

    task = Classification(name="t", text=["a"], classes=["x", "y", "z"])
    probabilities = fit_tfidf(task, rows(0), rows(1))(rows(2))
    assert probabilities.argmax(axis=1).tolist() == rows(2).labels.tolist()
    assert not probabilities[:, 1].any()
