"""Folders, Hub paths, and files that are not plain tables."""

import fnmatch
import json

import huggingface_hub
import pandas as pd
import pyarrow as pa
import pytest

from model.data.io.options import ReadOptions
from model.data.io.tables import Table
from model.data.legacy import table_for_reading
from model.data.reading import FIRST_READING, LATEST_READING
from model.errors import InputError
from model.tasks_file.files import TaskFiles
from model.tasks_file.loading import load_tasks
from model.tasks_file.spec import TaskSpec
from search import init
from tests.toys import load_overlapping, write_yaml

ROWS = [(f"this is text number {number}", "ab"[number // 10]) for number in range(20)]
TASK = {"type": "classification", "text": "text", "label": "label"}


def read(path, content=None, reading=LATEST_READING, **options):
    if content is not None:
        path.write_bytes(content.encode())
    table = table_for_reading(path, ReadOptions(**options), reading)
    return [row for chunk in table.rows(table.columns) for row in chunk]


def save_classes(folder, rows=ROWS):
    for number, (text, label) in enumerate(rows):
        (folder / label).mkdir(parents=True, exist_ok=True)
        (folder / label / f"{number:02}.txt").write_text(text + "\n")
    (folder / "a" / ".DS_Store").write_bytes(b"\xff")
    (folder / "README").write_text("not a row")


def save_dataset(folder, rows=ROWS):
    """As `datasets` does, with the cache file that its `map` leaves."""
    folder.mkdir(parents=True)
    names = ["data-00000-of-00002.arrow", "data-00001-of-00002.arrow"]
    for name, part in zip([*names, "cache-1.arrow"], (rows[:7], rows[7:], rows), strict=True):
        table = pa.Table.from_pylist([{"text": text, "label": label} for text, label in part])
        with pa.ipc.new_stream(folder / name, table.schema) as stream:
            stream.write_table(table)
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in names]}))


@pytest.mark.parametrize("save", [save_classes, save_dataset])
def test_a_folder_is_a_split_and_init_finds_the_splits(tmp_path, encoder, save):
    save(tmp_path / "set/train")
    save(tmp_path / "set/validation", [(f"{text} again", label) for text, label in ROWS])
    assert init.main([str(tmp_path / "set"), "--out", str(tmp_path), "--encoder", str(encoder)]) == 0
    [data] = load_tasks(tmp_path / "tasks.yaml")
    assert (data.files.spec.train, data.files.spec.dev) == (["set/train"], ["set/validation"])
    labels = [data.task.classes[label] for label in data.train.labels]
    assert [(text, label) for (text,), label in zip(data.train.texts, labels, strict=True)] == ROWS
    with pytest.raises(InputError, match="holds the splits train, validation"):
        Table(tmp_path / "set")


def test_a_folder_of_tables_is_not_taken_for_classes(tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "train" / "part.csv").write_text("text,label\na,b\n")
    with pytest.raises(InputError, match=r"it holds train/part\.csv\. Name the files"):
        Table(tmp_path)


def test_fasttext_lines_give_a_text_and_a_label(tmp_path):
    one = "__label__good Fine, really\n\n__label__bad\tdull\n"
    assert read(tmp_path / "a.txt", one) == [("Fine, really", "good"), ("dull", "bad")]
    assert read(tmp_path / "a.txt", "__label__a __label__b x\n__label__a y\n") == [("x", '["a","b"]'), ("y", '["a"]')]


def test_half_an_emoji_is_replaced_and_a_whole_one_is_kept(tmp_path):
    content = '{"text": "cut \\ud83d"}\n{"text": "whole \\ud83d\\udc4d"}\n'
    assert read(tmp_path / "a.jsonl", content) == [("cut \ufffd",), ("whole 👍",)]


@pytest.mark.parametrize("reading", [FIRST_READING, LATEST_READING])
def test_a_list_cell_keeps_its_text_form(tmp_path, reading):
    frame = pd.DataFrame({"label": [["a b", "é"], []]})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    assert read(tmp_path / "a.jsonl", reading=reading) == [('["a b","é"]',), ("[]",)]
    assert read(tmp_path / "a.parquet", reading=reading) == [
        ("[a b, é]" if reading == FIRST_READING else '["a b","é"]',),
        ("[]",),
    ]


