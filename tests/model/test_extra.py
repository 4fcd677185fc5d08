import pytest

from model.errors import InputError
from model.tasks_file.loading import load_tasks
from tests.toys import write_yaml


def load(folder, task, source, files):
    for name, content in files.items():
        (folder / name).write_text(content, encoding="utf-8")
    spec = {
        "label": "y",
        "train": "train.csv",
        "dev": "dev.csv",
        **task,
        "extra": {"more": {"train": "more", **source}},
    }
    return load_tasks(write_yaml(folder / "tasks.yaml", {"t": spec}), max_dev_rows=2, extra=True)[0]


SINGLE = {"type": "classification", "text": "a", "test": "test.csv"}
SINGLE_FILES = {"train.csv": "a,y\nx,2\nz,4\n", "dev.csv": "a,y\np,2\nq,4\nGem!,4\n", "test.csv": "id,a\n1,the\n"}
PAIR = {"type": "regression", "text": ["a", "b"]}
PAIR_FILES = {"train.csv": "a,b,y\nk,l,0\nm,n,5\n", "dev.csv": "a,b,y\nOne.,two,1\no,p,2\n"}


def test_phrases_come_from_every_node_without_those_in_dev_or_test(tmp_path):
    trees = "(4 (2 a) (4 gem))\r\n(2 (2 the) (2 (2 a) (2 8\u00a01/2)))\r\n"
    data = load(tmp_path, SINGLE, {"format": "trees"}, SINGLE_FILES | {"more": trees})
    assert [text for (text,) in data.extra.texts] == ["a", "a gem", "8\u00a01/2", "a 8\u00a01/2", "the a 8\u00a01/2"]
    assert data.extra.labels.tolist() == [0, 1, 0, 0, 0]
    assert "5 extra rows, after dropping 2" in data.notes[0]
    assert len(load(tmp_path, SINGLE, {"format": "trees", "min_words": 2}, {}).extra) == 3


def test_a_sources_labels_are_rescaled_and_a_swapped_pair_counts_as_the_same(tmp_path):
    source = {"text": ["u", "v"], "label": "score", "label_range": [1, 5]}
    data = load(tmp_path, PAIR, source, PAIR_FILES | {"more": "u\tv\tscore\nc\td\t1\ntwo\tone\t2\ne\tf\t3\ng\th\t5\n"})
    assert data.extra.labels.tolist() == [0, 2.5, 5]


@pytest.mark.parametrize(
    ("task", "source", "content", "message"),
    [
        (SINGLE, {"format": "trees"}, "(2 a)\n(4 (2 b)\n", "line 2 is not a .* a bracket is not closed"),
        (SINGLE, {"format": "trees"}, "(3 a)\n", "the label '3' does not occur"),
        (SINGLE, {"formt": "trees"}, "", r"t\.extra\.more\.formt: unknown key"),
        (PAIR, {"format": "trees"}, "", "same number of texts"),
        (PAIR, {"label_range": [1, 5]}, "a,b,y\nc,d,0.5\n", "row 1: the label 0.5 is outside"),
    ],
)
def test_a_bad_source_is_refused(tmp_path, task, source, content, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, task, source, (SINGLE_FILES if task is SINGLE else PAIR_FILES) | {"more": content})
