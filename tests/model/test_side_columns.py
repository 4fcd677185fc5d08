import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import model
from model.baselines.probe import fit_probe
from model.baselines.tfidf import fit_tfidf
from model.bundle import Member
from model.config import TaskConfig, TrialConfig
from model.data.side_columns import FOLDS, features_of
from model.errors import InputError
from model.export import onnx_predict
from model.export.folder import export
from model.export.hub_folder import export_transformers
from model.objectives.metrics import score_outputs
from model.predictor import Predictor
from model.tasks_file.side_columns import describe_column
from model.tasks_file.task_data import folds_of, tokenise
from model.tfidf import Tfidf
from model.training.distillation import as_model, build_distiller, new_student
from model.training.supervised import build_trainer
from tests.orders import TYPES, load_orders, orders

ODD_ROWS = pd.DataFrame(
    {
        "text": ["a horse"] * 8,
        "price": ["", "N/A", "unknown", "$1250.50", "1250.5", " 3 ", "3.0", "-1e3"],
        "channel": ["pigeon", "", "NULL", "WEB ", "web", "shop", "Shop", "7.0"],
    }
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return load_orders(tmp_path_factory.mktemp("orders"), tasks=TYPES)


@pytest.fixture(scope="module")
def members(data, pretrained):
    tokens = tokenise(data, pretrained.vocabulary)
    heads = dict.fromkeys(TYPES, TaskConfig(head="linear"))
    settings = {"batch_size": 16, "lr": 5e-3, "dropout": 0, "sampling": "all", "precision": "fp32", "evaluations": 1}
    trainer = build_trainer(TrialConfig(steps=80, **settings, task=heads), pretrained, tokens, "cpu")
    trainer.fit()
    weights = {item.task.name: fit_tfidf(item.task, item.train, item.dev)[0] for item in data}
    return {
        "trial": Member(trainer.network, pretrained.vocabulary),
        "probe": Member(fit_probe(pretrained, "toy", tokens, 32)[0], pretrained.vocabulary),
        "tfidf": Tfidf([item.task for item in data], weights),
    }


@pytest.mark.parametrize("kind", ["trial", "probe", "tfidf"])
def test_every_kind_of_member_reads_the_text_and_the_columns(members, kind, tmp_path):
    Predictor([members[kind]]).save(tmp_path / "model")
    predictor = model.load(tmp_path / "model")
    new = orders(seed=1)
    given = {name: predictor.predict(new, name)["prediction"] for name in TYPES}
    # The text alone, or the columns alone, can get about 0.68 of the teams, and a correlation of about 0.7.
    assert (given["team"] == new["team"]).mean() > 0.8
    assert given["urgency"].corr(new["urgency"]) > 0.82
    assert (given["flags"].str.contains("big") == new["flags"].str.contains("big")).mean() > 0.9


def test_our_copy_of_the_trees_gives_scikit_learns_scores(tmp_path, monkeypatch):
    fitted = []
    fit = HistGradientBoostingClassifier.fit
    monkeypatch.setattr(HistGradientBoostingClassifier, "fit", lambda *a, **k: fitted.append(fit(*a, **k)))
    [item] = load_orders(tmp_path)
    offsets = item.task.offsets(item.train.inputs, item.train.side_folds)
    features = features_of(item.task.side.columns, item.train.side)
    for fold, trees in enumerate(fitted):
        rows = item.train.side_folds == fold
        best = list(trees.staged_decision_function(features[rows]))[trees.validation_score_.argmax() - 1]
        assert np.ptp(best - offsets[rows], axis=0) == pytest.approx(0, abs=1e-4), "they differ by the prior alone"
    assert len(fitted) == FOLDS


def test_columns_of_noise_change_nothing(tmp_path):
    [item] = load_orders(tmp_path, columns=["noise", "colour"])
    assert not item.task.offsets(item.dev.inputs).any()
    assert "ignores them" in item.notes[-1]


def test_a_folds_scores_are_from_trees_that_never_saw_its_rows(tmp_path, pretrained):
    data = load_orders(tmp_path, folds=3)
    [tokens] = tokenise(data, pretrained.vocabulary)
    [item] = data
    np.testing.assert_array_equal(tokens.dev.tokens.offsets, item.task.offsets(item.dev.inputs, item.dev.side_folds))
    _, outputs = fit_tfidf(item.task, item.train, item.dev, folds_of(data)[0])
    assert score_outputs(item.task, outputs, item.dev.labels) > 0.8


def test_missing_values_new_categories_and_other_spellings(members):
    found = Predictor([members["trial"]]).predict(ODD_ROWS, "urgency")["prediction"].tolist()
    assert np.isfinite(found).all()
    assert (found[1], found[3], found[5]) == pytest.approx((found[2], found[4], found[6]))
    assert found[4] > found[5] + 1


def test_decimal_commas_give_the_same_trees_and_take_a_programs_numbers(tmp_path, data):
    frame = orders()
    [item] = load_orders(tmp_path, frame.assign(price=frame["price"].map("{:.2f}".format).str.replace(".", ",")))
    [plain] = load_orders(tmp_path)
    assert item.task.side.trees == plain.task.side.trees
    rows = pd.DataFrame({"text": ["a horse"], "price": [1.234], "channel": ["web"]})
    for own in (item, plain):
        member = Tfidf([own.task], {"team": fit_tfidf(own.task, own.train, own.dev)[0]})
        assert Predictor([member]).predict(rows)["prediction"].tolist() == ["small"]


@pytest.mark.parametrize(
    ("changes", "keys", "message"),
    [
        (lambda rows: {"queue": "to " + rows["team"]}, {"columns": "queue"}, "'queue' gives the answer away"),
        (lambda rows: {"fee": rows["urgency"] ** 5}, {"columns": "fee", "tasks": ["urgency"]}, "gives the answer away"),
        (lambda rows: {"note": rows["text"]}, {"columns": "note"}, "neither numbers nor a value that occurs"),
        (lambda rows: {"price": ["12 or 13", *range(599)]}, {}, "'price' has '12 or 13', which is not a"),
        (lambda rows: {"price": ["1,250", "990"] * 300}, {}, "may have decimals or thousands"),
        (lambda rows: {}, {"columns": ["prize"]}, "has no column 'prize'"),
        (lambda rows: {}, {"columns": ["Team"]}, "is also the text or the label"),
        (lambda rows: {}, {"extra": {"more": {"train": "orders.csv"}}}, "have no side columns"),
    ],
)
def test_columns_that_cannot_be_used_are_refused(tmp_path, changes, keys, message):
    frame = orders()
    with pytest.raises(InputError, match=message):
        load_orders(tmp_path, frame.assign(**changes(frame)), **keys)


@pytest.mark.parametrize(
    ("cells", "are_numbers"),
    [
        ([*map(str, range(30)), *["-"] * 9, "unknown"], True),
        (["1", "2", "N/A", ""] * 5, True),
        (["web", "phone", "911"] * 5, False),
        (["1001", "1002"] * 50 + ["A100"], False),
    ],
)
def test_a_column_is_numbers_or_categories(cells, are_numbers):
    assert (describe_column("column", cells, None).categories is None) == are_numbers


@pytest.mark.parametrize("trained", [["1.5", "20"], ["1,5", "20"], ["1,250.5", "20"], ["1.250,5", "20"]])
def test_the_onnx_runner_reads_a_number_as_the_model_does_or_refuses_it(trained):
    column = describe_column("price", trained, None)
    cells = ["12.5", "12,5", "1,250", "1.250", "1,250.5", "1.250,5", "1234,567", "12 13", "5 %", "€5", "(5)", "1_2"]
    read = 0
    for cell in [*cells, "0,125", "0.125", "-3", "1e3", "none", column.usual]:
        with suppress(ValueError):
            [theirs] = onnx_predict._side_features(column.model_dump(), cell, [])
            read += 1
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("model.data.side_columns.InputError", AssertionError)
                np.testing.assert_equal(column.features([cell]).item(), theirs)
    assert read >= 9
    assert column.features(["12.5", "12,5", "12.50 EUR"]).tolist() == [[12.5]] * 3


def test_a_mark_that_training_never_had_is_not_guessed_at():
    with pytest.raises(InputError, match="may have decimals or thousands"):
        describe_column("price", ["1,5"], None).features(["1.234"])


def test_what_only_tells_groups_apart_is_no_signal_and_no_name_is_stored(tmp_path):
    frame = orders().assign(customer=[f"customer {row % 60}" for row in range(600)])
    frame["team"] = np.random.default_rng(0).choice(["a", "b"], 60)[frame.index % 60]
    [item] = load_orders(tmp_path, frame, columns=["customer"], group="customer")
    assert not item.task.side.trees
    assert "customer " not in item.task.model_dump_json()


def test_rows_without_the_columns_are_refused(members):
    predictor = Predictor([members["tfidf"]])
    with pytest.raises(InputError, match="needs a DataFrame with text, price, channel"):
        predictor.predict(["a dog"], "team")
    with pytest.raises(InputError, match="reads the column 'channel'"):
        predictor.predict(ODD_ROWS[["text", "price"]], "team")


def test_damaged_trees_are_refused(members, tmp_path):
    Predictor([members["tfidf"]]).save(tmp_path)
    manifest = json.loads((tmp_path / "model.json").read_text())
    del manifest["tasks"][0]["side"]["columns"][1]
    (tmp_path / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="damaged"):
        model.load(tmp_path)


def test_a_student_reads_the_columns(members, data):
    teacher = Predictor([members["trial"], members["tfidf"]], "mean")
    student = new_student(teacher, None, {"steps": 10, "evaluations": 1})
    build_distiller(teacher, student, data, {}).fit()
    new = orders(seed=1)
    assert (as_model(student, teacher, data).predict(new, "team")["prediction"] == new["team"]).mean() > 0.8


def test_onnx_gives_the_models_answers_and_transformers_refuses(members, tmp_path):
    predictor = Predictor([members["trial"], members["tfidf"]], "mean").only("urgency")
    export(predictor, tmp_path / "onnx")
    exported = onnx_predict.OnnxModel(tmp_path / "onnx")
    for rows in (orders(50, seed=1), ODD_ROWS):
        expected = predictor.predict(rows)["prediction"].tolist()
        assert exported.predict(rows, "urgency").tolist() == pytest.approx(expected, abs=1e-3)
    with pytest.raises(ValueError, match="Give it as a number"):
        exported.predict([("a dog", "12,5", "web")], "urgency")
    with pytest.raises(InputError, match="reads price, channel beside its text"):
        export_transformers(predictor, predictor.task(), tmp_path / "hub", None)
