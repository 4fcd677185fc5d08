"""Multi-label tasks: their files, their metrics and their thresholds."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import model
from model.data.io.options import ReadOptions
from model.ensemble.candidates import TaskPredictions
from model.ensemble.choice import Rule
from model.ensemble.estimates import corrected
from model.ensemble.resampling import Resamples, bootstrap, scorer
from model.errors import InputError
from model.objectives import metrics
from model.predictor import Predictor
from model.tasks.multilabel import MultiLabel
from search.scaffold.tasks import propose_tasks
from tests.toys import load_overlapping, write_yaml

SETS = [["fear"], ["joy"], ["joy", "pride"], [], ["pride"], ["fear", "joy"]] * 4
TEXTS = [f"this is text number {number}" for number in range(len(SETS))]
NAMES = ["fear", "joy", "pride"]


def table(cell):
    return pd.DataFrame({"text": TEXTS, "labels": list(map(cell, SETS))})


def indicators(no, yes):
    return pd.DataFrame({"text": TEXTS, **{name: [yes if name in chosen else no for chosen in SETS] for name in NAMES}})


FORMS = {
    "semicolons.csv": table(";".join).to_csv(index=False),
    "commas.csv": table(", ".join).to_csv(index=False),
    "bars.tsv": table(" | ".join).to_csv(index=False, sep="\t"),
    "python.csv": table(list).to_csv(index=False),
    "sets.csv": table(set).to_csv(index=False),
    "tuples.csv": table(tuple).to_csv(index=False),
    "studio.csv": table(lambda names: json.dumps({"choices": names}) if names[1:] else "".join(names)).to_csv(
        index=False
    ),
    "studio.json": json.dumps(
        [
            {"data": {"text": text}, "annotations": [{"result": [{"value": {"choices": names}}]}]}
            for text, names in zip(TEXTS, SETS, strict=True)
        ]
    ),
    "case.csv": table(";".join).to_csv(index=False).replace("joy;pride", "Joy;pride;", 1),
    "lists.jsonl": table(list).to_json(orient="records", lines=True),
    "lists.parquet": table(list).to_parquet(),
    "ones.csv": indicators(0, 1).to_csv(index=False),
    "floats.csv": indicators(0.0, 1.0).to_csv(index=False),
    "truths.jsonl": indicators(False, True).to_json(orient="records", lines=True),
    "crosses.csv": indicators("", "x").to_csv(index=False),
}


def load(folder, name, content, **keys):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    if "label" not in keys:
        [proposed] = propose_tasks([folder / name], folder, ReadOptions(), None, None, None).values()
        keys = proposed | keys
    task = {"type": "multilabel", "text": "text", "train": name, "dev": name} | keys
    return load_overlapping(write_yaml(folder / "tasks.yaml", {"moods": task}))[0]


@pytest.mark.parametrize("name", FORMS)
def test_every_form_is_recognised_and_an_empty_cell_is_no_label(name, tmp_path):
    data = load(tmp_path, name, FORMS[name])
    assert (data.task.type, data.task.classes) == ("multilabel", NAMES)
    assert data.task.format_labels(data.train.labels).tolist() == list(map(";".join, SETS))


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        (["Food, Drink", "Arts, Music", "Travel"], "classification"),
        (["Sport|Golf", "Sport|Tennis", "News|World"], "classification"),
        ([f"{whole},{part}" for whole in range(1, 4) for part in range(1, 6)], "regression"),
    ],
)
def test_a_separator_inside_plain_labels_is_not_taken_for_several(labels, kind, tmp_path):
    rows = pd.DataFrame({"text": [f"this is text number {n}" for n in range(60)], "label": np.resize(labels, 60)})
    assert load(tmp_path, "a.csv", rows.to_csv(index=False)).task.type == kind


@pytest.mark.parametrize(
    ("others", "kind"),
    [
        ({"label": ["a", "b"] * 12, "tags": list(map(";".join, SETS))}, "classification"),
        ({"label": ["a", "b"] * 12, "mentions": [[[0, 4, "USER"]]] + [[]] * 23, "urls": [[""]] * 24}, "classification"),
        ({"labels": [[NAMES.index(name) for name in chosen] for chosen in SETS], "label_names": SETS}, "multilabel"),
    ],
)
def test_lists_beside_the_label_do_not_displace_it(others, kind, tmp_path):
    data = load(tmp_path, "a.jsonl", pd.DataFrame({"text": TEXTS} | others).to_json(orient="records", lines=True))
    assert (data.task.type, data.files.spec.label) == (kind, next(iter(others)))


def test_flags_beside_another_label_make_init_ask(tmp_path):
    with pytest.raises(InputError, match="could each be the label"):
        load(tmp_path, "a.csv", indicators(0, 1).assign(mood=["a", "b"] * 12).to_csv(index=False))


def test_doubt_and_faults_are_named(tmp_path):
    both = "text,labels\na,x;y\nb,x|z\n"
    with pytest.raises(InputError, match=r"both ';' and '\|'.*label_separator"):
        load(tmp_path, "a.csv", both, label="labels")
    assert load(tmp_path, "a.csv", both, label="labels", label_separator=";").task.classes == ["x", "x|z", "y"]
    odd = "text,x,y\na,1,0\nb,0,1\nc,-1,-1\n"
    with pytest.raises(InputError, match="row 3: the column 'x' has '-1'"):
        load(tmp_path, "a.csv", odd, label=["x", "y"])
    assert len(load(tmp_path, "a.csv", odd, label=["x", "y"], skip_labels=[-1]).train) == 2
    with pytest.raises(InputError, match="type: multilabel"):
        load(tmp_path, "a.csv", odd, label=["x", "y"], type="classification")


def noisy(metric, rows=300, classes=6, signal=1.5):
    random = np.random.default_rng(0)
    labels = random.random((rows, classes)) < np.geomspace(0.4, 0.05, classes)
    logits = random.normal(size=labels.shape) + signal * labels + np.linspace(-1, -4, classes)
    task = MultiLabel(name="moods", text=["text"], classes=list(map(str, range(classes))), metric=metric)
    return task, 1 / (1 + np.exp(-logits)), labels


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_scores_equal_scikit_learns_and_tuning_raises_them(average):
    task, outputs, labels = noisy(f"{average}_f1")
    tuned = task.tuned([outputs], labels)
    score = metrics.score_outputs(task, outputs, labels)
    assert score == pytest.approx(f1_score(labels, outputs >= tuned.thresholds, average=average))
    assert score > f1_score(labels, outputs >= 0.5, average=average) + 0.02
    assert (len(set(tuned.thresholds)) == 1) == (average == "micro")


@pytest.mark.parametrize("metric", ["micro_f1", "macro_f1"])
def test_a_resample_is_scored_with_thresholds_tuned_on_other_rows(metric):
    task, outputs, labels = noisy(metric)
    drawn = bootstrap(np.arange(len(labels)), 3, np.random.default_rng(0))
    found = scorer(task, task.combine([outputs]), labels)(Resamples((drawn == 0).astype(np.float32), drawn))
    for counts, score in zip(drawn, found, strict=True):
        rows = np.repeat(np.arange(len(labels)), counts.astype(int))
        combined = task.tuned([outputs[rows]], labels[rows]).combine([outputs[counts == 0]])
        assert score == pytest.approx(metrics.score(task, combined, labels[counts == 0]))


def test_the_corrected_score_allows_for_the_thresholds_even_with_one_candidate():
    task, outputs, labels = noisy("macro_f1", rows=100, classes=30)
    predictions = TaskPredictions(task, labels, [outputs], np.arange(len(labels)))
    assert corrected([predictions], Rule(), 1)["moods"].value < predictions.score((0,), "mean") - 0.03


def test_thresholds_are_stored_and_reproduce_the_dev_score(mixed_member, mixed, tmp_path):
    item = mixed[1]
    texts = [text for (text,) in mixed[1].dev.texts]
    Predictor([mixed_member]).save(tmp_path / "single")
    loaded = model.load(tmp_path / "single")
    [outputs] = loaded.outputs(item.task, item.dev.texts)
    assert loaded.task("kinds").thresholds == item.task.tuned([outputs], item.dev.labels).thresholds
    right = loaded.predict(texts, "kinds")["prediction"] == item.task.format_labels(item.dev.labels)
    assert right.mean() > 0.8
    Predictor([mixed_member], tuning={"kinds": {"thresholds": [0, 2, 0]}}).save(tmp_path / "ensemble")
    assert set(model.load(tmp_path / "ensemble").predict(texts, "kinds")["prediction"]) == {"animal;person"}


@pytest.mark.filterwarnings("ignore:F-score")
def test_a_metric_of_the_users_own_gets_matrices():
    model.register.metric("by_row", "multilabel")(lambda true, given: f1_score(true, given, average="samples"))
    try:
        task, outputs, labels = noisy("by_row")
        expected = f1_score(labels, outputs >= task.tuned([outputs], labels).thresholds, average="samples")
        assert metrics.score_outputs(task, outputs, labels) == pytest.approx(expected)
    finally:
        model.register.forget("metric", "by_row")
