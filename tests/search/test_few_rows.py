"""A search on few rows, from `init` to a model that has seen them all."""

import json

import pandas as pd
import pytest

import search
from model.training.trainer import DevResult, Evaluation
from model.utils.yaml_file import read_yaml
from search import ensemble, evaluate, init, predict, report
from search.engine.messages import Report
from search.trials.objectives import Objectives
from tests.commands import finish, run, start_faulty, starts, write_space
from tests.search.driver import Driver
from tests.toys import SAMPLE, write_yaml

REVIEWS = pd.read_csv(SAMPLE / "sentiment-train.csv").drop_duplicates("text")


@pytest.fixture
def tasks(folder):
    task = {"type": "classification", "text": "text", "label": "label", "train": SAMPLE / "sentiment-train.csv"}
    return write_yaml(folder / "tasks.yaml", {"sentiment": task})


def test_a_weak_trial_stops_after_its_first_folds_and_has_not_failed(folder, encoder, tasks):
    driver = Driver(write_space(folder, encoder, top={"tasks": tasks}, folds=4), None)

    def after_two_folds(score):
        number = driver.ledger.new_trial().number
        for fold in (1, 2):
            result = DevResult({"sentiment": score, "mean": score}, {}, None, sampled=frozenset({"sentiment"}))
            news = Report(24 * fold, 120, values={"folds": 4}, evaluation=Evaluation(24 * fold, result, {}, 0.1))
            assert not driver.ledger.needs_every_row(number, news)
            record = driver.report(number, news)
        return record.status, record.best, record.error

    assert [after_two_folds(score) for score in (0.6, 0.7, 0.8)] == [("unfinished", None, None)] * 3
    assert after_two_folds(0.2) == ("stopped early", None, None)
    assert Objectives(["score"], []).values_so_far(driver.ledger.records[3]) == [0.2]


@pytest.mark.slow
def test_idle_workers_train_a_trials_later_folds_and_their_deaths_cost_it_nothing(folder, encoder, tasks):
    top = {"tasks": tasks, "resources": {"cpus_per_trial": 1, "max_concurrent": 2}}
    space = write_space(folder, encoder, {"steps": 150}, top=top, trials=1, folds=4)
    printed = finish(start_faulty(space, {0: "shared folds"}))
    assert [note["fold"] for note in starts(folder)] == [0, 3, 2, 1]
    assert "died" not in printed.stderr
    found = search.load("toy")
    assert found.trials["status"].tolist() == ["finished"]
    scores = found.rerun(0)  # which trains every fold itself
    assert scores.new == scores.recorded != {}


@pytest.mark.slow
def test_few_rows_are_all_scored_and_all_trained_on(folder, encoder, call):
    few = REVIEWS.groupby("label").head(12)
    few.to_csv("few.csv", index=False)
    assert "cross-validated in 4 folds" in call(init, "few.csv", "--encoder", encoder).out
    assert read_yaml(folder / "space.yaml")["trial"]["each_task"]["contrastive"] is True
    run("run", "space.yaml", "--set", "trial.lr=5e-3", "--set", "trial.steps=10", cwd=folder)
    found = search.load("space")
    scores = found.rerun(0)
    assert scores.new == scores.recorded != {}

    printed = call(ensemble, "--json", "--refit", "--out", "model")
    summary = json.loads(printed.out)
    assert summary["folds"] == 4 and "Nothing is refitted" in printed.err
    assert summary["dev"]["mean"] >= max(found.trials["dev/mean"].max(), found.baselines["dev/mean"].max())
    assert json.loads(call(evaluate, "model", "few.csv", "--json").out)["seen_rows"] == {"train": 60, "dev": 0}
    call(report)
    page = (folder / "runs/space/report.html").read_text()
    assert "out of fold" in page and "folds: 4" in page

    new = REVIEWS.drop(few.index)
    new.to_csv("alike.csv", index=False)
    new.assign(text=new["text"] + " #advert").to_csv("unlike.csv", index=False)
    assert "differ" not in call(predict, "model", "alike.csv", "--out", "out.csv").err
    assert "'#advert'" in call(predict, "model", "unlike.csv", "--out", "out.csv").err
    assert "'#advert'" in call(evaluate, "model", "unlike.csv").err
