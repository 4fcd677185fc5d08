"""Files as spreadsheets, corpora and annotation tools write them, read as `init` would propose."""

import json
from itertools import combinations, cycle, islice, permutations

import pandas as pd
import pytest

from model.data.io.options import ReadOptions
from model.data.reading import CHECKS_LABELS, LATEST_READING
from model.errors import InputError
from model.tasks_file.loading import load_tasks
from search.scaffold.tasks import propose_tasks
from tests.tagged import as_json_lines
from tests.toys import write_yaml

EARLIER = CHECKS_LABELS - 1
TOPICS = ["billing", "delivery", "food", "price", "quality", "staff"]


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.csv", reading=LATEST_READING, **keys):
        """`keys` change the proposed task. Dev is a copy with other words, so that training has every row."""
        (tmp_path / name).write_bytes(content.encode())
        other = content.replace("visit", "trip").replace("average", "usual").replace("Ann", "Bob")
        (tmp_path / f"dev-{name}").write_bytes(other.encode())
        options = ReadOptions(skip_rows=keys.get("skip_rows", 0))
        if not {"type", "text", "label"} <= keys.keys():
            [proposed] = propose_tasks([tmp_path / name], tmp_path, options, None, None, keys.get("type")).values()
            keys = proposed | keys
        tasks = write_yaml(tmp_path / "tasks.yaml", {"t": keys | {"train": name, "dev": f"dev-{name}"}})
        return load_tasks(tasks, reading=reading)[0]

    return read


def table(labels, rows=60, column="label", **others):
    labels = list(islice(cycle(labels), max(rows, len(labels))))
    texts = [f"this is visit number {row}" for row in range(len(labels))]
    return pd.DataFrame({"text": texts, column: labels, **others}).to_csv(index=False)


def entities(data):
    return [data.task.show_label(*row) for row in zip(data.train.labels, data.train.texts, strict=True)]


@pytest.mark.parametrize(
    "written",
    [
        ["\u22121,5", "0,0", "2,25"],
        ["\u20131.5", "0", "+2.25"],
        ["(1.5)", "0", "2.25"],
        ["($1.50)", "$0.00", "$2.25"],
        ["1,5-", "0", "2,25"],
        ["-1,50 €", "0,00 €", "2,25 €"],
        ["-1.50 USD", "0 USD", "2.25USD"],
        ["-R$ 1,50", "R$ 0,00", "R$ 2,25"],
        ["-1.5%", "0%", "2.25%"],
        ["\uff0d\uff11\uff0e\uff15", "\uff10", "\uff12\uff0e\uff12\uff15"],
    ],
)
def test_a_number_is_a_number_however_it_is_written(read, written):
    data = read(table(written))
    assert (data.task.type, data.train.labels[:3].tolist()) == ("regression", [-1.5, 0, 2.25])


def test_classes_with_a_typographic_minus_are_in_order_except_in_a_stored_search(read):
    content = table(["\u22121", "0", "1"])
    assert read(content).task.classes == ["\u22121", "0", "1"]
    assert read(content, reading=EARLIER).task.classes == ["0", "1", "\u22121"]


@pytest.mark.parametrize("cells", [["3", "11", "3,11", "4", "4,8", "8"], ["0,1", "0,2", "1,2", "1,3", "2,3"]])
def test_ids_that_could_be_decimals_get_a_question(read, cells):
    with pytest.raises(InputError, match="--type multilabel or --type regression"):
        read(table(cells))
    assert len(read(table(cells), type="multilabel").task.classes) == 4


@pytest.mark.parametrize("scores", [["0,5", "1", "1,5", "5"], [f"{tenths / 10:g}" for tenths in range(101)]])
def test_plain_decimal_commas_get_none(read, scores):
    assert read(table([score.replace(".", ",") for score in scores])).task.type == "regression"


@pytest.mark.parametrize("sign", ["#", ";", ",", " / ", "+", " & ", "::", " ", "\n", "_"])
@pytest.mark.parametrize("sets", [[*combinations(TOPICS, 1), *combinations(TOPICS, 3)], [*combinations(TOPICS, 2)]])
def test_classes_that_combine_a_few_labels_are_multi_label(read, sign, sets):
    data = read(table(list(map(sign.join, sets))))
    assert (data.task.type, data.task.classes) == ("multilabel", TOPICS)
    assert data.task.format_labels(data.train.labels)[: len(sets)].tolist() == list(map(";".join, sets))


