"""Held-out splits, sample weights and several text columns."""

import numpy as np
import pandas as pd
import pytest

from model.batching.sampling import Source
from model.data.reading import LATEST_READING
from model.errors import InputError
from model.tasks_file.loading import load_tasks
from model.tasks_file.task_data import tokenise
from tests.toys import load_overlapping, write_yaml


def table(count=1000):
    numbers = np.arange(count)
    return pd.DataFrame(
        {
            "title": [f"title {number // 2}" for number in numbers],
            "body": [f"body {number}" for number in numbers],
            "label": np.resize(["a", "b", "c"], count),
            "stars": numbers % 7,
            "author": [f"author {number % 90}" for number in numbers],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(numbers * 37 % 200, "D"),
        }
    )


def load(folder, rows, *tasks, reading=LATEST_READING):
    rows.to_csv(folder / "rows.csv", index=False)
    usual = {"type": "classification", "text": "body", "label": "label", "train": "rows.csv"}
    content = {f"task{number}": usual | keys for number, keys in enumerate(tasks or [{}])}
    loader = load_overlapping if any("dev" in keys for keys in tasks) else load_tasks
    return loader(write_yaml(folder / "tasks.yaml", content), reading=reading)


def of(rows, examples, column):
    return set(rows[column].iloc[examples.rows - 1])


def test_sorting_moves_no_row_and_appending_moves_few(tmp_path):
    [before], [after], [shuffled] = (
        load(tmp_path, rows) for rows in (table(800), table(), table().sample(frac=1, random_state=0))
    )
    assert set(shuffled.dev.texts) == set(after.dev.texts)
    assert len(set(before.train.texts) & set(after.dev.texts)) < 10


@pytest.mark.parametrize(
    ("reading", "rows"),
    [(1, [19, 20, 25, 39, 42, 44]), (2, [19, 20, 25, 39, 42, 44]), (3, [5, 28, 29, 31, 34, 37, 48, 53, 57])],
)
def test_a_stored_search_keeps_its_split(tmp_path, reading, rows):
    [data] = load(tmp_path, table(60), reading=reading)
    assert data.dev.rows.tolist() == rows


@pytest.mark.parametrize("seed", range(5))
def test_a_tenth_of_the_rows_is_held_out_with_every_class(tmp_path, seed):
    rows = table(120).assign(label=np.repeat(list("abcd"), [78, 30, 10, 2]), body=lambda t: t["body"] + f" of {seed}")
    [data] = load(tmp_path, rows)
    assert np.bincount(data.dev.labels).tolist() == [7, 3, 1, 1]
    authors = np.random.default_rng(seed).integers(35, size=120)
    [data] = load(tmp_path, rows.assign(author=authors), {"group": "author"})
    assert 11 <= len(data.dev) <= 13
    assert set(data.dev.labels) == set(data.train.labels) == {0, 1, 2, 3}


def test_each_task_of_a_file_is_stratified_and_a_regression_by_its_values(tmp_path):
    rows = table(300).assign(stars=np.arange(300) * 7 % 300)
    classes, values = load(tmp_path, rows, {}, {"type": "regression", "label": "stars"})
    assert len(classes.dev) == len(values.dev) == 30
    assert np.bincount(classes.dev.labels) == pytest.approx([10] * 3, abs=1)
    assert np.bincount(values.dev.labels.astype(int) // 30) == pytest.approx([3] * 10, abs=1)


@pytest.mark.parametrize("keys", [{}, {"group": "title"}, {"time": "stars"}, {"type": "multilabel"}])
def test_a_class_that_cant_be_in_dev_is_named(tmp_path, keys):
    [data] = load(tmp_path, table(100).assign(label=["lone"] + ["a", "b", "b"] * 33), keys)
    assert "task0 has no dev row of the class 'lone'" in data.notes[1]


def test_many_rare_classes_do_not_crowd_out_the_common_ones(tmp_path):
    [data] = load(tmp_path, table().assign(label=[f"rare {row // 2}" for row in range(120)] + ["a", "b"] * 440))
    assert len(data.dev) == 100
    assert np.bincount(data.dev.labels)[:2].sum() >= 90


def test_tasks_of_one_file_share_a_split_whatever_they_read(tmp_path):
    rows = table()
    rows.loc[::5, "stars"] = None
    first, second = load(tmp_path, rows, {}, {"type": "regression", "text": "title", "label": "stars"})
    assert set(second.dev.rows) <= set(first.dev.rows)
    assert set(second.train.rows) <= set(first.train.rows)
    assert not set(second.dev.texts) & set(second.train.texts)


def test_a_group_stays_on_one_side_for_every_task_of_the_file(tmp_path):
    rows = table()
    for data in load(tmp_path, rows, {"group": "author"}, {"text": "title"}):
        assert not of(rows, data.dev, "author") & of(rows, data.train, "author")
        assert "each 'author' on one side" in data.notes[0]


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y %H:%M", "%b %d, %Y", "%Y-%m-%dT%H:%M:%SZ", "%j", "%m/%d/%y %I:%M %p"]
)
def test_time_holds_out_the_latest_rows(tmp_path, form):
    rows = table()
    [data] = load(tmp_path, rows.assign(day=rows["day"].dt.strftime(form)), {"time": "day"})
    assert max(of(rows, data.train, "day")) < min(of(rows, data.dev, "day"))
    assert len(data.dev) == 100


