"""`spaces/tasks/hub.yaml`, with a few made-up rows in each of its files' own format and columns."""

import json

import huggingface_hub
import pandas as pd
import pytest

from model.utils.yaml_file import read_yaml
from search.scaffold.request import Location, Request
from search.storage.folder import SearchFolder
from search.storage.stored_space import store_space
from tests.toys import ROOT, write_yaml

HUB_TASKS = ROOT / "spaces/tasks/hub.yaml"
GLUE = "nyu-mll/glue/main/{}-00000-of-00001.parquet"


def sst(*texts):
    return [{"text": text, "label": number % 5, "label_text": "-"} for number, text in enumerate(texts)]


def glue(column, *rows):
    return [
        {f"{column}1": first, f"{column}2": second, "label": label, "idx": number}
        for number, (first, second, label) in enumerate(rows)
    ]


def sick(*rows):
    return [{"sentence1": first, "sentence2": second, "score": score} for first, second, score in rows]


FILES = {
    "SetFit/sst5/main/train.jsonl": sst("awful", "weak", "a film", "good", "a gem"),
    "SetFit/sst5/main/dev.jsonl": sst("dull .", "slow"),
    "SetFit/sst5/main/test.jsonl": sst("a mess", "gem !"),
    "stanfordnlp/sst/refs/convert/parquet/ptb/train/0000.parquet": [
        {"ptb_tree": "(4 (2 A) (4 gem))"},
        {"ptb_tree": "(3 (2 Never) (0 dull))"},
    ],
    GLUE.format("qqp/train"): glue("question", ("Why?", "How?", 0), ("Who?", "Whom?", 1)),
    GLUE.format("qqp/validation"): glue("question", ("When?", "Where?", 0), ("What?", "Which?", 1)),
    GLUE.format("stsb/train"): glue("sentence", ("Rain.", "Sun.", 0.0), ("A cat.", "The cat.", 5.0)),
    GLUE.format("stsb/validation"): glue("sentence", ("A man sings.", "A man hums.", 3.0), ("Up.", "Down.", 1.0)),
    GLUE.format("stsb/test"): glue("sentence", ("A dog runs.", "A dog naps.", -1.0), ("In.", "Out.", -1.0)),
    "mteb/sickr-sts/main/test.jsonl.gz": sick(
        ("A man hums", "A man sings", 4.0),
        ("A man sings", "The man is humming", 4.0),
        ("A bird flies", "A dog naps", 1.2),
        ("A boy eats", "A girl reads", 1.0),
        ("A boy eats", "A child eats", 4.0),
    ),
}


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    def download(repo, name, repo_type, revision):
        place = f"{repo}/{revision or 'main'}/{name}"
        path = tmp_path / "hub" / place
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            pd.DataFrame(FILES[place]).to_parquet(path)
        else:
            pd.DataFrame(FILES[place]).to_json(path, orient="records", lines=True)
        return path

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)


def load(folder, tasks=None, space=None):
    return Request(location=Location(name="old", runs_dir=folder / "runs"), tasks=tasks, space=space).load()


@pytest.fixture
def space(encoder):
    return {"trial": {"encoder": str(encoder), "each_task": {"extra_data": {"choice": [False, True]}}}}


def test_phrases_and_sick_are_added_without_what_dev_or_test_has(tmp_path, space):
    sentiment, paraphrase, similarity = load(tmp_path, HUB_TASKS, space).data
    assert sentiment.extra.texts == [("A",), ("A gem",), ("Never",), ("Never dull",)]
    assert sentiment.extra.labels.tolist() == [2, 4, 2, 3]
    assert paraphrase.extra is None
    assert similarity.extra.texts == [("A boy eats", "A girl reads"), ("A boy eats", "A child eats")]
    assert similarity.extra.labels.tolist() == [0, 3.75]
    assert similarity.test is None


@pytest.mark.parametrize("is_first_release", [False, True])
def test_a_search_from_before_the_extra_sources_resumes_by_name_without_them(tmp_path, space, is_first_release):
    earlier = {
        name: {key: entry[key] for key in entry if key != "extra"} for name, entry in read_yaml(HUB_TASKS).items()
    }
    tasks = write_yaml(tmp_path / "hub.yaml", earlier)
    began = load(tmp_path, tasks, space)
    folder = SearchFolder(tmp_path / "runs", "old")
    folder.path.mkdir(parents=True)
    folder.create(began.fingerprint(), None)
    folder.study.touch()
    if is_first_release:
        described = folder.artifacts / "run/artifacts/search"
        write_yaml(described / "space.yaml", space)
        paths = {"tasks": str(tasks), "data_dir": None, "encoders": str(tmp_path)}
        (described / "search.json").write_text(json.dumps({"paths": paths}))
    else:
        store_space(folder, began)
    tasks.write_bytes(HUB_TASKS.read_bytes())

    for _ in range(2):  # the second time, from what the first stored
        resumed = load(tmp_path)
        assert resumed.fingerprint() == folder.manifest["fingerprint"]
        assert [task.extra for task in resumed.tasks] == [[], [], []]
        store_space(folder, resumed)