def test_a_stored_search_keeps_its_separator(read):
    assert read(table(["a", "b", "a#b"]), reading=EARLIER).task.classes == ["a", "a#b", "b"]


@pytest.mark.parametrize(
    "labels", [["very bad", "bad", "good", "very good"], ["hate", "not_hate"], ["1-2", "3-4", "5+"], ["A", "B", "O"]]
)
def test_plain_classes_with_a_sign_in_them_stay_classes(read, labels):
    data = read(table(labels))
    assert (data.task.type, len(data.task.classes), data.warnings) == ("classification", len(labels), [])


def test_classes_built_from_parts_are_never_taken_in_silence(read):
    [warning] = read(table([f"{topic}/{mood}" for topic in TOPICS for mood in ("bad", "fair", "good")])).warnings
    assert "18 classes of t are built from 9 parts" in warning
    [warning] = read(table(list(map("#".join, permutations(TOPICS, 2)))), type="classification").warnings
    assert "type: multilabel" in warning


@pytest.mark.parametrize("form", ['{{"food": {0}, "price": 0}}', "{{'name': 'class {0}'}}", '[{{"label": {0}}}]'])
def test_a_record_is_no_class(read, form):
    with pytest.raises(InputError, match=r"row 1: the label .* is a record"):
        read(table([form.format(0), form.format(1)]), type="classification", text="text", label="label")


@pytest.mark.parametrize("sign", ["-", "_to_", " -> "])
def test_classes_that_differ_only_in_direction_stay_apart(read, sign):
    task = read(table(list(map(sign.join, permutations(["de", "en", "es", "fr"], 2))))).task
    assert (task.type, len(task.classes)) == ("classification", 12)


@pytest.mark.parametrize("cells", [["[1, 0, 0]", "[0, 1, 1]"], ["[0.2, 0.8]", "[0.6, 0.4]"], ["1 0 0", "0 1 1"]])
def test_a_number_for_each_class_is_no_label(read, cells):
    with pytest.raises(InputError, match="have a number for each class"):
        read(table(cells))


def test_a_label_column_may_begin_with_an_underscore(read):
    assert read(table(["a", "b"], column="__label__")).task.classes == ["a", "b"]


@pytest.mark.parametrize("marks", [["#DIV/0!"], ["."], ["77", "88", "99"], ["-1", "-999"]])
def test_every_mark_among_ratings_is_named(read, marks):
    with pytest.raises(InputError, match="a likely mark") as error:
        read(table([1, 2, 3, 4, 5] * 12 + marks))
    assert json.dumps(marks) in str(error.value)


@pytest.mark.parametrize(("labels", "mark"), [(["a", "b"], "NA"), ([1.5, 3, 4.5], "-999")])
def test_a_mark_that_only_the_test_file_has_is_refused(read, tmp_path, labels, mark):
    (tmp_path / "test.csv").write_text(table([*labels * 5, mark], 0).replace("visit", "stay"))
    with pytest.raises(InputError, match=f"test.csv has '{mark}' in 1 of"):
        read(table(labels), test="test.csv")
    assert len(read(table(labels), test="test.csv", skip_labels=[mark]).test) == 5 * len(labels)


@pytest.mark.parametrize("form", ["c{}", "{}"])
def test_too_many_classes_are_refused_with_the_limit(read, form):
    with pytest.raises(InputError, match=r"10,001 different labels.*2 to 10,000"):
        read(table(list(map(form.format, range(10_001)))))


def prodigy(**labels):
    verdicts = ["accept", "accept", "reject", "ignore"] * 3
    rows = pd.DataFrame({"text": [f"this is visit number {row}" for row in range(12)], "answer": verdicts})
    rows = rows.assign(_input_hash=[7, 7, 8] * 4, **{name: cells * 6 for name, cells in labels.items()})
    return rows.to_json(orient="records", lines=True)


@pytest.mark.parametrize("labels", [{"label": ["a", "b"]}, {"accept": [["a"], ["b"]]}, {"accept": [["a"], ["a", "b"]]}])
def test_a_rejected_label_is_not_trained_on(read, labels):
    data = read(prodigy(**labels), "a.jsonl")
    assert (data.task.classes, data.train.rows.tolist(), data.warnings) == (["a", "b"], [1, 2, 5, 6, 9, 10], [])
    assert len(read(prodigy(**labels), "a.jsonl", EARLIER).train) == 12


