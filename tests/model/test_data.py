import hashlib
import http.server
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from model.batching.sampling import SAMPLINGS, Source, TaskMixer, plan_steps
from model.errors import InputError
from tests.commands import environment
from tests.toys import load_overlapping, write_yaml


def load(folder, content, name="rows.csv", **spec):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    task = {"type": "classification", "text": "text", "label": "label", "train": name, "dev": name} | spec
    return load_overlapping(write_yaml(folder / "tasks.yaml", {"only": task}))[0]


def test_texts_that_look_like_missing_values_stay_text_and_an_empty_cell_is_reported(tmp_path):
    data = load(tmp_path, "text,label\nnull,a\nNA,b\nNone,a\n,b\nnan,a\n007,b\n")
    assert data.train.texts == [("null",), ("NA",), ("None",), ("nan",), ("007",)]
    assert "skipped row 4 for an empty text or label" in data.notes[0]


def test_labels_keep_their_spelling_and_numbers_sort_as_numbers(tmp_path):
    assert load(tmp_path, "text,label\na,10\nb,2\nc,2.0\n").task.classes == ["2", "10"]
    assert load(tmp_path, "text,label\na,Très bien\nb,NA\n").task.classes == ["NA", "Très bien"]


def test_stray_quotes_never_merge_rows_in_silence(tmp_path):
    content = 'text\tlabel\none\ta\n"two\tb\nthree\ta\nfour"\tb\nfive\ta\n'
    with pytest.raises(InputError, match=r"line 3.*quoting: false"):
        load(tmp_path, content, "rows.tsv")
    assert load(tmp_path, content, "rows.tsv", quoting=False).train.labels.tolist() == [0, 1, 0, 1, 0]


@pytest.mark.parametrize(
    ("content", "spec", "message"),
    [
        ("text,label\na,x\nb,y\n", {"label": "lable"}, "no column 'lable'. Did you mean 'label'"),
        ("text,label\na,1\nb,high\n", {"type": "regression"}, "row 2: the label 'high' is not a number"),
        ("text,label\na,x\nb,x\n", {}, "1 different labels"),
        ("text,label\na,x\nb,y\n", {"dev": "gone.csv"}, r"only\.dev: there is no file"),
        ("text,label\na,x\nb,y\n", {"typ": "x"}, "Did you mean 'type'"),
        ("text,label\ncafé,x\nb,y\n".encode("latin-1"), {}, "set `encoding`"),
    ],
)
def test_bad_data_is_refused_with_its_place(tmp_path, content, spec, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, content, **spec)


def test_a_held_out_split_keeps_repeats_together(tmp_path):
    rows = [f"text {number // 2},{'a' if number < 300 else 'b'}" for number in range(400)]
    data = load(tmp_path, "\n".join(["text,label", *rows]), dev=None)
    assert np.bincount(data.dev.labels).tolist() == [30, 10]
    assert not set(data.dev.texts) & set(data.train.texts)


def test_hub_paths_are_downloaded(tmp_path):
    frame = pd.DataFrame({"text": ["one", "two", "three"], "label": [0, 1, 1]})
    dev = frame.assign(text=["four", "five", "six"])
    files = {"train.jsonl": frame.to_json(orient="records", lines=True).encode(), "dev.parquet": dev.to_parquet()}

    class StandIn(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = Path(self.path).name
            known = self.path == f"/datasets/owner/set/resolve/main/part/{name}" and name in files
            self.body = files[name] if known else b""
            digest = hashlib.sha256(self.body).hexdigest()
            self.send_response(200 if known else 404)
            for header in {"ETag": digest, "X-Repo-Commit": "0" * 40, "Content-Length": len(self.body)}.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

    paths = {name.split(".")[0]: f"hf://datasets/owner/set/part/{name}" for name in files}
    write_yaml(tmp_path / "tasks.yaml", {"t": {"type": "classification", "text": "text", "label": "label", **paths}})
    program = (
        "from model.tasks_file.loading import *; [t] = load_tasks('tasks.yaml'); print(t.train.labels, t.dev.texts)"
    )
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path / "cache")}
        printed = subprocess.check_output(
            [sys.executable, "-c", program], cwd=tmp_path, env=environment(HF_HUB_OFFLINE="0", **hub), text=True
        )
        server.shutdown()
    assert printed.strip() == "[0 1 1] [('four',), ('five',), ('six',)]"


def test_each_sampling_gives_tasks_their_share():
    plans = {name: plan_steps([9000, 1000], name, 20_000, seed=0) for name in SAMPLINGS}
    assert plans["proportional"][:, 0].mean() == pytest.approx(0.9, abs=0.01)
    assert plans["annealed"][:1000, 0].mean() == pytest.approx(0.9, abs=0.03)
    assert plans["annealed"][-1000:, 0].mean() == pytest.approx(9**0.22 / (1 + 9**0.22), abs=0.04)
    assert plans["round_robin"][:4, 0].tolist() == [True, False, True, False]
    assert plans["all"].all()


def test_a_pass_sees_every_row_once_and_a_batch_depends_only_on_seed_and_step(tokens):
    def mixer():
        return TaskMixer([Source("sentiment", tokens[0].train, 1.0, 200)], "annealed", 50, 8, seed=3)

    in_order = mixer()
    rows = [in_order[step][0].tokens.starts[:, 0].tolist() for step in range(50)]
    assert len({row for batch in rows[:25] for row in batch}) == 200
    assert rows[:25] != rows[25:]
    assert mixer()[31][0].tokens.starts[:, 0].tolist() == rows[31]
