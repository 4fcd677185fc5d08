import html
import random
import re

import numpy as np

from model.data.examples import Examples
from model.ensemble.candidates import TaskPredictions
from model.ensemble.estimates import Estimate
from model.tasks.classification import Classification
from search import report
from search.engine.messages import Report
from search.results.mistakes import analyse
from search.results.report.effects import at_equal_length, effects
from search.results.report.summary import of_sampling
from search.results.selection import Gain
from search.results.wording import gain_sentences
from search.space.file import load_space
from search.space.inputs import load_inputs
from search.storage.description import Description
from search.trials.candidates import Baseline, checkpoints_of
from search.trials.record import Point, TrialRecord
from tests.commands import client_of, trial_runs, write_space
from tests.search.driver import Driver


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
    assert "report.html" in [artifact.path for artifact in client_of(folder).list_artifacts(parent)]
    assert "ends in .html" in call(report, "--out", "mlflow.db", code=2).err


def test_it_has_contents_puts_mistakes_early_names_the_classes_and_says_that_dev_is_a_sample(
    folder, encoder, evaluations, call
):
    driver = Driver(write_space(folder, encoder, trials=2, max_dev_rows=60), evaluations)
    driver.trial(0.5)
    driver.trial(0.6)
    driver.publish()
    call(report)
    page = (folder / "runs/toy/report.html").read_text()
    sections = re.findall('<h2 id="(.*?)">(.*?)</h2>', page)
    assert re.findall('<a href="#(.*?)">(.*?)</a>', page) == sections
    assert len(sections) == page.count("<h2")
    assert [anchor for anchor, _ in sections[:4]] == ["scores", "mistakes", "labels", "progress"]
    classes = [label for task in driver.inputs.tasks for label in task.classes]
    assert re.findall('<th scope="col">(.*?)</th>', page) == classes
    assert "For sentiment, dev is limited to 60 rows, sampled at even intervals" in page
    assert "early_dev_rows" not in page
    assert "the best trial is 0.1000 ahead of the first, trial 0 (0.6000 against 0.5000)" in page


def test_a_loss_is_called_one_and_an_early_sample_is_named():
    def record(number, score):
        scores = {"t": score, "mean": score}
        point = Point(
            step=1,
            time=0,
            scores=scores,
            sample_scores=scores,
            losses={},
            lr=0,
            steps_per_second=0,
            failure_reason=None,
        )
        return TrialRecord(number=number, config={}, values={}, best=point, history=[point])

    dev = Examples([("x",)] * 100, np.zeros(100), np.arange(100))
    about = Description(tasks=[Classification(name="t", text=["x"])], rows={"dev": {"t": dev}})
    [best] = checkpoints_of(record(4, 0.6))
    tfidf = Baseline(name="tfidf", config={}, values={}, dev_scores={"t": 0.635, "mean": 0.635}, started=0, ended=1)
    [said] = gain_sentences([Gain(best, tfidf, Estimate(-0.041, -0.06, -0.02))], about)
    assert "0.0350 behind the best baseline, TF-IDF (0.6000 against 0.6350)" in said
    assert said.endswith("that is a real loss (-0.060 to -0.020).")
    assert "a large dev set was sampled" in of_sampling([record(4, 0.6)], about)[0]


def test_importance_finds_the_setting_that_matters():
    chance = random.Random(0)
    records = []
    for number in range(60):
        values = {"lr": chance.random(), "head": chance.choice("ab"), "clip": 1, "size": number}
        mean = (values["head"] == "b") + chance.random() / 10
        point = Point(step=1, time=0, scores={"mean": mean}, losses={}, lr=0, steps_per_second=0, failure_reason=None)
        records.append(TrialRecord(number=number, config={}, values=values, best=point))
    first, *others = effects(at_equal_length(records), ["mean"])
    assert (first.setting, first.best_value) == ("head", "b")
    assert first.importance > 0.7
    assert {effect.setting: effect.importance < 0.1 for effect in others} == {"lr": True, "size": True}
    assert [effect.setting for effect in (first, *others) if effect.is_clear] == ["head"]


def test_a_setting_gets_no_credit_for_its_trials_having_run_longer():
    def record(number, *means):
        common = {"time": 0, "losses": {}, "lr": 0, "steps_per_second": 0, "failure_reason": None}
        history = [Point(step=10 * place, scores={"mean": mean}, **common) for place, mean in enumerate(means, 1)]
        progress = {"step": history[-1].step, "steps": 30, "history": history, "best": history[-1]}
        status = "finished" if len(means) == 3 else "stopped early"
        return TrialRecord(number=number, config={}, values={"head": "ab"[number % 2]}, status=status, **progress)

    compared = at_equal_length([record(0, 0.5, 0.7, 0.9), record(1, 0.5), record(2, 0.6, 0.8, 0.9), record(3, 0.6)])
    [effect] = effects(compared, ["mean"])
    assert compared.share == 1 / 3
    assert [scores["mean"] for _, _, scores in effect.rows] == [0.55, 0.55]


def test_the_error_analysis_by_hand():
    task = Classification(name="t", text=["x"], classes=[*"abc"], class_counts=[2, 1, 1], ordered=True)
    outputs = np.array([[0.8, 0.1, 0.1], [0.1, 0.6, 0.3], [0.05, 0.05, 0.9], [0.1, 0.2, 0.7]])
    dev = Examples([(text,) for text in "wxyz"], np.array([0, 0, 0, 2]), np.arange(1, 5))
    found = analyse(TaskPredictions.of(task, dev, [outputs]), task.combine([outputs]), dev)
    assert [row.given for row in found.classes] == [[1, 1, 1], [0, 0, 0], [0, 0, 1]]
    assert [row.accuracy for row in found.classes] == [1 / 3, None, 1]
    assert found.neighbouring == 0.5
    assert [(confusion.label, confusion.predicted, confusion.examples[0].texts) for confusion in found.confusions] == [
        ("a", "b", ["x"]),
        ("a", "c", ["y"]),
    ]
    assert [(mistake.row, mistake.texts, mistake.predicted) for mistake in found.mistakes] == [
        (3, ["y"], "c"),
        (2, ["x"], "b"),
    ]
