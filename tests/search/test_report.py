import html
import random
import re

import numpy as np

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
from tests.commands import client_of, trial_runs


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
