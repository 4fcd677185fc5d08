"""TF-IDF and the frozen probe."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import model
from model.baselines.probe import fit_probe
from model.baselines.tfidf import fit_tfidf
from model.bundle import save_model
from model.data.examples import Examples
from model.data.ragged import flat
from model.encoder.pretrained import load_pretrained
from model.errors import InputError
from model.export.folder import export
from model.export.onnx_predict import OnnxModel
from model.objectives import metrics
from model.predictor import Predictor
from model.tasks.classification import Classification
from model.tfidf import TOKEN, Documents, Tfidf, features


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
        _, outputs = fit_tfidf(item.task, item.train, item.dev)
        assert metrics.score_outputs(item.task, outputs, item.dev.labels) > metrics.baseline(item.task, item.dev.labels)


@pytest.mark.parametrize("words", [("good", "bad"), ("好", "坏"), ("🙂", "🙁")])
def test_tfidf_reads_unspaced_scripts_and_symbols_and_survives_a_missing_class(words):
    def rows(start):
        texts = [
            (f"{chr(0x4E00 + number)}{words[number % 2]}{chr(0x5E00 + number)}",) for number in range(start, 40, 3)
        ]
        return Examples(texts, 2 * (np.arange(start, 40, 3) % 2), np.arange(len(texts)))

    task = Classification(name="t", text=["a"], classes=["x", "y", "z"])
    probabilities = fit_tfidf(task, rows(0), rows(1))[0].predict(task, rows(2).texts)
    assert probabilities.argmax(axis=1).tolist() == rows(2).labels.tolist()
    assert not probabilities[:, 1].any()


def test_tfidf_has_scikit_learns_features(examples):
    item = examples[0]
    weights, _ = fit_tfidf(item.task, item.train, item.dev)
    ours = features(item.task, Documents.of(item.task, item.dev.texts), weights.terms, weights.idf)
    vectoriser = TfidfVectorizer(token_pattern=TOKEN, ngram_range=(1, 2), sublinear_tf=True, min_df=2)
    theirs = vectoriser.fit(text for (text,) in item.train.texts).transform(text for (text,) in item.dev.texts)
    np.testing.assert_allclose((ours @ ours.T).toarray(), (theirs @ theirs.T).toarray(), atol=1e-6)


def test_tfidf_keeps_no_term_of_one_text_alone():
    task = Classification(name="t", text=["a"], classes=["x", "y"])
    rows = Examples([("call Ada Byron",), ("call me, me",), ("hello",)], np.array([0, 1, 1]), np.arange(3))
    assert set(fit_tfidf(task, rows, rows)[0].terms) == {0, *Documents.of(task, [("call",)]).hashes}
    unrelated = rows.take(np.array([0, 2]))
    assert np.isfinite(fit_tfidf(task, unrelated, unrelated)[1]).all()


@pytest.mark.parametrize("tasks", ["examples", "mixed"])
def test_tfidf_is_saved_and_exported_with_the_answers_that_were_scored(tasks, request, tmp_path):
    data = request.getfixturevalue(tasks)
    fits = {item.task.name: fit_tfidf(item.task, item.train, item.dev) for item in data}
    member = Tfidf([item.task for item in data], {name: weights for name, (weights, _) in fits.items()})
    for _ in range(2):  # each folder replaces its earlier self
        Predictor([member]).save(tmp_path / "model")
        loaded = model.load(tmp_path / "model")
        export(loaded, tmp_path / "onnx")
    for item in data:
        name = item.task.name
        scored = flat(fits[name][1])
        np.testing.assert_allclose(flat(loaded.outputs(item.task, item.dev.texts)[0]), scored, atol=1e-4)
        cells = [[text.split(" ")] for (text,) in item.dev.texts] if item.task.type == "tagging" else item.dev.texts
        np.testing.assert_allclose(OnnxModel(tmp_path / "onnx").outputs_of_cells(cells, name)[0], scored, atol=1e-4)
        assert loaded.predict([("",) * len(item.task.text), ("?!",) * len(item.task.text)], name).shape[0] == 2
    word = max(data[0].train.texts[0][0].split(), key=len).lower().encode()
    assert word not in (tmp_path / "model/weights.safetensors").read_bytes()
    for use in (lambda: loaded.embed(["a text"]), lambda: load_pretrained(tmp_path / "model")):
        with pytest.raises(InputError, match="TF-IDF alone"):
            use()
