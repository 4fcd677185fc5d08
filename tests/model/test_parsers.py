"""Properties of our own parsers: what is written is read back the same, and anything else is an `InputError`."""

import json
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from model.data.examples import Examples
from model.data.io.tables import Table
from model.data.reading import LATEST_READING
from model.data.tag_reader import TagReader
from model.data.tags import Entity, bio_tags, entities_of
from model.errors import InputError
from model.tasks.regression import Regression

MANY = settings(max_examples=150)
FULL_WIDTH = {code: code + 0xFEE0 for code in range(ord("!"), ord("~"))}


def number(label, decimal):
    task = Regression(name="t", text=["text"], reading=LATEST_READING)
    return task.parse_labels(Examples([("a",)], np.array([label], object), np.array([1])), Path("a"), decimal).labels[0]


@MANY
@given(
    value=st.decimals(-(10**9), 10**9, places=4),
    places=st.integers(0, 4),
    marks=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\u202f", ","), ("'", ".")]),
    minus=st.sampled_from(["-{}", "\u2212{}", "\u2013{}", "({})", "{}-"]),
    unit=st.sampled_from(["{}", "${}", "{} €", "{}%"]),
    is_wide=st.booleans(),
)
def test_a_number_is_read_back(value, places, marks, minus, unit, is_wide):
    written = unit.format(f"{abs(value):,.{places}f}".translate(dict(zip(b",.", marks, strict=True))))
    written = minus.format(written) if value < 0 else written
    assert number(written.translate(FULL_WIDTH) if is_wide else written, marks[1]) == float(f"{value:.{places}f}")


@MANY
@given(st.text("0123-+.,_()e x²", max_size=7))
def test_any_other_label_is_refused_or_is_the_number_that_python_reads(label):
    with suppress(InputError):
        value = number(label, ".")
        plain = "".join(sign for sign in label if sign not in " ,_")
        if plain.endswith((")", "-")):
            plain = "-" + plain.removeprefix("(")[:-1]
        assert value == float(plain)


@pytest.mark.parametrize("label", ["1_2", "1 2", "1,23", "1234,567", "-0,500", "1.2.3", "(-1)", "2²", "1e999", "nan"])
def test_what_is_nearly_a_number_is_refused(label):
    with pytest.raises(InputError, match="is not a number"):
        number(label, ".")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parsers")

    def read(name, content):
        (folder / name).write_bytes(content.encode())
        examples = TagReader().read(Table(folder / name), ["tokens"], "tags")
        return examples.texts[0][0].split(" "), examples.labels[0].split("\t")

    return read


@st.composite
def sentences(draw, words):
    tokens = draw(st.lists(words, min_size=1, max_size=8))
    cuts = sorted({0, len(tokens), *draw(st.sets(st.integers(0, len(tokens))))})
    types = st.sampled_from([None, "PER", "B", "E-mail", "Place name", "地名"])
    return tokens, [Entity(start, end, kind) for start, end in pairwise(cuts) if (kind := draw(types))]


@MANY
@given(
    sentence=sentences(st.text("aBO1é東🎉#'\"\\[],-", min_size=1, max_size=4)),
    scheme=st.sampled_from(["BIIB", "BIES", "BILU", "BMES", "BMEW"]),
    form=st.sampled_from([json.dumps, repr, None]),
)
def test_tags_are_read_back(read, sentence, scheme, form):
    tokens, entities = sentence
    first, inner, last, only = scheme
    tags = ["O"] * len(tokens)
    for start, end, kind in entities:
        places = [first, *[inner] * (end - start - 2), last] if end - start > 1 else [only]
        tags[start:end] = [f"{place}-{kind}" for place in places]
    if form:
        found = read("a.jsonl", json.dumps({"tokens": form(tokens), "tags": form(tags)}))
    else:
        found = read("a.conll", "".join(f"{token}\t{tag}\n" for token, tag in zip(tokens, tags, strict=True)))
    assert (found[0], entities_of(found[1])) == (tokens, entities)


@MANY
@given(st.lists(st.text("BIOMX-_ |a0*", max_size=4), min_size=1, max_size=4))
def test_any_other_tags_are_refused_or_give_each_word_a_valid_tag(read, tags):
    with suppress(InputError):
        tokens, found = read("a.jsonl", json.dumps({"tokens": ["word"] * len(tags), "tags": tags}))
        assert found == bio_tags(entities_of(found), len(tokens))


@MANY
@given(
    sentence=sentences(st.sampled_from(["a", "Oslo", "né", "東", "🎉", "!"])),
    space=st.sampled_from([" ", "  ", "\n", "\r\n"]),
    keys=st.sampled_from([None, ("start", "end", "label"), ("start_offset", "end_offset", "type")]),
    form=st.sampled_from([json.dumps, repr]),
)
def test_spans_are_read_back(read, sentence, space, keys, form):
    tokens, entities = sentence
    spans = [
        [len(space.join([*tokens[:start], ""])), len(space.join(tokens[:end])), kind] for start, end, kind in entities
    ]
    spans = [dict(zip(keys, span, strict=True)) for span in spans] if keys else spans
    found = read("a.jsonl", json.dumps({"tokens": space.join(tokens), "tags": form(spans)}))
    assert (found[0], entities_of(found[1])) == (tokens, entities)


PARTS = st.sampled_from([0, 1, 3, 7, -1, 99, 10**30, 2.5, float("inf"), True, None, "", "X", [], ["X"], ["X", "Y"], {}])


@MANY
@given(st.tuples(st.just(0) | PARTS, st.just(3) | PARTS, st.just("X") | PARTS) | st.lists(PARTS, max_size=2))
def test_any_other_span_is_refused(read, span):
    with suppress(InputError):
        read("a.jsonl", json.dumps({"tokens": "Ann\nLee", "tags": [span]}))
        start, end, label = span
        assert (type(start), type(end)) == (int, int)
        assert 0 <= start < end <= len("Ann\nLee")
        assert label in ("X", ["X"]) or type(label) is int