def test_a_group_with_most_of_the_rows_is_trained_on(tmp_path):
    rows = table()
    rows.loc[:600, "author"] = "Anonymous"
    [data] = load(tmp_path, rows, {"group": "author"})
    assert "Anonymous" in of(rows, data.train, "author")


def test_a_class_that_is_newer_than_training_gets_a_warning(tmp_path):
    [data] = load(tmp_path, table(100).assign(day=range(100), label=["a", "b"] * 48 + ["new"] * 4), {"time": "day"})
    assert "the class 'new' only in its held-out rows" in data.warnings[0]


def test_two_sheets_of_a_workbook_are_split_apart(tmp_path):
    sheets = {"A": table(300), "B": table(300).sample(frac=1, random_state=0)}
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for name, rows in sheets.items():
            rows.to_excel(book, sheet_name=name, index=False)
    tasks = [{"train": "book.xlsx", "sheet": name, "group": "author"} for name in sheets]
    for rows, data in zip(sheets.values(), load(tmp_path, table(1), *tasks), strict=True):
        assert not of(rows, data.dev, "author") & of(rows, data.train, "author")


def test_a_class_never_loses_all_its_rows_to_dev(tmp_path):
    [data] = load(tmp_path, table(300).assign(label=[f"class {number}" for number in range(100)] + ["x", "y"] * 100))
    assert min(data.task.class_counts) == 1


@pytest.mark.parametrize(
    ("change", "tasks", "message"),
    [
        ({"day": ["01/02/2024", "02/01/2024"] * 500}, [{"time": "day"}], "day or month may come first"),
        ({"day": ["2024-01-02", "soon"] * 500}, [{"time": "day"}], "'soon' is not a date"),
        ({"day": 1}, [{"time": "day"}], "can't be a dev split"),
        ({"author": "me"}, [{"group": "author"}], "has 1 different value,"),
        ({}, [{"group": "author"}, {"group": "title"}], "Give them the same `group`"),
        ({}, [{"group": "author", "dev": "rows.csv"}], "Remove it, or remove `dev`"),
        ({}, [{"group": "writer"}], "no column 'writer'"),
        ({"stars": -1}, [{"sample_weight": "stars"}], "row 1: the weight '-1' is not a number from 0 up"),
        ({"stars": 0}, [{"sample_weight": "stars"}], "every training row has weight 0"),
    ],
)
def test_a_column_that_cant_serve_is_named(tmp_path, change, tasks, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, table().assign(**change), *tasks)


def test_rows_are_trained_on_in_proportion_to_their_weights(tmp_path, pretrained):
    rows = table(300).assign(weight=np.resize(["0", "", "2,0"], 300))
    data = load(tmp_path, rows, {"sample_weight": "weight", "dev": "rows.csv"})
    [tokens] = tokenise(data, pretrained.vocabulary)
    epoch = Source("task0", tokens.train, 1, 300).batch(0, 300, (0,))
    assert np.bincount(epoch.labels).tolist() == [0, 100, 200]
    assert data[0].train.digest() != load(tmp_path, rows, {"dev": "rows.csv"})[0].train.digest()


def test_a_column_that_is_sometimes_empty_loses_no_rows(tmp_path):
    rows = table(30)
    rows.loc[0, "title"] = rows.loc[1, ["body", "author"]] = rows.loc[2, ["title", "body", "author"]] = ""
    [data] = load(tmp_path, rows, {"text": ["title", "body", "author"], "dev": "rows.csv"})
    assert data.train.texts[:3] == [("", "body 0 | author 0"), ("title 0", ""), ("title 1", "body 3 | author 3")]
    [stored] = load(tmp_path, rows, {"text": ["title", "body"], "dev": "rows.csv"}, reading=2)
    assert len(stored.train) == 27
    assert (data.task.can_read(("", "a")), stored.task.can_read(("", "a"))) == (True, False)
