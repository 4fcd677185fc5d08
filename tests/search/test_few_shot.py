"""A few-shot search, and the command that classifies from examples."""

import json

import pandas as pd
import pytest

from search import distill, ensemble, export, fewshot, predict, report
from search import run as run_command
from tests.commands import run, trial_runs, write_space
from tests.toys import SAMPLE, few_shot_tasks

TRIAL = {"each_task": {"shots": {"choice": [1, 3]}, "head": {"choice": ["dense", "lstm"]}, "extra_data": True}}


@pytest.mark.slow
def test_a_search_resumes_and_its_ensemble_classifies_new_classes(folder, encoder, call):
    space = write_space(folder, encoder, TRIAL, top={"tasks": few_shot_tasks(folder)})
    run("run", space, "--trials", 2, cwd=folder)
    assert "0.5000" in run("run", space, cwd=folder).stdout
    runs = trial_runs(folder)
    assert len(runs) == 4
    assert not [key for trial_run in runs for key in trial_run.data.metrics if "test" in key]

    printed = json.loads(call(ensemble, "--json", "--out", "model").out)
    by_shots = printed["by_shots"]["mood"]
    assert list(by_shots) == ["ensemble, dev", "untrained, dev", "ensemble, test", "untrained, test"]
    assert by_shots["ensemble, dev"]["3"]["value"] == pytest.approx(printed["dev"]["mood"], abs=0.002)
    assert by_shots["ensemble, test"]["3"]["value"] == printed["test"]["mood"]
    table = call(ensemble, "--out", "model", "--method", "greedy", "--no-test").out
    assert "chance" in table and "1 shot" in table and "search.fewshot" in table and ", test" not in table
    call(report, "--out", "report.html")
    assert "untrained, dev" in (folder / "report.html").read_text()

    arguments = "--support", SAMPLE / "paraphrase-dev.csv", "--support-text", "question1", "--label", "duplicate"
    said = call(fewshot, "model", SAMPLE / "new.csv", *arguments, "--text", "text", "--out", "out.csv").out
    assert "Leave-one-out accuracy" in said
    assert list(pd.read_csv("out.csv")) == ["id", "prediction", "probability_no", "probability_yes"]
    (folder / "support.csv").write_text("Examples\ntext;label\ncafé;a\nthé;b\n", encoding="cp1252")
    reading = "--support-encoding", "cp1252", "--support-skip-rows", 1
    call(fewshot, "model", SAMPLE / "new.csv", "--support", "support.csv", *reading, "--out", "out.csv")
    assert len(pd.read_csv("out.csv")) == len(pd.read_csv(SAMPLE / "new.csv"))
    for command, more in ((predict, [SAMPLE / "new.csv"]), (distill, []), (export, [])):
        assert "search.fewshot" in call(command, "model", *more, "--out", "other", code=2).err
    assert "search.fewshot" in call(ensemble, "--register", "few", code=2).err


def test_more_shots_than_a_class_has_rows_are_refused_before_the_search(folder, encoder, call):
    space = write_space(folder, encoder, {"each_task": {"shots": 99}}, top={"tasks": few_shot_tasks(folder)})
    assert "has too few different texts" in call(run_command, space, "--check", code=2).err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\ngood,a\nfine,a\n", "only the class 'a'"),
        ("text,label\ngood,a\n,b\nbad,b\n", "an empty text in row 2"),
        ("text,label\ngood,a\nbad,\n", "an empty label in row 2"),
        ("text,kind\ngood,a\nbad,b\n", "no column 'label'"),
        ("review,label\ngood,a\nbad,b\n", "give --support-text"),
    ],
)
def test_a_bad_support_file_gets_a_clear_error(tmp_path, encoder, call, content, message):
    (tmp_path / "examples.csv").write_text(content)
    arguments = "--support", tmp_path / "examples.csv", SAMPLE / "new.csv", "--out", tmp_path / "out.csv"
    assert message in call(fewshot, encoder, *arguments, code=2).err
    assert not (tmp_path / "out.csv").exists()
