import html
import json
import random
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from model.data.examples import Examples
from model.ensemble.candidates import TaskPredictions
from model.tasks import Classification
from search import report
from search.engine.messages import Report
from search.results.mistakes import analyse
from search.results.report.effects import effects, like_with_like
from search.space.file import load_space
from search.space.inputs import load_inputs
from search.trials.record import Point, TrialRecord
from tests.commands import client_of, trial_runs, write_space
from tests.search.driver import Driver
from tests.toys import SAMPLE, SAMPLE_TASKS

MARKUP = "<img src=x onerror=document.title='ran'></td>{{ 7 * 7 }} $x^$"
PROBE = """<script>addEventListener("load", () => {
  const column = n => [...document.querySelectorAll("#trials tbody tr")].map(row => row.cells[n].textContent);
  const heading = document.querySelector("#trials th button"), orders = [column(0)];
  for (const _ of [1, 2]) { heading.click(); orders.push(column(0)); }
  const drawn = [...document.images].map(image => image.naturalWidth > 0);
  const text = document.querySelector(".mistakes td.text").textContent;
  document.body.textContent = JSON.stringify({orders, drawn, text, title: document.title});
})</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.slow
def test_in_a_browser_charts_draw_the_table_sorts_and_text_stays_text(folder, encoder, evaluations, call, tmp_path):
    shutil.copytree(SAMPLE, folder / "sample")
    (folder / "tasks").mkdir()
    dev = pd.read_csv(SAMPLE / "sentiment-dev.csv")
    dev.assign(text=MARKUP).to_csv(folder / "sample/sentiment-dev.csv", index=False)
    tasks = shutil.copy(SAMPLE_TASKS, folder / "tasks")
    driver = Driver(write_space(folder, encoder, top={"tasks": tasks}, trials=11), evaluations)
    for number in range(11):
        driver.trial(number * 3 % 11 / 11)
    driver.publish()
    call(report, "--out", "page.html")
    page = (folder / "page.html").read_text()
    assert not re.search(r"""(src|href)=["'](?!data:)""", page)
    (folder / "page.html").write_text(page + PROBE)
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
    browser = ["chromium", "--headless", "--no-sandbox", *offline, f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run([*browser, "--dump-dom", folder / "page.html"], capture_output=True, text=True, timeout=120)
    seen = json.loads(html.unescape(re.search(r"<body>(.*?)</body>", dom.stdout, re.DOTALL)[1]))
    best_first, descending, ascending = ([int(cell) for cell in order] for order in seen["orders"])
    assert (best_first[0], descending[::-1], ascending) == (7, list(range(11)), list(range(11)))
    assert seen["drawn"] == [True] * 11
    assert (seen["text"], seen["title"]) == (MARKUP, "toy: search report")


def test_it_works_at_every_stage_is_logged_and_its_space_gives_the_best_config(driver, folder, call):
    def page():
        driver.publish("KILLED")
        call(report)
        return html.unescape((folder / "runs/toy/report.html").read_text())

    assert "none has started" in page()
    driver.report(driver.ledger.new_trial().number, Report(1, 4))
    driver.report(driver.ledger.new_trial().number, Report(error="a fault"))
    assert "is not complete. Of its trials, 1 still under way, 1 failed" in page()
    best = driver.trial(0.5, 0.6)
    (folder / "again.yaml").write_text(re.search(r'<pre id="space">(.*)</pre>', page(), re.DOTALL)[1])
    assert load_inputs(load_space(folder / "again.yaml"), None).example_configs[0].model_dump() == best.config
    parent = trial_runs(folder)[0].data.tags["mlflow.parentRunId"]
    assert "report.html" in [each.path for each in client_of(folder).list_artifacts(parent)]
    assert "ends in .html" in call(report, "--out", "mlflow.db", code=2).err


def test_importance_finds_the_setting_that_matters():
    chance, records = random.Random(0), []
    for number in range(60):
        values = {"lr": chance.random(), "head": chance.choice("ab"), "clip": 1, "size": number}
        mean = (values["head"] == "b") + chance.random() / 10
        point = Point(step=1, time=0, scores={"mean": mean}, losses={}, lr=0, steps_per_second=0, defect=None)
        records.append(TrialRecord(number=number, config={}, values=values, best=point))
    first, *others = effects(like_with_like(records), ["mean"])
    assert (first.setting, first.best_value) == ("head", "b")
    assert first.importance > 0.7
    assert {each.setting: each.importance < 0.1 for each in others} == {"lr": True, "size": True}
    assert [each.setting for each in (first, *others) if each.is_clear] == ["head"]


def test_a_setting_gets_no_credit_for_its_trials_having_run_longer():
    def record(number, *means):
        common = {"time": 0, "losses": {}, "lr": 0, "steps_per_second": 0, "defect": None}
        history = [Point(step=10 * place, scores={"mean": mean}, **common) for place, mean in enumerate(means, 1)]
        progress = {"step": history[-1].step, "steps": 30, "history": history, "best": history[-1]}
        status = "finished" if len(means) == 3 else "stopped early"
        return TrialRecord(number=number, config={}, values={"head": "ab"[number % 2]}, status=status, **progress)

    compared = like_with_like([record(0, 0.5, 0.7, 0.9), record(1, 0.5), record(2, 0.6, 0.8, 0.9), record(3, 0.6)])
    [effect] = effects(compared, ["mean"])
    assert compared.share == 1 / 3
    assert [scores["mean"] for _, _, scores in effect.rows] == [0.55, 0.55]


def test_the_error_analysis_by_hand():
    task = Classification(name="t", text=["x"], classes=[*"abc"], class_counts=[2, 1, 1], ordered=True)
    outputs = np.array([[0.8, 0.1, 0.1], [0.1, 0.6, 0.3], [0.05, 0.05, 0.9], [0.1, 0.2, 0.7]])
    dev = Examples([(text,) for text in "wxyz"], np.array([0, 0, 0, 2]), np.arange(1, 5))
    found = analyse(TaskPredictions.of(task, dev, [outputs]), task.combine([outputs]), dev)
    assert [each.given for each in found.classes] == [[1, 1, 1], [0, 0, 0], [0, 0, 1]]
    assert [each.accuracy for each in found.classes] == [1 / 3, None, 1]
    assert found.neighbouring == 0.5
    assert [(each.label, each.predicted, each.examples[0].texts) for each in found.confusions] == [
        ("a", "b", ["x"]),
        ("a", "c", ["y"]),
    ]
    assert [(each.row, each.texts, each.predicted) for each in found.mistakes] == [(3, ["y"], "c"), (2, ["x"], "b")]
