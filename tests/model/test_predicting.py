"""A model folder, a few-shot classifier and an export take the same ordinary inputs."""

import pandas as pd
import pytest

import model
from model.bundle import Member
from model.export.folder import export
from model.export.onnx_predict import OnnxModel
from model.predictor import Predictor
from model.tasks_file.task_data import tokenise
from model.training.supervised import build_trainer
from tests.toys import toy_config

HALF_EMOJI = "a good film \ud83d"


@pytest.fixture(scope="module")
def predictor(pretrained, examples):
    trainer = build_trainer(toy_config(), pretrained, tokenise(examples[::2], pretrained.vocabulary), "cpu")
    return Predictor([Member(trainer.network, pretrained.vocabulary)])


@pytest.fixture(scope="module")
def exported(predictor, tmp_path_factory):
    export(predictor, folder := tmp_path_factory.mktemp("onnx"))
    return OnnxModel(folder)


@pytest.mark.parametrize("index", [[2, 0, 1], ["b", "a", "a"], pd.MultiIndex.from_tuples([(1, 2), (0, 5), (0, 1)])])
def test_the_index_is_kept(index, predictor, exported, encoder):
    texts = ["a good film", None, "the plot was dull"]
    frame = pd.DataFrame({"other": 1, "text": texts}, index=index)
    few_shot = model.few_shot(encoder, ["a good film", "a dull plot"], ["good", "dull"])
    for answerer, task in ((predictor, "sentiment"), (few_shot, None)):
        expected = answerer.predict(texts, task).set_axis(frame.index)
        for given in (frame, frame["text"]):
            pd.testing.assert_frame_equal(answerer.predict(given, task), expected)
    for given in (frame, frame["text"]):
        expected = predictor.predict(texts, "sentiment")["prediction"].set_axis(frame.index)
        pd.testing.assert_series_equal(exported.predict(given, "sentiment"), expected)


def test_an_export_answers_odd_cells_as_the_model_does(predictor, exported):
    cells = ["", None, " ", float("nan"), pd.NA, 12, HALF_EMOJI, "a film"]
    for task, given in (("sentiment", cells), ("similarity", [("a film", cell) for cell in cells])):
        answers = exported.predict(given, task)
        assert answers[:5] == [None] * 5
        assert answers[5:] == pytest.approx(predictor.predict(given, task)["prediction"].tolist()[5:], abs=1e-4)
    assert exported.predict([], "sentiment") == []
    with pytest.raises(TypeError, match="not one string"):
        exported.predict("a film", "sentiment")
    with pytest.raises(ValueError, match="has 2 texts"):
        exported.predict(["a film"], "similarity")


def test_half_an_emoji_is_read_as_the_replacement_character(predictor, encoder):
    expected = predictor.predict(["a good film \ufffd"], "sentiment")
    for given in ([HALF_EMOJI], {"text": [HALF_EMOJI]}):
        pd.testing.assert_frame_equal(predictor.predict(given, "sentiment"), expected)
    few_shot = model.few_shot(encoder, [HALF_EMOJI, "a dull plot"], ["good \ud83d", "dull"])
    assert few_shot.predict([HALF_EMOJI])["prediction"].tolist() == ["good \ufffd"]
