"""What `init`, `--check`, `ensemble` and `distill` make of awkward data, and how it is shown."""

import io
import json
import os
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

from model.bundle import CARD
from model.data.reading import FIRST_READING, LATEST_READING
from model.tasks.classification import Classification
from model.tasks_file.loading import load_tasks
from model.utils.yaml_file import read_yaml
from model.wording import markdown_table
from search import ensemble, init
from search import run as run_command
from search.cli import check
from search.cli.progress import Progress
from search.cli.tables import new_console, new_table, score_table
from search.results.distillation import teachers_data
from search.space.file import load_space
from search.space.inputs import Beginning, load_inputs
from search.utils.formatting import shown_scores
from tests.commands import write_space
from tests.search.driver import Driver
from tests.toys import SAMPLE, SAMPLE_TASKS, write_yaml

TRAIN, DEV = (pd.read_csv(SAMPLE / f"sentiment-{split}.csv")[["text", "label"]] for split in ("train", "dev"))
TASK = {"type": "classification", "text": "text", "label": "label", "train": "train.csv", "dev": "dev.csv"}


@pytest.fixture
def propose(folder, call, encoder):
    def propose(frame, *arguments, code=0):
        frame.to_json("rows.jsonl", orient="records", lines=True)
        printed = call(init, "rows.jsonl", *arguments, "--encoder", encoder, code=code)
        return printed.err if code else printed.out

    return propose


@pytest.fixture
def space_for(folder, encoder):
    def space_for(train=TRAIN, dev=DEV):
        train.to_csv("train.csv", index=False)
        dev.to_csv("dev.csv", index=False)
        tasks = write_yaml(folder / "tasks.yaml", {"t": TASK})
        return write_space(folder, encoder, {"max_length": 32}, top={"tasks": tasks})

    return space_for


def test_init_never_guesses_a_mostly_empty_column(propose):
    sparse = TRAIN.assign(note=TRAIN["text"][::8] + " says a reader", flag=pd.Series(["x", "y"] * 10))
    printed = propose(sparse)
    assert "of 'label' (5 classes) from text.\n" in printed
    assert "each of its 200 rows" in printed


def test_a_second_text_that_is_often_empty_costs_no_rows(propose):
    printed = propose(TRAIN.assign(note=TRAIN["text"][:140]))
    assert "from text + note." in printed
    assert "each of its 200 rows" in printed


