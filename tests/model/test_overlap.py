"""No row is both trained on and scored."""

import pandas as pd
import pytest

from model.data.examples import text_hashes
from model.data.reading import LATEST_READING
from model.errors import InputError
from model.tasks_file.loading import load_tasks
from tests.toys import write_yaml

TASK = {"type": "classification", "text": "text", "label": "label", "train": "train.csv"}


def rows(start, stop):
    numbers = range(start, stop)
    labels = ["ab"[number % 2] for number in numbers]
    return pd.DataFrame(
        {"text": [f"text {n}" for n in numbers], "more": [f"more {n}" for n in numbers], "label": labels}
    )


@pytest.fixture
def load(tmp_path):
    def load(files, *tasks, **options):
        for name, frame in files.items():
            frame.to_csv(tmp_path / f"{name}.csv", index=False)
        usual = TASK | {split: f"{split}.csv" for split in ("dev", "test") if split in files}
        content = {name: usual | keys for name, keys in zip("tu", tasks or [{}], strict=False)}
        return load_tasks(write_yaml(tmp_path / "tasks.yaml", content), **options)

    return load


def test_dev_and_test_rows_leave_training_and_are_counted(load):
    dev = rows(98, 200).assign(text=lambda frame: frame["text"].str.upper() + "!")
    files = {"train": rows(0, 100), "dev": dev, "test": rows(0, 3)[["text"]]}
    [data] = load(files, max_dev_rows=7)
    assert data.train.rows.tolist() == list(range(4, 99))
    assert data.task.class_counts == [47, 48]
    assert data.notes[0] == (
        "t: 5 of its training rows are left out, as their texts are among the test rows of t (3), "
        "the dev rows of t (2)."
    )
    assert not data.warnings
    assert len(load(files, reading=3)[0].train) == 100


def test_a_pair_gives_the_answer_away_in_either_order_but_one_of_its_texts_does_not(load):
    swapped = rows(0, 2).rename(columns={"text": "more", "more": "text"})
    half = rows(2, 4).assign(more="other")
    [data] = load({"train": rows(0, 10), "dev": pd.concat([swapped, half])}, {"text": ["text", "more"]})
    assert data.train.rows.tolist() == list(range(3, 11))


@pytest.mark.parametrize("dev", ["dev.csv", None])
def test_no_task_trains_on_the_dev_rows_of_another(load, dev):
    files = {"train": rows(0, 100), "dev": rows(100, 110), "other": rows(0, 200), "own": rows(200, 210)}
    first, second = load(files, {"dev": dev}, {"train": "other.csv", "dev": "own.csv"})
    assert len(second.train) == 190
    assert not set(first.dev.texts) & set(second.train.texts)
    assert "among the dev rows of t (10)" in second.notes[0]


def test_test_rows_go_before_the_split(load):
    [data] = load({"train": rows(0, 150), "test": rows(100, 150)})
    assert (len(data.train), len(data.dev)) == (90, 10)
    assert not set(data.dev.texts) & set(data.test.texts)


@pytest.mark.parametrize("key", ["group", "time"])
def test_a_text_that_a_group_or_a_time_puts_on_both_sides_is_not_trained_on(load, key):
    train = rows(0, 100).assign(day=[row // 5 for row in range(100)])
    train.loc[::5, "text"] = "thanks"
    [data] = load({"train": train}, {key: "day"})
    assert (len(data.train), len(data.dev)) == (72, 10)
    assert not set(data.dev.texts) & set(data.train.texts)


def test_training_never_loses_a_class_or_most_of_its_rows_in_silence(load):
    train = rows(0, 20).assign(label=["lost"] + ["a", "b"] * 9 + ["a"])
    [data] = load({"train": train, "dev": train[:15]})
    assert "keeps only 5 of its 20 training rows" in data.warnings[0]
    assert "the class 'lost' only in its held-out rows" in data.warnings[1]
    with pytest.raises(InputError, match=r"no row is left to train on, .* the dev rows of t \(20\)"):
        load({"train": train, "dev": train})


def test_rows_that_the_encoder_trained_on_are_not_scored(load):
    files = {"train": rows(0, 10), "dev": rows(10, 20), "test": rows(20, 30)}

    def after(start, stop, reading=LATEST_READING):
        seen = text_hashes((text,) for text in rows(start, stop)["text"])
        return load(files, seen=seen, reading=reading)[0]

    data = after(16, 23)
    assert (len(data.train), len(data.dev), len(data.test)) == (10, 6, 7)
    assert "4 of its 10 dev rows are left out of the score" in data.notes[0]
    assert len(after(16, 23, reading=3).dev) == 10
    assert after(20, 30).test is None
    with pytest.raises(InputError, match="trained on 9 of the 10 dev rows"):
        after(0, 19)


def test_a_stored_search_keeps_the_extra_rows_that_it_began_with(load):
    files = {"train": rows(0, 10), "dev": rows(10, 20), "more": rows(18, 30).assign(more="other")}
    keys = {"text": ["text", "more"], "extra": {"more": {"train": "more.csv", "overlap": "text"}}}
    assert [len(load(files, keys, extra=True, reading=reading)[0].extra) for reading in (3, 4)] == [12, 10]
