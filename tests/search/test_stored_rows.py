"""Rows come back from a search's folder as they were read. `test_after_a_search.py` resumes a search on them."""

import json

import numpy as np
import pytest

from model.data.ragged import flat
from model.tasks_file.files import files_digest, task_files
from model.tasks_file.loading import load_tasks
from search.space.stored_rows import Origin, StoredRows
from tests.toys import few_shot_tasks, write_yaml

TASKS = {
    "class": {"type": "classification", "text": "text", "label": "kind", "sample_weight": "size"},
    "value": {"type": "regression", "text": ["text", "kind"], "label": "size"},
    "flags": {"type": "multilabel", "text": "text", "label": "kinds"},
    "tags": {"type": "tagging", "text": "words", "label": "tags"},
}


def every_type(folder):
    for name, numbers in (("train", range(80)), ("test", range(80, 90))):
        rows = (
            {"text": f"é \ud83d {n}", "kind": "ab"[n % 2], "size": n / 7, "kinds": ["a;b", "b", "c"][n % 3]}
            | {"words": ["w", str(n), "x"][: 2 + n % 2], "tags": ["O", "B-X", "I-X"][: 2 + n % 2]}
            for n in numbers
        )
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = {"train": "train.jsonl", "test": "test.jsonl"}
    return write_yaml(folder / "tasks.yaml", {name: task | files for name, task in TASKS.items()})


def content(examples):
    return examples and (examples.digest(), examples.rows.tolist(), examples.labels.shape, flat(examples.labels).dtype)


@pytest.mark.parametrize(("write_tasks", "max_dev_rows"), [(every_type, 6), (few_shot_tasks, None)])
def test_rows_of_every_type_are_stored_whole(tmp_path, write_tasks, max_dev_rows):
    path = write_tasks(tmp_path)
    data = load_tasks(path, max_dev_rows=max_dev_rows, extra=True)
    stored = StoredRows(tmp_path / "rows")
    stored.write(Origin("digest", True, max_dev_rows), data, {})
    assert stored.origin == Origin("digest", True, max_dev_rows)
    for before, after in zip(data, stored.data(task_files(path, None)), strict=True):
        assert bool(after.whole_dev) == bool(max_dev_rows)
        for split in ("train", "dev", "whole_dev", "extra", "test"):
            assert content(getattr(after, split)) == content(getattr(before, split))
        for key in ("task", "notes", "warnings", "test_texts"):
            assert getattr(after, key) == getattr(before, key)
        assert list(map(np.size, after.train.labels)) == list(map(np.size, before.train.labels))


def test_the_digest_follows_the_keys_and_the_bytes_and_not_the_paths(tmp_path):
    def digest(train, **keys):
        path = write_yaml(tmp_path / "tasks.yaml", {"t": TASKS["class"] | {"train": train} | keys})
        return files_digest(task_files(path, None), with_extra=True)

    write_yaml(tmp_path / "old/good/1.txt", "fine")
    first = digest("old")
    (tmp_path / "old").rename(tmp_path / "new")
    assert digest("new") == first != digest("new", skip_labels=["good"])
    (tmp_path / "new/good").rename(tmp_path / "new/bad")
    relabelled = digest("new")
    write_yaml(tmp_path / "new/bad/1.txt", "poor")
    assert len({first, relabelled, digest("new")}) == 3
