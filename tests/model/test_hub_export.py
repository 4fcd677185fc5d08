"""Folders for transformers and sentence-transformers, run by those libraries."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from model.bundle import Member
from model.config import TaskConfig, TrialConfig
from model.encoder.pretrained import load_pretrained
from model.errors import InputError
from model.export import ExportFailed, hub_folder
from model.export.differences import pipeline_differences
from model.export.hub_folder import export_transformers
from model.export.sentence_folder import export_sentence_transformer, pair_cosines, siamese_member
from model.predictor import Predictor
from model.tasks_file.task_data import tokenise
from model.training.supervised import build_trainer
from tests.toys import write_toy_encoder, write_toy_family

pytestmark = pytest.mark.slow

WIDE = {"hidden_size": 128, "intermediate_size": 160, "initializer_range": 0.05}
TAGGING = ["token-tags", "long-texts"]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return load_pretrained(write_toy_encoder(tmp_path_factory.mktemp("wide"), **WIDE))


@pytest.fixture(scope="module")
def data(examples, mixed):
    return {item.task.name: item for item in (*examples, *mixed)}


def trained(pretrained, item, steps=30, lr=2e-3, seed=0, **own):
    task = {item.task.name: TaskConfig(**own)}
    config = TrialConfig(steps=steps, batch_size=16, lr=lr, evaluations=1, precision="fp32", seed=seed, task=task)
    trainer = build_trainer(config, pretrained, tokenise([item], pretrained.vocabulary), "cpu")
    list(trainer)
    return Member(trainer.network, pretrained.vocabulary)


def pipeline_outputs(folder, item, **options):
    classify = transformers.pipeline("text-classification", str(folder), **options)
    answers = classify([dict(zip(("text", "text_pair"), row, strict=False)) for row in item.dev.texts], top_k=None)
    labels = item.task.classes or [item.task.name]
    return np.array(
        [[{answer["label"]: answer["score"] for answer in row}[label] for label in labels] for row in answers]
    )


HEADS = [
    *({"head": head, "pooling": pooling} for head in ("linear", "dense") for pooling in ("cls", "mean")),
    {"head": "linear", "pooling": "pooler"},
    {"max_layers": 1, "top_layers": 1},
]


@pytest.mark.parametrize("own", HEADS, ids=str)
def test_a_converted_head_gives_the_calibrated_probabilities_even_in_half_precision(own, wide, data, tmp_path):
    item = data["paraphrase"]
    predictor = Predictor([trained(wide, item, **own)], tuning={"paraphrase": {"temperature": 0.5}})
    result = export_transformers(predictor, predictor.task(), tmp_path / "hub", item)
    expected = predictor.combined(predictor.task(), item.dev.texts).probabilities
    assert np.ptp(expected[:, 0]) > 0.05
    assert "converted directly" in result.method
    assert pipeline_outputs(tmp_path / "hub", item) == pytest.approx(expected, abs=3e-3)
    assert pipeline_outputs(tmp_path / "hub", item, dtype=torch.float16) == pytest.approx(expected, abs=2e-2)


@pytest.mark.parametrize(("family", "pooling"), [("Roberta", "mean"), ("DistilBert", "cls")])
def test_other_families_convert_and_a_regression_keeps_its_units_and_range(family, pooling, data, tmp_path):
    item = replace(data["similarity"], task=data["similarity"].task.model_copy(update={"low": 2.4, "high": 2.7}))
    encoder = load_pretrained(write_toy_family(tmp_path / "encoder", family))
    predictor = Predictor([trained(encoder, item, steps=60, lr=1e-2, head="linear", pooling=pooling)])
    export_transformers(predictor, predictor.task(), tmp_path / "hub", None)
    expected = predictor.combined(item.task, item.dev.texts).decisions
    assert {2.4, 2.7} < set(expected)
    found = pipeline_outputs(tmp_path / "hub", item)[:, 0]
    assert found == pytest.approx(expected, abs=5e-3)
    assert 2.4 <= found.min() < found.max() <= 2.7
    assert pipeline_outputs(tmp_path / "hub", item, dtype=torch.float16)[:, 0] == pytest.approx(expected, abs=2e-2)


def test_only_the_differences_that_a_model_has_are_named(pretrained, data, tmp_path):
    electra = load_pretrained(write_toy_family(tmp_path / "encoder", "Electra"))
    item = replace(data["similarity"], task=data["similarity"].task.model_copy(update={"symmetric": True}))
    for encoder, own, names in [
        (pretrained, {}, []),
        (pretrained, {"pair_order": "both"}, ["pair-order"]),
        (pretrained, {"pooling": "pooler"}, ["distilled"]),
        (electra, {}, ["distilled", "unclamped"]),
    ]:
        predictor = Predictor([trained(encoder, item, steps=1, head="linear", **own)])
        assert list(pipeline_differences(predictor, predictor.task())) == names


@pytest.mark.parametrize(("name", "head"), [("kinds", "dense"), ("names", "linear"), ("names", "dense")])
def test_labels_and_tags_score_as_they_did_with_no_code_of_ours(name, head, wide, data, tmp_path):
    predictor = Predictor([trained(wide, data[name], steps=80, head=head)])
    scores = export_transformers(predictor, predictor.task(), tmp_path / "hub", data[name], accepted=TAGGING).scores
    assert scores["model"] > 0.7
    assert scores["export"] == pytest.approx(scores["model"], abs=0.005)
    assert "auto_map" not in json.loads((tmp_path / "hub/config.json").read_text())


def test_the_cards_own_example_runs_where_our_package_is_missing(mixed_member, data, tmp_path):
    predictor = Predictor([mixed_member])
    export_transformers(predictor, predictor.task("names"), tmp_path / "FOLDER", None, accepted=TAGGING)
    card = (tmp_path / "FOLDER/README.md").read_text()
    assert card.startswith("---\nlibrary_name: transformers\npipeline_tag: token-classification\n---")
    setup, call = card.partition("```python\n")[2].partition("\n```")[0].replace("A text.", "the dog is").split("\n\n")
    program = f"import sys; sys.modules.update(model=None, search=None)\n{setup}\nprint({call}[0]['entity_group'])"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "animal\n"


@pytest.mark.parametrize("name", ["about", "names"])
@pytest.mark.parametrize("kind", ["an ensemble", "lstm", "Electra"])
def test_what_cannot_be_converted_is_distilled(kind, name, pretrained, data, tmp_path):
    encoder = load_pretrained(write_toy_family(tmp_path / "encoder", kind)) if kind == "Electra" else pretrained
    own = {"head": "lstm" if kind == "lstm" else "linear"}
    seeds = range(1 + (kind == "an ensemble"))
    predictor = Predictor([trained(encoder, data[name], 100, 1e-2, seed, **own) for seed in seeds])
    accepted = ["distilled", *TAGGING]
    with pytest.raises(InputError, match="must be distilled"):
        export_transformers(predictor, predictor.task(), tmp_path / "hub", None, accepted=accepted)
    result = export_transformers(predictor, predictor.task(), tmp_path / "hub", data[name], steps=80, accepted=accepted)
    assert "distilled" in result.method
    assert result.scores["export"] > result.scores["model"] - 0.05 > 0.7


def test_a_wrong_conversion_or_a_folder_in_use_is_refused(wide, data, tmp_path, monkeypatch):
    right, wrong = (Predictor([trained(wide, data["about"], seed=seed)]) for seed in (0, 1))
    for _ in range(2):
        export_transformers(right, right.task(), tmp_path / "used", None)
    (tmp_path / "used/notes.txt").touch()
    with pytest.raises(InputError, match=r"notes\.txt"):
        export_transformers(right, right.task(), tmp_path / "used", None)
    convert = hub_folder.converted
    monkeypatch.setattr(hub_folder, "converted", lambda _, task: convert(wrong.members[0].network, task))
    with pytest.raises(ExportFailed, match="differ"):
        export_transformers(right, right.task(), tmp_path / "hub", None)
    assert not (tmp_path / "hub").exists()


@pytest.mark.parametrize("own", [{"head": "dense", "pooling": "mean"}, {"head": "linear", "pooling": "cls"}], ids=str)
def test_sentence_transformers_gives_a_siamese_members_cosines(own, pretrained, data, tmp_path):
    from sentence_transformers import SentenceTransformer

    item = data["similarity"]
    joint, siamese = trained(pretrained, item), trained(pretrained, item, pair="siamese", features="cosine", **own)
    with pytest.raises(InputError, match="pair: siamese"):
        siamese_member(Predictor([joint]), item.task)
    export_sentence_transformer(Predictor([joint, siamese]), item.task, tmp_path / "st", ["one-member"])
    rows = replace(item.dev, texts=[("a man is " * 40, "a dog " * 50 + "is"), *item.dev.texts[1:]])
    loaded = SentenceTransformer(str(tmp_path / "st"), device="cpu")
    found = loaded.similarity_pairwise(*(loaded.encode(list(side)) for side in zip(*rows.texts, strict=True)))
    assert found.numpy() == pytest.approx(pair_cosines(siamese, item.task, rows), abs=1e-4)