def test_verdicts_on_one_label_are_the_classes(read):
    task = read(prodigy(label=["rude", "rude"]), "a.jsonl").task
    assert (task.classes, task.class_counts) == (["accept", "reject"], [6, 3])


@pytest.mark.parametrize("title", ["Third quarter,\n,\n", ",Third quarter\n", "Exported,2024-01-01\nBy,Ann\n"])
def test_a_title_above_the_header_is_named(read, title):
    content = title + table(["good", "bad"], column="mood")
    with pytest.raises(InputError, match=r"'(Third quarter|Exported)' looks like a title.*skip_rows"):
        read(content)
    assert len(read(content, skip_rows=title.count("\n")).train) == 60


@pytest.mark.parametrize(
    "totals",
    [
        "Total,180.0\n",
        "Yhteensä,180\n",
        "Average:,3\n",
        "Sum,180\n,\nMean,3\n",
        "Total (60 visits),180\nMean score,3.01\n",
    ],
)
def test_a_total_is_left_out_with_a_note(read, totals):
    content = table([1.5, 3, 4.5]) + totals
    data = read(content)
    assert (len(data.train), data.task.high) == (60, 4.5)
    assert any("left out row" in note and " 61" in note for note in data.notes)
    assert len(read(content, reading=EARLIER).train) > 60


def test_a_subtotal_is_left_out_and_a_word_with_a_score_is_not(read):
    data = read(table([1.5, 3, 4.5]).replace("\n", "\nSubtotal,90\naverage,2\n", 1))
    assert (data.train.texts[0], len(data.train)) == (("average",), 61)


def test_a_short_text_that_begins_like_a_total_stays(read):
    assert len(read(table([1.5, 3, 4.5]) + "Total waste visit,1.5\nAverage visit,3\n").train) == 62


def test_a_last_row_that_happens_to_be_the_sum_stays(read):
    assert len(read(table([0] * 58 + [1, 1])).train) == 60


def test_rows_that_were_skipped_as_asked_get_no_warning(read):
    content = table([1, 0, -1], column="x", y=[0, 1, -1] * 20)
    data = read(content, type="multilabel", text="text", label=["x", "y"], skip_labels=[-1])
    assert (len(data.train), data.warnings) == (40, [])
    assert "skipped, as asked" in data.notes[0]


WORDS = ["Ann", "Lee", "saw", "New", "Port", "Town", "and", "Oslo"]
NAMES = "Ann Lee (PER); New Port Town (LOC); Oslo (LOC)"
BIO = "B-PER I-PER O B-LOC I-LOC I-LOC O B-LOC"
BMES = "B-PER E-PER O B-LOC M-LOC E-LOC O S-LOC"


def conll(tags, between=" "):
    return ("".join(f"{word}{between}{tag}\n" for word, tag in zip(WORDS, tags, strict=True)) + "\n") * 3


@pytest.mark.parametrize("name", ["a.conll", "a.txt", "a.jsonl"])
@pytest.mark.parametrize(
    ("tags", "found"),
    [
        (BMES, NAMES),
        (BIO.replace("-", "/"), NAMES),
        (BMES.replace("S-", "W-"), NAMES),
        (BIO.replace("B-", "b-").replace("I-", "i-"), NAMES),
        ("PER-B PER-I O LOC-B LOC-I LOC-I O LOC-B", NAMES),
        ("B I O B I I O B", NAMES.replace("PER", "entity").replace("LOC", "entity")),
    ],
)
def test_each_scheme_gives_the_same_entities(read, name, tags, found):
    lists = as_json_lines([{"tokens": WORDS, "tags": tags.split()}])
    assert entities(read(lists if name == "a.jsonl" else conll(tags.split()), name))[0] == found


def test_bare_types_may_share_an_ending(read):
    tags = ["art-film", "art-other", "O", "person-actor", "person-other", "event-war", "O", "building-hotel"]
    assert len(read(conll(tags), "a.conll").task.classes) == 6


def test_types_that_differ_in_case_are_one(read):
    content = conll(BIO.split()).replace("Oslo B-LOC", "Oslo B-Loc", 1)
    assert entities(read(content, "a.conll"))[0] == NAMES
    assert read(content, "a.conll", EARLIER).task.classes == ["LOC", "Loc", "PER"]


