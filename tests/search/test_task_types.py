"""One search of a classification, a multi-label and a tagging task, from its files to its served ensemble."""

import json
from functools import partial

import pandas as pd
import pytest
from seqeval.metrics import f1_score as entity_f1
from sklearn.metrics import f1_score

import model
import search
from model.utils.yaml_file import read_yaml
from search import distill, ensemble, export, init, predict, report
from tests.commands import run, write_space
from tests.search.test_shipping import serving
from tests.tagged import mixed_tasks, rows


def conll_tags(path):
    return [[line.split("\t")[1] for line in block.splitlines()] for block in path.read_text().strip().split("\n\n")]


@pytest.mark.slow
def test_three_types_train_together_and_every_command_takes_their_ensemble(folder, encoder, call):
    trial = {"steps": 120, "sampling": "all", "max_length": 16, "each_task": {"head": {"choice": ["linear", "cnn"]}}}
    space = write_space(folder, encoder, trial, top={"tasks": mixed_tasks(folder)}, trials=3, keep_probe=True)
    assert "spans of 2 types" in run("run", space, "--check", cwd=folder).stdout
    searched = run("run", space, cwd=folder)
    assert "TF-IDF" in searched.stdout
    assert "The baseline" not in searched.stderr
    arguments = "--method", "mean", "--top", 4, "--out", "kept", "--register", "mixed", "--json"
    summary = json.loads(call(ensemble, *arguments).out)
    assert min(summary["dev"].values()) > 0.7

    for split in ("dev", "test"):
        call(predict, "kept", f"{split}.conll", "--task", "names", "--out", f"out-{split}.conll")
        found = entity_f1(conll_tags(folder / f"{split}.conll"), conll_tags(folder / f"out-{split}.conll"))
        assert found == pytest.approx(summary[split]["names"], abs=0.01)
        call(predict, "kept", f"{split}.csv", "--task", "kinds", "--out", "out.csv")
        true, given = pd.read_csv(f"{split}.csv")["labels"], pd.read_csv("out.csv")["prediction"]
        found = f1_score(true.str.get_dummies(";"), given.str.get_dummies(";"), average="macro")
        assert found == pytest.approx(summary[split]["kinds"], abs=0.02)
    texts = ["the story with a dog", "A boy was in the film."]
    pd.DataFrame({"text": texts}).to_csv("new.csv", index=False)
    spans = model.load("kept").predict(texts, "names")["prediction"].tolist()
    readers = {"out.csv": pd.read_csv, "out.parquet": pd.read_parquet}
    for name, read in (readers | {"out.xlsx": partial(pd.read_excel, engine="calamine")}).items():
        call(predict, "kept", "new.csv", "--task", "names", "--out", name)
        assert read(name)["prediction"].map(json.loads).tolist() == spans
    assert "CoNLL" in call(predict, "kept", "new.csv", "--task", "about", "--out", "out.conll", code=2).err

    with serving("models:/mixed/1", folder) as post:
        for task in ("about", "kinds", "names"):
            answer = post(dataframe_records=[{"text": text} for text in texts], params={"task": task}).json()
            expected = model.load("kept").predict(texts, task)["prediction"].tolist()
            assert [row["prediction"] for row in answer["predictions"]] == expected
        answer = post(dataframe_records=[{"tokens": ["the", "dog", "is"]}], params={"task": "names"}).json()
        assert answer["predictions"][0]["tags"] == ["O", "B-animal", "O"]

    call(report, "--out", "report.html")
    assert (folder / "report.html").read_text().count("<th>precision</th>") == 3
    call(export, "kept", "--out", "onnx", "--task", "names")
    call(distill, "kept", "--out", "student", "--steps", 20, "--lr", "1e-3", "--unlabelled", "new.csv")
    assert model.load("student").predict(["the dog is"], "names")["tags"][0] == ["O", "B-animal", "O"]


@pytest.mark.slow
def test_dataframes_with_lists_are_tasks_that_share_a_split(folder, encoder):
    frame = pd.DataFrame(rows(300)).assign(author=[number % 60 for number in range(300)])
    frame["labels"] = frame["labels"].map(lambda cell: cell.split(";") if cell else [])
    tasks = {
        "kinds": {"type": "multilabel", "text": "text", "label": "labels", "train": frame, "group": "author"},
        "names": {"type": "tagging", "text": "tokens", "label": "tags", "train": frame},
    }
    space = {"trial": {"encoder": encoder, "steps": 100, "lr": 1e-2}, "search": {"baselines": False}}
    predictor = search.tune(tasks, space, trials=1, name="lists").ensemble(top=1)
    assert (predictor.predict(frame, "names")["tags"] == frame["tags"]).mean() > 0.5
    assert len(list(folder.glob("runs/lists/data/*.parquet"))) == 1


def test_init_proposes_each_type_with_a_metric_for_rare_labels(folder, encoder, call):
    mixed_tasks(folder)
    frame = pd.read_csv("train.csv").assign(about=["common"] * 340 + ["rare"] * 60)
    frame.assign(author=[number % 100 for number in range(400)]).to_csv("notes.csv", index=False)
    call(init, "train.conll", "dev.conll", "--encoder", encoder, "--out", "tags")
    call(
        init,
        "notes.csv",
        "--text",
        "text",
        "--label",
        "labels",
        "about",
        "--group",
        "author",
        "--encoder",
        encoder,
        "--out",
        "two",
    )
    tasks = read_yaml(folder / "tags/tasks.yaml") | read_yaml(folder / "two/tasks.yaml")
    assert [(task["type"], task["metric"], task.get("group")) for task in tasks.values()] == [
        ("tagging", "entity_f1", None),
        ("multilabel", "macro_f1", "author"),
        ("classification", "macro_f1", "author"),
    ]
    (folder / "words.csv").write_text(
        "word,tag\n" + "".join(f"w{n} x y,{'O' if n % 3 else 'B-PER'}\n" for n in range(30))
    )
    assert "a word in each row" in call(init, "words.csv", "--out", "words", code=2).err
