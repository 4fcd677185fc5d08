"""Files as people really save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from model.data.examples import text_keys
from model.data.io.options import ReadOptions
from model.data.io.tables import Table
from model.errors import InputError
from model.tasks_file.task_data import tokenise
from model.training.supervised import build_trainer
from tests.toys import ROOT, SAMPLE, load_overlapping, toy_config, write_yaml

ROWS = [
    ("Good, really; good", 1.5),
    ('He said "no"', 2.25),
    ("很好 хорошо 👍", 3.0),
    ("two\nlines", 4.5),
    ("'tis 007", 5.0),
]
FRAME = pd.DataFrame(ROWS, columns=["text", "score"])
TITLED = pd.DataFrame([("Export of May", None), (None, None), ("text", "score"), *ROWS])
CLEAN = FRAME.to_csv(index=False)
SHARED = ROOT.parent / "shared" / "data"


def excel(frame, **options):
    frame.to_excel(buffer := io.BytesIO(), index=False, **options)
    return buffer.getvalue()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def load(folder, files, **spec):
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    task = {"type": "regression", "text": "text", "label": "score", "train": list(files), "dev": list(files)} | spec
    return load_overlapping(write_yaml(folder / "tasks.yaml", {"t": task}))[0]


def as_rows(data):
    return [(text, label) for (text,), label in zip(data.train.texts, data.train.labels, strict=True)]


SAVED = {
    "clean.csv": (CLEAN, {}),
    "tabs.tsv": (FRAME.to_csv(index=False, sep="\t"), {}),
    "pipes.txt": (FRAME.to_csv(index=False, sep="|"), {}),
    "decimal-commas.csv": (FRAME.to_csv(index=False, sep=";", decimal=","), {}),
    "quoted-decimal-commas.csv": (FRAME.to_csv(index=False, decimal=","), {}),
    "bom-crlf.csv": (FRAME.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"), {}),
    "all-quoted.csv": (FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL), {}),
    "blank-rows.csv": (CLEAN.replace("1.5\n", "1.5\n\n,\n") + "\n\n", {}),
    "HEADERS [2].CSV": (CLEAN.replace("text,score", " Text , SCORE "), {}),
    "zipped.csv.gz": (gzip.compress(CLEAN.encode()), {}),
    "lines.jsonl": (FRAME.to_json(orient="records", lines=True), {}),
    "lines.jsonl.gz": (gzip.compress(FRAME.to_json(orient="records", lines=True).encode()), {}),
    "columns.parquet": (FRAME.to_parquet(), {}),
    "columns.pq": (FRAME.to_parquet(), {}),
    "book.xlsx": (excel(FRAME), {}),
    "titled.xlsx": (excel(TITLED, header=False, sheet_name="Q3"), {"skip_rows": 2, "sheet": "Q3"}),
    "blank-top.xlsx": (excel(FRAME, startrow=2), {}),
    "no-header.csv": (FRAME.to_csv(index=False, header=False), {"header": False, "text": 1, "label": 2}),
    "title.csv": ("Export of May\n" + CLEAN, {"skip_rows": 1}),
    "utf-16.csv": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "blank-top.csv": ("\n\n" + CLEAN, {}),
    "title-and-blank.csv": ("Export of May\n\n" + CLEAN, {"skip_rows": 1}),
    "ragged.csv": (CLEAN.replace("3.0\n", "3.0,a note\n"), {"ragged": True, "quoting": True}),
    "appended-to-windows.csv": (CLEAN.replace("\n", "\r\n", 2), {}),
    "crlf-inside-cells.csv": (CLEAN.replace("\n", "\r\n"), {}),
    "spaces-only-line.csv": (CLEAN.replace("1.5\n", "1.5\n   \n"), {}),
    "padded.csv": (CLEAN.replace('",1.5', '" , 1.5'), {}),
    "backslashes.csv": (CLEAN.replace('""no""', '\\"no\\"'), {}),
    "joined.csv": (FRAME[:2].to_csv(index=False) + "\ufeff" + FRAME[2:].to_csv(index=False), {}),
    "trailing-tabs.tsv": (FRAME.assign(x="").to_csv(index=False, sep="\t").replace("\tx", "", 1), {}),
    "sep-line.csv": ("sep=;\n" + FRAME.to_csv(index=False, sep=";"), {}),
    "no-header-decimal-commas.csv": (
        FRAME.to_csv(index=False, header=False, sep=";", decimal=","),
        {"header": False, "text": 1, "label": 2},
    ),
    "packed.csv.zip": (zipped({"data/train.csv": CLEAN, "__MACOSX/data/._train.csv": "x"}), {}),
    "packed-lines.zip": (zipped({"train.jsonl": FRAME.to_json(orient="records", lines=True)}), {}),
    "packed.csv.bz2": (bz2.compress(CLEAN.encode()), {}),
    "packed.csv.xz": (lzma.compress(CLEAN.encode()), {}),
    "packed.csv.zst": (pa.compress(CLEAN.encode(), "zstd", asbytes=True), {}),
    "wrapped.json": (json.dumps({"version": 1, "data": FRAME.to_dict("records")}), {}),
    "lists.json": (json.dumps(FRAME.to_dict("list")), {}),
    "indented.json": (FRAME.to_json(orient="records", indent=2), {}),
    "utf-16.jsonl": (FRAME.to_json(orient="records", lines=True).encode("utf-16"), {"encoding": "utf-16"}),
    **{f"pandas-{way}.json": (FRAME.to_json(orient=way), {}) for way in ("columns", "index", "split", "table")},
}


@pytest.mark.parametrize("name", SAVED)
def test_each_way_of_saving_gives_the_clean_files_rows(tmp_path, name):
    content, spec = SAVED[name]
    assert as_rows(load(tmp_path, {name: content}, **spec)) == ROWS


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("title.csv", "skip_rows"),
        ("titled.xlsx", "skip_rows.*set `sheet`"),
        ("utf-16.csv", "set `encoding`"),
        ("ragged.csv", "line 4 has 3 cells, and line 1 has 2.*`ragged: true`"),
    ],
)
def test_an_ambiguous_file_gets_the_setting_that_fixes_it(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, {name: SAVED[name][0]})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("two.zip", zipped({"a.csv": CLEAN, "b.csv": CLEAN}), "holds 2 files. Unzip it"),
        ("cut.zip", zipped({"a.csv": CLEAN})[:60], "can't be unzipped"),
        ("cut.csv.gz", gzip.compress(CLEAN.encode())[:60], "can't be read"),
        ("cut.csv", '"text","score"\n"a","1"\n"b","2', "line 3: a quote is not closed"),
        ("comma.csv", "text,score\nwell, 2,\nfine,3\n", "line 2 has 3 cells"),
        ("cut.jsonl", '{"text": "a"}\n\n{"text": \n{"text": "c"}\n', "line 3 is not valid JSON"),
        ("splits.json", '{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "several keys: train, test"),
        ("twice.xlsx", excel(FRAME[["text", "text", "score"]]), "two columns called 'text'"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_a_file_that_is_not_one_table_is_refused_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, {name: content})


def test_a_tsv_with_stray_quotes_needs_no_setting(tmp_path):
    rows = [('"Hi," she said', 1.0), *[("plain", 2.0)] * 30_000, ('"never closed', 3.0), ('6" nails', 4.0)]
    content = "text\tscore\n" + "".join(f"{text}\t{score}\n" for text, score in rows)
    assert as_rows(load(tmp_path, {"glue.tsv": content})) == rows


def test_several_files_or_a_glob_make_one_split(tmp_path):
    parts = {"part-1.csv": FRAME[:2].to_csv(index=False), "part-2.parquet": FRAME[2:][["score", "text"]].to_parquet()}
    assert as_rows(load(tmp_path, parts)) == as_rows(load(tmp_path, parts, train="part-*")) == ROWS


def test_a_comma_that_may_mark_thousands_needs_a_setting(tmp_path):
    files = {"prices.tsv": "text\tscore\na\t1,250\nb\t900\n"}
    with pytest.raises(InputError, match=r"row 1: the label '1,250' .* Set `decimal`"):
        load(tmp_path, files)
    assert [load(tmp_path, files, decimal=mark).train.labels[0] for mark in ".,"] == [1250, 1.25]


@pytest.mark.parametrize("labels", [("$1,250.50", "$990"), ("1.250,50 €", "990,00 €"), ("1250,5", "990")])
def test_prices_read_as_people_write_them(tmp_path, labels):
    content = "text\tscore\na\t{}\nb\t{}\n".format(*labels).encode("cp1252")
    assert load(tmp_path, {"prices.tsv": content}, encoding="cp1252").train.labels.tolist() == [1250.5, 990]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('text\n"he said\nmid row\nsize 5"\nlast\n', {}),
        ('text\ty\n"he said\t1\n\nmid row\t2\nsize 5"\t3\n', {}),
        ('text,y\na,1\n"he said,1\nb,2,x\nc,3\n', {"ragged": True}),
    ],
)
def test_rows_between_stray_quotes_never_merge(tmp_path, content, options):
    (tmp_path / "a.txt").write_text(content)
    with pytest.raises(InputError, match="quoting: false"):
        list(Table(tmp_path / "a.txt", ReadOptions(**options)).rows(["text"]))


def test_a_float_that_is_not_a_number_is_an_empty_cell(tmp_path):
    content = "\n".join(json.dumps({"text": "nan", "score": score}) for score in (1.0, float("nan"), 2.0))
    assert as_rows(load(tmp_path, {"a.jsonl": content})) == [("nan", 1), ("nan", 2)]


def test_json_values_of_mixed_types_stay_as_they_are(tmp_path):
    rows = [(1984, 1), ("a book", "1"), ("2024-1-5", 0.0), ("none", ""), ("null", None)]
    content = "\n".join(json.dumps({"text": text, "score": label}) for text, label in rows)
    assert as_rows(load(tmp_path, {"a.jsonl": content}, type="classification")) == [
        ("1984", 1),
        ("a book", 1),
        ("2024-1-5", 0),
    ]


@pytest.mark.parametrize("labels", [[True, False], [3, 10], [0.5, 1.0], ["b", "a"], list(range(300))])
def test_labels_of_any_kind_agree_between_formats(tmp_path, labels):
    frame = pd.DataFrame({"text": "x", "score": labels})
    (tmp_path / "dev.parquet").write_bytes(frame.to_parquet())
    data = load(tmp_path, {"train.csv": frame.to_csv(index=False)}, type="classification", dev="dev.parquet")
    assert data.task.classes == [str(label) for label in sorted(labels)]
    assert data.dev.labels.tolist() == data.train.labels.tolist()


def test_a_dev_label_that_train_lacks_is_named(tmp_path):
    (tmp_path / "dev.csv").write_text("text,score\na,good\nb,goood\n")
    with pytest.raises(InputError, match="row 2: the label 'goood' does not occur in the training file"):
        load(tmp_path, {"train.csv": "text,score\na,good\nb,bad\n"}, type="classification", dev="dev.csv")


@pytest.mark.parametrize("size", [1_000_001, 20_000_000])
def test_a_cell_past_the_limit_is_refused(tmp_path, size):
    with pytest.raises(InputError, match="1,000,000 characters"):
        load(tmp_path, {"big.csv": f"text,score\na,1\n{'x' * size},2\n"})


def test_the_scale_of_a_regression_does_not_matter(tmp_path, pretrained):
    frame = pd.read_csv(SAMPLE / "similarity-dev.csv")
    predictions = []
    for scaled in (frame["score"], frame["score"] * 80_000 + 150_000):
        data = load(
            tmp_path, {"a.csv": frame.assign(score=scaled).to_csv()}, text=["sentence1", "sentence2"], metric="mae"
        )
        best = build_trainer(toy_config(steps=20), pretrained, tokenise([data], pretrained.vocabulary), "cpu").fit()
        predictions.append((best.dev.predictions["t"], best.objective))
    np.testing.assert_allclose(predictions[0][0] * 80_000 + 150_000, predictions[1][0], rtol=1e-3)
    assert predictions[0][1] == pytest.approx(predictions[1][1], abs=1e-3)


CELLS = st.text("ab1 ,;|\t\n\"'\\#é字", max_size=12).map(str.strip)


@settings(max_examples=150)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=8),
    form=st.sampled_from([",", ";", "\t", "|", "jsonl", "parquet"]),
)
def test_random_tables_read_back_or_are_refused(tmp_path, rows, form):
    frame = pd.DataFrame(rows, columns=["one", "two", "three"])
    path = tmp_path / f"t.{form if len(form) > 1 else 'csv'}"
    if form == "parquet":
        frame.to_parquet(path)
    else:
        path.write_text(
            frame.to_json(orient="records", lines=True) if form == "jsonl" else frame.to_csv(index=False, sep=form)
        )

    def read(**options):
        return [row for chunk in Table(path, ReadOptions(**options)).rows(list(frame)) for row in chunk]

    try:
        assert read() == rows
    except InputError as error:
        assert "`quoting: true`" in str(error)
        assert read(quoting=True) == rows


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real data")
def test_the_real_files_have_their_known_rows_and_overlaps():
    def keys(names, columns, **options):
        tables = [Table(path, ReadOptions(**options)) for path in sorted(SHARED.glob(names))]
        return text_keys(row for table in tables for chunk in table.rows(columns) for row in chunk)

    def overlap(rows, others):
        return sum(map(set(others).__contains__, rows))

    sst_train, sst_dev = (keys(f"cs224n/ids-sst-{split}.csv", ["sentence"]) for split in ("train", "dev"))
    sts_train, sts_dev = (keys(f"cs224n/sts-{split}.csv", ["sentence1", "sentence2"]) for split in ("train", "dev"))
    stsb_train, stsb_dev = (
        keys(f"stsb/sts-{split}.csv", ["6", "7"], header=False, ragged=True) for split in ("train", "dev")
    )
    sick = keys("sick/SICK_*.txt", ["sentence_A", "sentence_B"])
    assert [len(rows) for rows in (stsb_train, stsb_dev, sick)] == [4609, 1177, 9927]
    assert [overlap(sts_dev, rows) for rows in (sts_train, sick, stsb_train)] == [18, 19, 570]
    assert [overlap(stsb_dev, rows) for rows in (sts_train, stsb_train, sick)] == [1032, 4, 17]
    assert overlap(sst_dev, sst_train) == 3


def test_paragraphs_with_a_comma_each_are_one_cell_unless_the_rows_are_spaced_too(tmp_path):
    article = "A headline\n\nFirst, one comma.\n\nThen, another."
    (tmp_path / "news.csv").write_text(f'text,label\nshort,a\n"{article}",b\n')
    assert next(Table(tmp_path / "news.csv").rows(["text", "label"]))[-1] == (article, "b")
    (tmp_path / "spaced.csv").write_text('text,label\n\nshort,a\n\n"stray,a\n\nwhole,b\n\nquote",b\n')
    with pytest.raises(InputError, match="look like rows"):
        list(Table(tmp_path / "spaced.csv").rows(["text"]))
