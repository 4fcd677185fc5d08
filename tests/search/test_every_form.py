"""Every way of shipping a model gives the answers of `model.load`, or is refused."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import transformers
from mlflow import pyfunc
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.scoring_server import invocations

import model
from model.bundle import Member
from model.config import TaskConfig, TrialConfig
from model.data.io.options import MAX_CELL
from model.encoder.pretrained import load_pretrained
from model.export.onnx_predict import OnnxModel
from model.predictor import Predictor
from model.tasks.capabilities import WordLevel
from model.tasks_file.task_data import tokenise
from model.training.distillation import as_model, build_distiller, new_student
from model.training.supervised import build_trainer
from search import export, predict
from search.results.package import write_package
from tests.toys import write_toy_family

pytestmark = pytest.mark.slow

TASKS = ("about", "kinds", "names", "similarity")
ODD_TEXTS = ["", " ", "  A boy, and the dog.. [SEP] ", "a man is in the film " * 40 + "with a horse cat story"]


@pytest.fixture(scope="module")
def data(mixed, examples):
    """A task of each type. The regression's range is narrowed, so that many of its values are clamped."""
    pairs = examples[2]
    task = pairs.task.model_copy(update={"low": pairs.task.mean - 0.3, "high": pairs.task.mean + 0.3})
    return [*mixed, replace(pairs, task=task)]


@pytest.fixture(scope="module")
def frames(data):
    """By task, its dev rows and then empty, untidy and long texts."""
    found = {}
    for item in data:
        odd = [("a man is running", text)[-len(item.task.text) :] for text in ODD_TEXTS]
        odd = [("['the' 'dog..' 'is']",), *odd] if isinstance(item.task, WordLevel) else odd
        found[item.task.name] = pd.DataFrame([*item.dev.texts, *odd], columns=item.task.text)
    return found


@pytest.fixture(scope="module")
def models(data, frames, pretrained, tmp_path_factory):
    """The folders `single`, which transformers can hold, and `ensemble`, which has all that it can't."""

    def trained(encoder, pairs, **settings):
        task = {name: TaskConfig(head="linear") for name in TASKS} | {"similarity": TaskConfig(head="linear", **pairs)}
        config = TrialConfig(
            **settings, batch_size=16, lr=1e-2, dropout=0, sampling="all", evaluations=1, precision="fp32", task=task
        )
        trainer = build_trainer(config, encoder, tokenise(data, encoder.vocabulary), "cpu")
        trainer.fit()
        return Member(trainer.network, encoder.vocabulary)

    folder = tmp_path_factory.mktemp("forms")
    roberta = load_pretrained(write_toy_family(folder / "roberta", "Roberta"))
    first = trained(pretrained, {"pooling": "cls"}, steps=100, max_length=24)
    second = trained(roberta, {"pair": "siamese", "features": "cosine"}, steps=50, max_length=12, long_text="windows")
    tuning = {name: {"temperature": 2.0} for name in TASKS[:3]}
    tuning["kinds"]["thresholds"] = [0.3, 0.5, 0.7]
    tuning["about"]["temperature"] = 4.0
    Predictor([first], tuning=tuning).save(folder / "single")
    task_members = {"about": [0, 1], "kinds": [0], "names": [0, 0, 1], "similarity": [0, 1]}
    answering = Predictor([first, second], "vote", task_members, tuning=tuning).predict(frames["about"], "about")
    confidence = answering.filter(like="probability_").max(axis=1)
    tuning["about"]["least_confidence"] = float(confidence.drop_duplicates().sort_values().iloc[11:13].mean())
    Predictor([first, second], "vote", task_members, tuning=tuning).save(folder / "ensemble")
    return folder


def answers(frame):
    return [None if value is None or value != value else value for value in frame["prediction"]]


def assert_same(found, expected, tolerance=1e-3):
    assert len(found) == len(expected)
    for given, wanted in zip(found, expected, strict=True):
        spans = isinstance(wanted, list)
        assert given == (
            [pytest.approx(span, abs=tolerance) for span in wanted] if spans else pytest.approx(wanted, abs=tolerance)
        )


