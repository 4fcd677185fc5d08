from dataclasses import replace

import pytest

from model.bundle import Member
from model.encoder.pretrained import load_pretrained
from model.errors import InputError
from model.export import folder as exporting
from model.export.folder import export_int8
from model.export.onnx_predict import OnnxModel
from model.heads import pairs
from model.heads.layers import HEADS
from model.heads.pooling import POOLINGS
from model.predictor import Predictor
from model.tasks_file.task_data import tokenise
from model.training.supervised import build_trainer
from tests.toys import toy_config, write_toy_family

CASES = [
    *({"each_task": {"head": head, "pair": "siamese"}} for head in HEADS),
    *({"each_task": {"head": "lstm_cnn", "pair": pair}} for pair in pairs.PAIR_MODES if pair != "siamese"),
    *({"each_task": {"pooling": pooling}, "adapter": "pal"} for pooling in POOLINGS),
    {"each_task": {"max_layers": 1, "pooling": "cls", "pair_order": "both"}},
    {"each_task": {"top_layers": 1, "pair": "siamese", "features": "cosine"}, "adapter": "task_pal"},
]


def trained(pretrained, tokens, **settings):
    trainer = build_trainer(toy_config(lr=2e-2, **settings), pretrained, tokens, "cpu")
    list(trainer)
    return Member(trainer.network, pretrained.vocabulary)


@pytest.mark.parametrize("settings", CASES, ids=str)
@pytest.mark.slow
def test_every_architecture_matches_pytorch(settings, pretrained, tokens, tmp_path):
    predictor = Predictor([trained(pretrained, tokens[2:], **settings)])
    assert exporting.export(predictor, tmp_path / "onnx")["similarity"] < 1e-4


@pytest.mark.parametrize("family", ["Roberta", "DistilBert", "Electra"])
@pytest.mark.slow
def test_other_encoders_match_pytorch_and_labels_keep_their_type(family, examples, tmp_path):
    pretrained = load_pretrained(write_toy_family(tmp_path / "encoder", family))
    item = replace(
        examples[1], task=examples[1].task.model_copy(update={"classes": ["0", "1"], "label_type": "integer"})
    )
    predictor = Predictor([trained(pretrained, tokenise([item], pretrained.vocabulary))])
    assert exporting.export(predictor, tmp_path / "onnx")["paraphrase"] < 1e-4
    expected = predictor.predict(item.dev.texts)["prediction"].tolist()
    assert OnnxModel(tmp_path / "onnx").predict(item.dev.texts, "paraphrase") == expected


@pytest.mark.slow
def test_weights_too_large_for_one_file_are_counted_replaced_and_left_out_of_int8(
    pretrained, tokens, tmp_path, monkeypatch
):
    monkeypatch.setattr("torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD", 0)
    predictor = Predictor([trained(pretrained, tokens[:1])])
    out = tmp_path / "onnx"
    exporting.export(predictor, out)
    fp32_bytes = sum((out / name).stat().st_size for name in ("sentiment.onnx", "sentiment.onnx.data"))
    before, after = export_int8(predictor, out, {})["sentiment"]
    assert [file.name for file in out.glob("sentiment.*")] == ["sentiment.onnx"]
    assert before.bytes == pytest.approx(fp32_bytes, rel=0.01)
    assert after.bytes == (out / "sentiment.onnx").stat().st_size < before.bytes


@pytest.mark.slow
def test_a_wrong_graph_or_a_folder_in_use_is_refused(pretrained, tokens, tmp_path, monkeypatch):
    right, wrong = (trained(pretrained, tokens[:1], seed=seed) for seed in (0, 1))
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match=r"notes\.txt"):
        exporting.export(Predictor([right]), tmp_path)
    for _ in range(2):
        exporting.export(Predictor([right]), tmp_path / "used")
    (tmp_path / "used/quantised.onnx").touch()
    with pytest.raises(InputError, match=r"quantised\.onnx"):
        exporting.export(Predictor([right]), tmp_path / "used")
    write = exporting.write_graph
    monkeypatch.setattr(exporting, "write_graph", lambda _, *arguments: write(wrong.network, *arguments))
    with pytest.raises(exporting.ExportFailed, match="differs from PyTorch"):
        exporting.export(Predictor([right]), tmp_path / "onnx")
    assert not (tmp_path / "onnx").exists()
