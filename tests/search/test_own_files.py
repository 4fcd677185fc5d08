"""From a user's files to predictions: `init`, `--check` and `predict`."""

import json
import shutil

import pandas as pd
import pytest
import torch

from model.bundle import save_model
from model.utils.yaml_file import read_yaml
from search import ensemble, init, predict
from search import run as run_command
from search.space.file import load_space
from search.space.inputs import load_inputs
from search.trials.sampler import Sampler
from tests.commands import run, trial_runs, write_space
from tests.search.test_sampler import ended
from tests.toys import SAMPLE, write_toy_family, write_yaml

REVIEWS = pd.read_csv(SAMPLE / "sentiment-train.csv")
PAIRS = pd.read_csv(SAMPLE / "similarity-train.csv")


@pytest.fixture
def propose(folder, call, encoder):
    def propose(*arguments, code=0):
        printed = call(init, *arguments, "--encoder", encoder, code=code)
        return printed.err if code else read_yaml(folder / "tasks.yaml")

    return propose


def test_init_sorts_files_into_tasks_and_splits(propose, call):
    tasks = propose(*sorted(SAMPLE.glob("*-*.csv")))
    assert {name: (task["type"], task["text"]) for name, task in tasks.items()} == {
        "duplicate": ("classification", ["question1", "question2"]),
        "label": ("classification", "text"),
        "score": ("regression", ["sentence1", "sentence2"]),
    }
    assert all(task["dev"] == task["train"].replace("train", "dev") for task in tasks.values())
    assert "in order" in call(run_command, "space.yaml", "--check").out
    assert "overwrites nothing" in propose(SAMPLE / "sentiment-train.csv", code=2)


@pytest.mark.parametrize(("classes", "head_lr_factor"), [(2, 10), (20, 50)])
def test_init_opens_with_settings_for_few_steps(propose, folder, classes, head_lr_factor):
    rows = [(f"review {row} of the film", f"class {row % classes}") for row in range(2400)]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv("many.csv", index=False)
    propose("many.csv")
    first = load_inputs(load_space(folder / "space.yaml"), None).example_configs[0]
    assert first.head_lr_factor == head_lr_factor
    assert (first.batch_size, first.momentum) == ((32, 0.9) if torch.cuda.device_count() else (16, 0.7))


def test_init_makes_a_task_of_each_of_two_labels_and_passes_over_ids_and_dates(propose):
    frame = PAIRS.assign(n=range(160), seen="2024-05-01 10:00", **{"Close: yes/no #": PAIRS["score"] > 3})
    frame.to_csv("pairs.csv", sep=";", decimal=",")
    assert {name: task["type"] for name, task in propose("pairs.csv").items()} == {
        "score": "regression",
        "close_yes_no": "classification",
    }


def test_init_reads_a_ticket_export_in_parts_and_folders(propose, folder):
    tickets = pd.DataFrame(
        {"TicketId": range(7, 1407, 7), "Created": [f"Jan {day % 28 + 1}, 2024 10:{day % 60:02}" for day in range(200)]}
    )
    tickets = tickets.assign(body=REVIEWS["text"], category=[number % 25 for number in range(200)])
    (folder / "test").mkdir()
    for name in ("jan.csv", "feb.csv", "test/mar.csv"):
        tickets.assign(body=tickets["body"] + f" in {name}").to_csv(name, index=False)
    [task] = propose("jan.csv", "feb.csv", "test/mar.csv").values()
    assert (task["type"], task["text"], task["label"]) == ("classification", "body", "category")
    assert (task["train"], task["test"]) == (["jan.csv", "feb.csv"], "test/mar.csv")


def test_init_asks_where_it_cannot_tell(propose, folder):
    REVIEWS.rename(columns={"label": "mood"}).assign(team=["a", "b"] * 100, urgent=[0, 1] * 100).to_excel("a.xlsx")
    assert "mood, team, urgent could each be the label. Give --label" in propose("a.xlsx", code=2)
    REVIEWS.to_csv("b.csv", header=False, index=False)
    assert "--header false" in propose("b.csv", code=2)
    assert not list(folder.glob("*.yaml"))
    [task] = propose("b.csv", "--header", "false").values()
    assert (task["text"], task["label"], task["header"]) == ("2", "3", False)


def test_check_reports_balance_cuts_conflicts_overlap_and_unknown_text(folder, call, encoder):
    (folder / "a.csv").write_text(
        f"t,y\nthe film,good\nThe film!,bad\n{'film ' * 99},good\n你好 世界,good\n" + "很好,good\n" * 6 + "a book,bad\n"
    )
    (folder / "b.csv").write_text("t,y\nA BOOK,good\nthe book,bad\n")
    task = {"type": "classification", "text": "t", "label": "y", "train": "a.csv", "dev": "b.csv"}
    space = write_space(folder, encoder, top={"tasks": write_yaml(folder / "tasks.yaml", {"t": task})})
    printed = call(run_command, space, "--check").out
    for line in (
        "bad (10.0%), good (90.0%)",
        "cut at 64 tokens: 10.0% of rows",
        "conflicting labels: 1",
        "1 of its training rows are left out, as their texts are among the dev rows of t (1)",
        "does not know 14% of the tokens",
    ):
        assert line in printed


