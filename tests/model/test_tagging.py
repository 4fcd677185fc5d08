"""Tagging: its files, its metric, its decoding and its predictions."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import f1_score

from model.baselines.probe import fit_probe
from model.baselines.tfidf import fit_tfidf
from model.batching.packing import pack
from model.batching.windows import word_windows
from model.bundle import Member
from model.config import TaskConfig, TrialConfig
from model.data.examples import Examples
from model.data.io.options import ReadOptions
from model.data.ragged import flat, ragged
from model.data.tags import bio_tags, entities_of
from model.data.words import Words
from model.encoder.pretrained import load_pretrained
from model.ensemble.resampling import Resamples, scorer
from model.errors import InputError
from model.heads.layers import HEADS
from model.network import Network
from model.objectives import metrics
from model.predictor import Predictor
from model.tasks.predictions import Combined
from model.tasks.tagging import Tagging, likeliest_tags
from model.tasks_file.task_data import tokenise
from model.training.supervised import build_trainer
from search.scaffold.tasks import propose_tasks
from tests.tagged import as_json_lines
from tests.toys import load_overlapping, write_toy_family, write_yaml

TEXTS = ["Ann Lee flew to Oslo", "No names"]
TAGS = [["B-PER", "I-PER", "O", "O", "B-LOC"], ["O", "O"]]
SPANS = [[[0, 7, "PER"], [16, 20, "LOC"]], []]
TOKENS = [text.split() for text in TEXTS]


def with_spans(form):
    return [
        form(text, [{"start": a, "end": b, "label": kind} for a, b, kind in spans])
        for text, spans in zip(TEXTS, SPANS, strict=True)
    ]


def label_studio(text, spans):
    values = [span | {"labels": [span["label"]], "text": text[span["start"] : span["end"]]} for span in spans]
    results = [{"value": value, "type": "labels"} for value in values] + [{"type": "relation"}]
    return {
        "id": 1,
        "data": {"text": text},
        "annotations": [{"was_cancelled": True, "result": []}, {"result": results}],
    }


def doccano(text, spans):
    entities = [{"start_offset": span["start"], "end_offset": span["end"], "label": span["label"]} for span in spans]
    return {"text": text, "entities": entities}


SPACY = [[text, {"entities": spans}] for text, spans in zip(TEXTS, SPANS, strict=True)]
LISTS = pd.DataFrame({"tokens": TOKENS, "tags": TAGS})
FORMS = {
    "tabs.conll": "Ann\tB-PER\nLee\tI-PER\nflew\tO\nto\tO\nOslo\tB-LOC\n\t\nNo\tO\nnames\tO",
    "eng.train": "-DOCSTART- -X- -X- O\r\n\r\nAnn NNP B-NP I-PER\r\nLee NNP I-NP I-PER\r\nflew VBD B-VP O\r\n"
    "to TO B-PP O\r\nOslo NNP B-NP I-LOC\r\n\r\n\r\nNo DT B-NP O\r\nnames NNS I-NP O\r\n",
    "numbered.iob2": "\ufeff# sent_id = 1\n# text = Ann Lee\n1\tAnn\tB-PER\t-\n2\tLee\tE-PER\t-\n"
    "3\tflew\tO\t-\n4\tto\tO\t-\n5\tOslo\tS-LOC\t-\n\n1\tNo\tO\t-\n2\tnames\tO\t-\n",
    "from-zero.tsv": "0\tAnn\tB-PER\n1\tLee\tI-PER\n2\tflew\tO\n3\tto\tO\n4\tOslo\tB-LOC\n\n0\tNo\tO\n1\tnames\tO\n",
    "tag-first.bio": "B-PER\tAnn\nI-PER\tLee\nO\tflew\nO\tto\nB-LOC\tOslo\n\nO\tNo\nO\tnames\n",
    "header.conll": "word tag\nAnn B-PER\nLee I-PER\nflew O\nto O\nOslo B-LOC\n\nNo O\nnames O\n",
    "lists.jsonl": LISTS.to_json(orient="records", lines=True),
    "lists.csv": LISTS.to_csv(index=False),
    "arrays.csv": LISTS.map(np.array).to_csv(index=False),
    "spaces.csv": LISTS.map(" ".join).to_csv(index=False),
    "lists.parquet": LISTS.to_parquet(),
    "doccano.jsonl": as_json_lines({"text": text, "label": spans} for text, spans in zip(TEXTS, SPANS, strict=True)),
    "doccano-relations.jsonl": as_json_lines(with_spans(doccano)),
    "prodigy.jsonl": as_json_lines(with_spans(lambda text, spans: {"text": text, "spans": spans}))
    + as_json_lines([{"text": "Not Bo", "spans": [{"start": 0, "end": 3, "label": "BAD"}], "answer": "reject"}]),
    "spans.parquet": pd.DataFrame(with_spans(lambda text, spans: {"text": text, "ents": spans})).to_parquet(),
    "studio.json": json.dumps([*with_spans(label_studio), {"data": {"text": "Bo was not seen"}, "annotations": []}]),
    "spacy.json": json.dumps(SPACY),
    "spacy.jsonl": as_json_lines(SPACY),
    "annotator.json": json.dumps({"classes": ["PER", "LOC"], "annotations": SPACY}),
}


def write(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def load(folder, name, content, text="text", label="label", **keys):
    files = dict.fromkeys(("train", "dev"), write(folder, name, content))
    task = {"type": "tagging", "text": text, "label": label, **files, **keys}
    return load_overlapping(write_yaml(folder / "tasks.yaml", {"names": task}))[0]


@pytest.mark.parametrize("name", FORMS)
def test_every_form_is_recognised_and_gives_the_same_examples(name, tmp_path):
    [entry] = propose_tasks([write(tmp_path, name, FORMS[name])], tmp_path, ReadOptions(), None, None, None).values()
    assert entry["type"] == "tagging"
    data = load(tmp_path, name, FORMS[name], entry["text"], entry["label"])
    assert data.train.texts == [(text,) for text in TEXTS]
    assert data.task.in_users_type(data.train.labels).tolist() == TAGS


def test_a_long_training_text_is_cut_between_its_entities(tmp_path):
    data = load(tmp_path, "a.jsonl", as_json_lines([{"text": ["w"] * 700, "label": ["B-X", *["I-X"] * 5, "O"] * 100}]))
    assert [len(tags) for tags in data.train.labels] == [231, 231, 238]
    assert (data.task.class_counts, len(data.dev)) == ([100], 1)


def test_numbered_tags_need_their_names(tmp_path):
    content = as_json_lines([{"text": ["Ann", "Lee", "ran"], "label": [1, 2, 0]}])
    with pytest.raises(InputError, match=r"row 1: the tags are numbers.*classes"):
        load(tmp_path, "a.jsonl", content)
    data = load(tmp_path, "a.jsonl", content, classes=["O", "B-PER", "I-PER"])
    assert data.task.format_labels(data.train.labels).tolist() == ["B-PER I-PER O"]


def test_spans_count_leading_spaces_and_are_fitted_to_words(tmp_path):
    spans = [[2, 10, "ORG"], [2, 5, "LOC"], [15, 17, "PER"]]
    data = load(tmp_path, "a.jsonl", as_json_lines([{"text": "  New York's 😀 Ann.", "label": spans}]))
    assert data.task.show_label(data.train.labels[0], data.train.texts[0]) == "New York (ORG); Ann (PER)"
    assert "1 of its spans end inside a word" in data.notes[0]
    assert "1 of its spans overlap" in data.notes[1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"tokens": ["a", "b"], "tags": ["B-X"]}', "row 1: the row has 2 tokens and 1 tags"),
        ("a.jsonl", '{"tokens": "a b", "tags": [[0, 9, "X"]]}', "row 1: the span from 0 to 9 does not lie in its text"),
        ("a.jsonl", '{"tokens": "a b", "tags": [{"from": 0}]}', "is not a list of spans"),
        ("a.jsonl", '{"tokens": "a b", "tags": [{"start": 0, "end": 1, "label": "X", "text": "c"}]}', "should be 'c'"),
        ("a.conll", "a\tB-X\nb\n", "line 2 has 1 field, and line 1 has 2"),
        ("a.conll", "a\tO\nb\tO\n", "0 entity types"),
        ("a.spacy", "binary", "doc.to_json"),
    ],
)
def test_a_faulty_file_gets_a_message_that_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, name, content, "tokens", "tags")


def test_raw_text_is_split_into_words_in_any_script():
    words = Words.of("See https://a.b/c?d=1, नमस्ते 東京!")
    assert words.tokens == ["See", "https://a.b/c?d=1", ",", "नमस्ते", "東", "京", "!"]


SOME_TAGS = st.sampled_from(["O", "O", *map("-".join, product("BIES", ["a", "b", "unseen"]))])


@given(st.lists(st.lists(st.tuples(SOME_TAGS, SOME_TAGS), min_size=1, max_size=6), min_size=1, max_size=8))
@pytest.mark.filterwarnings("ignore")
def test_entity_f1_equals_seqevals_whatever_the_scheme(sentences):
    true = [[tag for tag, _ in sentence] for sentence in sentences]
    predicted = [[tag.replace("unseen", "a") for _, tag in sentence] for sentence in sentences]
    task = Tagging(name="names", text=["text"], classes=["a", "b"])

    def parsed(rows):
        spelled = ragged("\t".join(bio_tags(entities_of(tags), len(tags))) for tags in rows)
        return task.parse_test_labels(Examples([], spelled, np.arange(len(rows))), "file", None)[0].labels

    combined = Combined(parsed(predicted), None)
    labels = parsed(true)
    assert metrics.score(task, combined, labels) == pytest.approx(f1_score(true, predicted))
    twice_the_first = Resamples(np.array([[2] + [1] * (len(true) - 1)], np.float32))
    expected = f1_score(true[:1] + true, predicted[:1] + predicted)
    assert scorer(task, combined, labels)(twice_the_first) == pytest.approx([expected])
    macro = metrics.score(task.model_copy(update={"metric": "macro_f1"}), combined, labels)
    assert macro == pytest.approx(np.nan_to_num(f1_score(true, predicted, average="macro")))


@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.integers(0, 999))
def test_decoding_gives_the_likeliest_of_all_valid_sequences(lengths, seed):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(5), sum(lengths))

    def best(rows):
        paths = product(range(5), repeat=len(rows))
        valid = (p for p in paths if all(b in (0, 1, 3, a) or b == a + 1 for a, b in zip((0, *p), p, strict=False)))
        return max(valid, key=lambda path: rows[np.arange(len(rows)), path].prod())

    expected = [tag for rows in np.split(probabilities, np.cumsum(lengths)[:-1]) for tag in best(rows)]
    assert likeliest_tags(probabilities, np.array(lengths)).tolist() == expected


@given(
    st.lists(st.lists(st.sampled_from(["dog", "a.b", "man,", "the"]), min_size=1, max_size=40), min_size=1),
    st.integers(5, 20),
)
def test_each_word_is_read_at_its_first_token_however_long_the_text(pretrained, sentences, max_length):
    vocabulary = pretrained.vocabulary
    windows, places = word_windows(
        vocabulary.encode_words([(" ".join(sentence),) for sentence in sentences]), max_length
    )
    firsts = [vocabulary.encode([(word,)]).ids[0] for sentence in sentences for word in sentence]
    assert windows.table.sequence_lengths.max() <= max_length
    assert pack(windows.table, max_length, torch.device("cpu")).ids[places].tolist() == firsts


def test_a_model_learns_and_gives_spans_of_the_raw_text_past_max_length(mixed_member, mixed):
    predictor = Predictor([mixed_member])
    dev = mixed[2].dev
    tags = predictor.predict([text.split() for (text,) in dev.texts], "names")["tags"].tolist()
    assert f1_score(mixed[2].task.in_users_type(dev.labels).tolist(), tags) > 0.9
    text = "  The story was a film with the story and the film.\n" * 9 + "The  Horse is in a story."
    frame = predictor.predict([text, " ", "\u200b"], "names")
    [span] = frame["prediction"][0]
    assert (text[span["start"] : span["end"]], span["text"], span["label"]) == ("Horse", "Horse", "animal")
    assert frame["prediction"].isna().tolist() == [False, True, False]
    assert predictor.predict([], "names").empty


def test_members_with_different_tokenizers_combine_by_word(mixed_member, mixed, tmp_path):
    other = load_pretrained(write_toy_family(tmp_path / "roberta", "Roberta"))
    network = Network(other.build(), mixed_member.network.tasks, TrialConfig(precision="fp32", max_length=9))
    predictor = Predictor([mixed_member, mixed_member, Member(network, other.vocabulary)])
    outputs = predictor.outputs(mixed[2].task, [(" ".join(["the", "dog..", "was", "with", "a", "boy"] * 4),)])
    assert [output[0].shape for output in outputs] == [(24, 5)] * 3


@pytest.mark.parametrize("head", HEADS)
def test_every_head_tags_and_a_split_batch_has_the_same_gradient(head, mixed, pretrained):
    def weights(accumulation):
        task = {"names": TaskConfig(head=head, class_balance=0.5)}
        config = TrialConfig(steps=1, dropout=0, precision="fp32", accumulation=accumulation, task=task)
        trainer = build_trainer(config, pretrained, tokenise(mixed[2:], pretrained.vocabulary), "cpu")
        trainer._gradients(trainer._batches[0])
        return trainer.network.head("names").output.weight.grad

    torch.testing.assert_close(weights(1), weights(4))


@pytest.mark.parametrize("place", [1, 2], ids=["multilabel", "tagging"])
def test_both_baselines_beat_ignoring_the_text(place, mixed, pretrained):
    item = mixed[place]
    floor = metrics.baseline(item.task, item.dev.labels)
    _, by_terms = fit_tfidf(item.task, item.train, item.dev)
    assert metrics.score_outputs(item.task, by_terms, item.dev.labels) > 0.9 > floor
    [tokens] = tokenise([item], pretrained.vocabulary)
    probe, outputs = fit_probe(pretrained, "toy", [tokens], 32)
    assert metrics.score_outputs(item.task, outputs[item.task.name], item.dev.labels) > floor
    assert flat(probe.predict(item.task.name, tokens.dev.tokens)) == pytest.approx(
        flat(outputs[item.task.name]), abs=0.03
    )