def test_a_stored_search_keeps_its_types(read):
    assert read(conll(BMES.split()), "a.conll", EARLIER).task.classes == ["LOC", "M-LOC", "PER"]


@pytest.mark.parametrize(
    "tags",
    [
        BIO.replace("I-LOC", "X-LOC"),
        BIO.replace(" O ", " 0 "),
        BIO.replace("-", ""),
        BIO.replace("I-PER", "PER"),
        BIO.replace("I-PER", "I-PER|B-ORG"),
        BIO.replace("B-", "START-").replace("I-", "NEXT-"),
        "(PER* *) * (LOC* * *) * (LOC)",
    ],
)
def test_tags_of_no_known_scheme_are_refused(read, tags):
    with pytest.raises(InputError, match="fits no known scheme"):
        read(conll(tags.split()), "a.conll")


@pytest.mark.parametrize("between", [" ", " -X- _ ", "\t"])
@pytest.mark.parametrize("kind", ["PER", "LOC"])
def test_a_type_may_have_spaces(read, between, kind):
    tags = [tag.replace(kind, "Name of sorts") for tag in BIO.split()]
    assert entities(read(conll(tags, between), "a.conll"))[0] == NAMES.replace(kind, "Name of sorts")


def test_two_lines_that_ran_together_are_no_type(read):
    with pytest.raises(InputError, match="line 1 has 4 fields, and line 2 has 2"):
        read(conll(BIO.split()).replace("\n", " ", 1), "a.conll")


@pytest.mark.parametrize("name", ["a.conllu", "a.conll"])
def test_a_treebank_gives_its_words_and_their_parts_of_speech(read, name):
    lines = [
        ("1-2", "AnnLee", "_"),
        ("1", "Ann", "PROPN"),
        ("2", "Lee", "PROPN"),
        ("2.1", "is", "AUX"),
        ("3", "O", "X"),
    ]
    sentence = "".join(f"{place}\t{word}\t_\t{part}\t_\t_\t0\tdep\t_\t_\n" for place, word, part in lines)
    assert entities(read(f"# text = Ann Lee O\n{sentence}\n", name)) == ["Ann (PROPN); Lee (PROPN); O (X)"]


def with_offsets(starts, count, quotes=False):
    """Rows whose offsets are `count` of the text before them."""

    def span(start, name, kind):
        before = start + " ".join(WORDS).partition(name)[0]
        found = {"start": count(before), "end": count(before + name), "label": kind}
        return found | {"text": name} if quotes else found

    names = [("Ann Lee", "PER"), ("New Port Town", "LOC"), ("Oslo", "LOC")]
    rows = [{"text": start + " ".join(WORDS), "spans": [span(start, *name) for name in names]} for start in starts]
    return as_json_lines(rows)


@pytest.mark.parametrize(
    ("start", "count"),
    [
        ("Memo\r\n\r\n", lambda text: len(text.replace("\r\n", "\n"))),
        ("Memo\n\n", lambda text: len(text.replace("\n", "\r\n"))),
        ("🎉 ", lambda text: len(text.encode("utf-16-le")) // 2),
        ("Grüße 🎉 ", lambda text: len(text.encode())),
        ("Grüße 🎉\r\n", len),
    ],
)
@pytest.mark.parametrize("quotes", [False, True])
def test_offsets_are_read_as_their_tool_counted_them(read, start, count, quotes):
    assert entities(read(with_offsets(["", start, ""], count, quotes), "a.jsonl")) == [NAMES] * 3


def test_offsets_shifted_in_another_way_are_found_by_their_quotes_or_refused(read):
    def count(text):
        return len(text) - 2

    assert entities(read(with_offsets(["<p> "] * 3, count, quotes=True), "a.jsonl")) == [NAMES] * 3
    with pytest.raises(InputError, match="first in row 1, so the offsets look shifted"):
        read(with_offsets(["<p> "] * 3, count), "a.jsonl")
    assert len(read(with_offsets(["<p> "] * 3, count), "a.jsonl", EARLIER).train) == 3


def test_an_escaped_emoji_in_a_list_is_one_character(read):
    assert read(table([json.dumps(["🎉"]), json.dumps(["a"])])).task.classes == ["a", "🎉"]