@pytest.mark.parametrize("kind", ["qmc", "tpe", "random", "grid"])
def test_one_option_of_several_is_drawn_only_with_the_encoders_that_have_it(kind, folder, encoder):
    distil = write_toy_family(folder / "distil", "DistilBert")
    poolings = {"pooling": {"choice": ["pooler", "cls", "mean"]}}
    trial = {"encoder": {"choice": [encoder, distil]}, "lr": 1e-3, "each_task": {}, "task": {"sentiment": poolings}}
    inputs = load_inputs(load_space(write_space(folder, encoder, trial, trials=40, sampler=kind)), None)
    sampler = Sampler(inputs.plan, inputs.tasks)
    drawn = set()
    for number in range(inputs.plan.trials):
        record = sampler.draw(inputs.plan.proposal(number))
        drawn.add((record.values["encoder"], record.values["sentiment.pooling"]))
        sampler.tell(ended(record, float(record.values["sentiment.pooling"] == "pooler")))
    assert (str(encoder), "pooler") in drawn
    assert {pooling for name, pooling in drawn if name == str(distil)} == {"cls", "mean"}


def test_a_first_trial_with_an_option_that_its_encoder_lacks_is_refused(folder, call, encoder):
    distil = write_toy_family(folder / "distil", "DistilBert")
    trial = {"encoder": {"choice": [encoder, distil]}, "each_task": {"pooling": {"choice": ["pooler", "cls"]}}}
    first = {"first_trials": [{"encoder": distil, "each_task": {"pooling": "pooler"}}]}
    assert (
        "first_trials[0].each_task.pooling"
        in call(run_command, write_space(folder, encoder, trial, top=first), code=2).err
    )


def test_an_option_that_no_searched_encoder_has_is_refused_before_the_search(folder, call, encoder):
    both = [write_toy_family(folder / name, "DistilBert") for name in ("first", "second")]
    trial = {"encoder": {"choice": both}, "each_task": {"pooling": {"choice": ["pooler", "cls"]}}}
    assert "first has no pooler" in call(run_command, write_space(folder, encoder, trial), code=2).err


def test_an_option_that_one_searched_encoder_lacks_is_refused_before_the_search(folder, call, encoder):
    trial = {
        "encoder": {"choice": [encoder, write_toy_family(folder / "distil", "DistilBert")]},
        "each_task": {"pooling": "pooler"},
    }
    assert "distil has no pooler" in call(run_command, write_space(folder, encoder, trial), code=2).err


@pytest.mark.slow
def test_one_search_compares_encoder_families_and_their_ensemble_predicts(folder, call, encoder):
    shutil.copy(SAMPLE / "sentiment-train.csv", "reviews.csv")
    call(init, "reviews.csv", "--encoder", encoder)
    families = [str(encoder), *(write_toy_family(folder / name, name).name for name in ("Roberta", "Electra"))]
    trial = {"encoder": {"choice": families}, "lr": 3e-3, "steps": 160, "each_task": {"head": "linear"}}
    run("run", write_space(folder, encoder, trial, top={"tasks": "tasks.yaml"}, sampler="grid"), cwd=folder)
    assert [trial_run.data.params["encoder"] for trial_run in trial_runs(folder)] == families
    assert len(json.loads(call(ensemble, "--top", 3, "--json").out)["members"]) == 3
    call(predict, "runs/toy/ensemble", SAMPLE / "new.csv", "--out", "out.csv")
    assert set(pd.read_csv("out.csv")["prediction"]) <= set(REVIEWS["label"])


def test_predict_keeps_every_row_and_writes_no_formula(folder, call, new_trainer, pretrained):
    save_model("model", new_trainer().network, pretrained.vocabulary)
    pd.DataFrame({"ID": ["=1+1", "@x", "007"], "text": ["a film", None, "null"]}).to_parquet("in.parquet")
    printed = call(predict, "model", "in.parquet", "--task", "sentiment", "--out", "out.csv")
    written = pd.read_csv("out.csv", dtype=str)
    assert written["ID"].tolist() == ["'=1+1", "'@x", "007"]
    assert written["prediction"].isna().tolist() == [False, True, False]
    assert "row 2" in printed.err
    assert "a device" in call(predict, "model", "in.parquet", "--task", "sentiment", "--out", "/dev/null", code=2).err