def agreement(found, expected):
    """The share of rows with the same labels or spans, or with a value within 0.1."""

    def decision(answer):
        return [(span["start"], span["end"], span["label"]) for span in answer] if isinstance(answer, list) else answer

    pairs = zip(map(decision, found), map(decision, expected), strict=True)
    return np.mean([abs(a - b) < 0.1 if isinstance(b, float) else a == b for a, b in pairs])


def served(folder, tasks, package):
    """Answers a request as `mlflow models serve` does, less the socket."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", sys.path.copy())
        write_package(folder, tasks, package)
        loaded = pyfunc.load_model(package)
    schema = loaded.metadata.get_input_schema()

    def post(body, kind="application/json"):
        answer = invocations(body if isinstance(body, str) else json.dumps(body), kind, loaded, schema)
        return pd.DataFrame(json.loads(answer.response)["predictions"])

    return post


def through_command(source, frames, call, out, **_):
    out.mkdir()
    for name, frame in frames.items():
        frame.to_json(out / "rows.jsonl", orient="records", lines=True)
        call(predict, source, out / "rows.jsonl", "--task", name, "--out", out / f"{name}.jsonl")
        yield name, [json.loads(line)["prediction"] for line in (out / f"{name}.jsonl").read_text().splitlines()]


def through_mlflow(source, frames, out, **_):
    post = served(source, list(model.load(source).tasks.values()), out)
    for name, frame in frames.items():
        yield name, answers(post({"dataframe_records": frame.to_dict("records"), "params": {"task": name}}))


def through_onnx(source, frames, call, out, **_):
    """In a process that has none of our other requirements."""
    call(export, source, "--out", out)
    program = (
        "import json, sys; sys.modules.update(dict.fromkeys(['torch', 'model', 'transformers', 'pandas']))\n"
        "from onnx_predict import OnnxModel\n"
        "print(json.dumps({task: OnnxModel('.').predict(rows, task) for task, rows in json.load(sys.stdin).items()}))"
    )
    rows = json.dumps({name: frame.to_dict("list") for name, frame in frames.items()})
    yield from json.loads(
        subprocess.check_output([sys.executable, "-c", program], input=rows, cwd=out, text=True)
    ).items()


def through_int8(source, frames, call, out, **_):
    call(export, source, "--out", out, "--int8")
    for name, frame in frames.items():
        yield name, OnnxModel(out).predict(frame.to_dict("list"), name)


def through_student(source, frames, data, out, **_):
    teacher = model.load(source)
    data = [replace(item, task=teacher.task(item.task.name)) for item in data]
    student = new_student(teacher, None, {"steps": 120, "lr": 5e-3, "sampling": "all", "evaluations": 1})
    unlabelled = {item.task.name: item.dev.texts * 40 for item in data}  # toy models don't generalise
    build_distiller(teacher, student, data, unlabelled).fit()
    as_model(student, teacher, data).save(out)
    unsure = [
        predictor.predict(data[0].dev.texts, "about")["abstained"].sum() for predictor in (teacher, model.load(out))
    ]
    assert unsure[0] == unsure[1] > 0
    for name, frame in frames.items():
        yield name, answers(model.load(out).predict(frame, name))


def through_pipeline(source, frames, call, out, **_):
    """As the card says to run it: with no empty text, and with entities that start at a B- tag."""
    for name, frame in frames.items():
        accepted = ["--accept", "token-tags", "--accept", "long-texts"] if name == "names" else []
        call(export, source, "--out", out, "--format", "transformers", "--task", name, *accepted)
        if name == "names":
            tag = transformers.pipeline("token-classification", str(out), aggregation_strategy="first")
            yield (
                name,
                [
                    [span | {"label": span["entity_group"]} for span in tag(text)] if text.strip() else None
                    for text in frame["tokens"]
                ],
            )
            continue
        classify = transformers.pipeline("text-classification", str(out), top_k=None)
        found = []
        for texts in frame.itertuples(index=False):
            scores = classify([dict(zip(("text", "text_pair"), texts, strict=False))], truncation=True)[0]
            labels = ";".join(sorted(label["label"] for label in scores if label["score"] >= 0.5))
            answer = scores[0]["score"] if name == "similarity" else labels
            found.append(answer if texts[-1].strip() else None)
        yield name, found


@pytest.mark.parametrize(
    ("ship", "source", "inexact"),
    [
        (through_command, "ensemble", ()),
        (through_mlflow, "ensemble", ()),
        (through_onnx, "ensemble", ()),
        (through_pipeline, "single", ["names"]),
        (through_student, "ensemble", TASKS),
        (through_int8, "single", TASKS),
    ],
)
def test_every_type_of_task_gets_the_models_answers(ship, source, inexact, models, data, frames, call, tmp_path):
    """`inexact` has the tasks on which the user has asked for an approximation, or accepted one."""
    loaded = model.load(models / source)
    found = dict(ship(models / source, frames, call=call, data=data, out=tmp_path / "out"))
    assert tuple(found) == TASKS
    for name, frame in frames.items():
        expected = answers(loaded.predict(frame, name))
        assert found[name][-4:-2] == expected[-4:-2] == [None, None]
        assert len(set(map(str, expected))) > 2
        if name in inexact:
            assert agreement(found[name], expected) > 0.75, name
        else:
            assert_same(found[name], expected)
    if source == "single":
        task = loaded.task("similarity")
        values = [value for value in found["similarity"] if value is not None]
        assert [min(values), max(values)] == pytest.approx([task.low, task.high], abs=1e-3)


@pytest.mark.parametrize(
    ("source", "form", "task", "names"),
    [
        ("single", "transformers", "names", "token-tags long-texts"),
        ("ensemble", "transformers", "about", "distilled long-texts no-threshold"),
        ("ensemble", "transformers", "similarity", "distilled long-texts"),
        ("ensemble", "sentence-transformers", "similarity", "one-member long-texts"),
    ],
)
def test_an_export_that_would_differ_is_refused_until_each_difference_is_named(
    source, form, task, names, models, call, tmp_path
):
    arguments = models / source, "--out", tmp_path / "out", "--format", form, "--task", task
    flags = [f"--accept {name}" for name in names.split()]
    assert f"`{' '.join(flags)}`" in call(export, *arguments, code=2).err
    assert f"`{' '.join(flags[1:])}`" in call(export, *arguments, *flags[0].split(), code=2).err
    assert not (tmp_path / "out").exists()


def test_a_served_tagger_reads_csv_and_tokens_and_refuses_what_is_no_text(models, tmp_path):
    loaded = model.load(models / "single")
    post = served(
        models / "single",
        [
            loaded.task("names"),
        ],
        tmp_path / "package",
    )
    texts = ["007", "the dog is, a man"]
    assert answers(post(pd.DataFrame({"text": texts}).to_csv(index=False), "text/csv")) == answers(
        loaded.predict(texts, "names")
    )
    tokens = [["the", "dog", "is"], ["a", "New York"]]
    records = [{"tokens": row} for row in tokens]
    for body in ({"dataframe_records": records}, {"inputs": records}):
        assert post(body)["tokens"].tolist() == tokens
    for body, cause in [
        ({"dataframe_records": [{"text": {"a": 1}}]}, "must be a text"),
        ({"dataframe_records": [{"text": [["a"]]}]}, "must be a text"),
        ({"dataframe_records": [{"text": "a " * MAX_CELL}]}, "longer than 1,000,000"),
        ({"inputs": [{"text": "a " * MAX_CELL}]}, "longer than 1,000,000"),
    ]:
        with pytest.raises(MlflowException, match=cause) as refused:
            post(body)
        assert refused.value.get_http_status_code() == 400