@pytest.mark.parametrize(("count", "length"), [(2_000, 50_000), (40, 1_000_000)])
def test_long_texts_within_the_limit_are_read(tmp_path, count, length):
    text = "word," * (length // 5)
    path = tmp_path / "long.csv"
    with path.open("w") as file:
        file.writelines(["text,label\n", *[f'"{text}",a\n'] * count])
    assert sum(chunk.count((text, "a")) for chunk in Table(path).rows(["text", "label"], 10)) == count
    path.unlink()


def test_lines_of_prose_with_no_header_stay_whole(tmp_path):
    lines = ["Good, really", "dull", "slow, long, and sad"]
    assert read(tmp_path / "a.txt", "\n".join(lines), header=False) == [(line,) for line in lines]


def test_an_empty_line_in_one_column_keeps_its_place(tmp_path):
    assert read(tmp_path / "a.csv", "text\na\n\nb, c\n") == [("a",), ("",), ("b, c",)]


def test_a_backslash_may_escape_a_quote_or_itself(tmp_path):
    assert read(tmp_path / "a.csv", "text,label\n" + r'"say \"C:\\\"",1') == [('say "C:\\"', "1")]


def test_a_stored_search_keeps_the_rules_that_it_began_with(tmp_path):
    (tmp_path / "a.csv").write_bytes(b'text,label\r\n"two\r\nlines",a\r\ntext,label\r\nlast,b\r\n')
    (tmp_path / "more.jsonl").write_text('{"text": 1, "label": "a"}\n{"text": 2.5, "label": "b"}\n')
    extra = {"more": {"train": "more.jsonl"}}
    tasks = write_yaml(tmp_path / "tasks.yaml", {"t": TASK | {"train": "a.csv", "dev": "a.csv", "extra": extra}})
    [first], [latest] = (
        load_overlapping(tasks, extra=True, reading=reading) for reading in (FIRST_READING, LATEST_READING)
    )
    assert (first.train.texts, first.extra.texts) == ([("two\r\nlines",), ("text",), ("last",)], [("1.0",), ("2.5",)])
    assert (latest.train.texts, latest.extra.texts) == ([("two\nlines",), ("last",)], [("1",), ("2.5",)])


@pytest.mark.parametrize(
    ("path", "revision", "found"),
    [
        ("/data/train-*.parquet", None, ["data/train-0.parquet", "data/train-1.parquet"]),
        ("/**/test-?.parquet", None, ["data/test-0.parquet", "test-1.parquet"]),
        ("@refs%2Fconvert%2Fparquet/data/test-0.parquet", "refs/convert/parquet", ["data/test-0.parquet"]),
        ("@refs/convert/parquet/*.parquet", "refs/convert/parquet", ["test-1.parquet"]),
    ],
)
def test_a_hub_path_may_have_a_glob_and_a_revision(tmp_path, monkeypatch, path, revision, found):
    names = ["data/train-1.parquet", "data/train-0.parquet", "data/test-0.parquet", "test-1.parquet"]
    (tmp_path / "data").mkdir()
    asked = []

    def snapshot(repo, repo_type, revision, allow_patterns):
        asked.append((repo, revision))
        for name in fnmatch.filter(names, allow_patterns):
            (tmp_path / name).touch()
        return tmp_path

    def locate(path):
        return TaskFiles(TaskSpec.parse(TASK | {"train": path}, "t"), tmp_path, "t").locate([path], "train")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    monkeypatch.setattr(
        huggingface_hub,
        "hf_hub_download",
        lambda repo, name, **rest: snapshot(repo, **rest, allow_patterns=name) / name,
    )
    assert locate(f"hf://datasets/owner/set{path}") == [tmp_path / name for name in found]
    assert asked == [("owner/set", revision)]
    with pytest.raises(InputError, match=r"no file in owner/set matches \*\.csv"):
        locate("hf://datasets/owner/set/*.csv")


def test_a_comma_before_a_closing_bracket_is_passed_over_but_stays_in_a_text(tmp_path):
    typed = '[{"text": "a \\"list\\" [1, ]", "label": "x",},\n]'
    assert read(tmp_path / "typed.json", typed) == [('a "list" [1, ]', "x")]