def test_init_reads_lists_of_labels(propose, folder):
    several = [[f"topic {(row + step) % 30}" for step in (0, 1 + row // 30)] for row in range(200)]
    assert "multilabel of 'label' (any of 30 labels)" in propose(TRAIN.assign(label=several))
    for written in ("tasks.yaml", "space.yaml"):
        (folder / written).unlink()
    printed = propose(TRAIN.assign(label=[[]] * 5 + [["a"], ["b"], ["b"]] * 65, Comments=[[]] * 200))
    assert "(2 classes)" in printed
    assert "skipped rows 1, 2, 3, 4, 5 for" in printed


def test_init_asks_what_a_mark_means_and_does_as_told(propose):
    marked = TRAIN.assign(label=["0", "1", "0", "1", "NA"] * 40)
    assert "(3 classes)" in propose(marked, "--skip-labels", "--out", "first")
    assert "label has 'NA' in 40 of its 200 rows" in propose(marked, code=2)
    assert "(2 classes)" in propose(marked, "--skip-labels", "NA", "-1")
    assert load_tasks("tasks.yaml")[0].task.classes == ["0", "1"]


def test_four_positives_give_a_search_that_weights_them(propose, call, folder):
    propose(TRAIN.assign(label=[1] * 4 + [0] * 196))
    assert read_yaml(folder / "space.yaml")["trial"]["each_task"]["class_balance"] == 1
    tasks = folder / "tasks.yaml"
    assert read_yaml(tasks)["label"]["metric"] == "macro_f1"
    tasks.write_text(tasks.read_text().replace("metric: macro_f1", "metric: accuracy"))
    assert "Set `metric: macro_f1`" in call(run_command, "space.yaml", "--check").out


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ties a process to cores")
def test_sizing_and_the_estimate_count_the_cores_that_may_be_used(propose, call, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr(check, "cpu_seconds", lambda inputs: 7200)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert "within 10m on 1 CPU core." in propose(TRAIN)
        assert "On 1 CPU core," in call(run_command, "space.yaml", "--check", "--set", "search.time=null").out
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("splits", "warning"),
    [
        ({"dev": TRAIN[:120]}, "t keeps only 80 of its 200 training rows"),
        ({"train": TRAIN.assign(text=TRAIN["text"] + ([" film" * 40] * 166 + [""] * 34))}, "83% of the rows of t"),
        ({"dev": DEV[:12]}, "only 12 dev rows"),
        ({"train": TRAIN.assign(label=TRAIN["label"][:133])}, "67 of the 200 rows"),
        ({"train": TRAIN.assign(text="the film")}, "repeat a few texts"),
    ],
)
def test_check_ends_with_a_count_of_warnings_and_a_search_repeats_them(space_for, call, caplog, splits, warning):
    space = space_for(**splits)
    *_, said, last = call(run_command, space, "--check").out.splitlines()
    assert said.startswith("Warning: ")
    assert warning in said
    assert last == "The search can run, with 4 trials over 1 dimension, but read the 1 warning above first."
    Progress(load_inputs(load_space(space), None), "toy", None).on_start()
    assert said in caplog.messages


def test_a_stored_search_that_trains_on_dev_rows_says_so(space_for):
    space = load_space(space_for(dev=pd.concat([DEV, TRAIN[:1]])))
    [warning] = check.data_warnings(load_inputs(space, None, beginning=Beginning(reading=3)))
    assert "trains on 1 of the 61 dev rows of t" in warning


def test_the_sample_has_no_note_or_warning(folder, encoder):
    inputs = load_inputs(load_space(write_space(folder, encoder)), None)
    assert check.data_notes(inputs) + check.data_warnings(inputs) == []


def test_escapes_in_labels_and_column_names_do_not_reach_the_terminal(propose, call):
    frame = TRAIN.assign(label=["\x1b[31mred", "\x9b2Jgreen"] * 100).rename(columns={"text": "\x1b[2Jtext"})
    printed = propose(frame) + call(run_command, "space.yaml", "--check").out
    assert not {"\x1b", "\x9b"} & set(printed)
    assert r"\x1b[31mred (50.0%)" in printed


def test_an_ensemble_counts_unseen_test_labels_as_wrong(folder, encoder, evaluations, call):
    tasks = read_yaml(SAMPLE_TASKS)
    for task in tasks.values():
        task |= {split: SAMPLE_TASKS.parent / task[split] for split in ("train", "dev")}
    # Each text has each class once and an unseen label once, so any model gets a sixth right.
    labels = [*set(TRAIN["label"]), "mixed"]
    pd.concat(DEV[:5].assign(label=label) for label in labels).to_csv("test.csv", index=False)
    tasks["sentiment"]["test"] = "test.csv"
    driver = Driver(write_space(folder, encoder, top={"tasks": write_yaml(folder / "tasks.yaml", tasks)}), evaluations)
    driver.trial(0.5)
    driver.publish()
    printed = call(ensemble, "--top", 1, "--out", "model", "--json")
    assert json.loads(printed.out)["test"]["sentiment"] == pytest.approx(1 / 6)
    note = "5 of the 30 test rows of sentiment. They count as wrong."
    assert note in printed.err
    assert note in (folder / "model" / CARD).read_text()


def test_the_model_card_spells_out_escapes():
    assert markdown_table(["predicts"], [["\x1b[31mred"]]).splitlines()[-1] == r"| \\x1b[31mred |"


@pytest.mark.parametrize("reading", [FIRST_READING, LATEST_READING])
@pytest.mark.parametrize("labels", [["good", "Good", "good", "bad"], ["['a']", "['b']", "['a']", "['a']"]])
def test_distillation_reads_the_data_as_its_teacher_did(space_for, folder, reading, labels):
    space_for(TRAIN.assign(label=labels * 50), DEV.assign(label=labels * 15))
    [then] = load_tasks("tasks.yaml", reading=reading)
    teacher = SimpleNamespace(tasks={"t": then.task}, about={})
    [now] = teachers_data(teacher, folder, folder / "tasks.yaml", None, None, folder)
    assert (now.train.digest(), now.dev.digest()) == (then.train.digest(), then.dev.digest())


def shown(table):
    console = new_console(file := io.StringIO())
    console.width = 120
    console.print(table)
    return file.getvalue()


def test_thirty_tasks_are_readable_in_120_columns():
    names = [f"question_{number}" for number in range(30)]
    tasks = [Classification(name=name, text=["text"]) for name in names]
    scores = {name: 0.6 + number / 100 for number, name in enumerate([*names, "mean"])}
    rows = [(["7", "stopped early"], shown_scores(scores))]
    text = shown(score_table(["trial", "state"], rows, tasks, dict.fromkeys(names, 0.5)))
    assert text.split()[:3] == ["trial", "state", "mean"]
    assert {*names, *shown_scores(scores).values()} <= set(text.split())
    assert text.count("no text") == text.count("trial") == 4

    interval = "0.6000 [0.550, 0.650]"
    assert shown(new_table(["model", *names], [["ensemble, dev", *[interval] * 30]])).count(interval) == 30
