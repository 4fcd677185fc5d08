import json
import subprocess
import sys

import pytest

from model.bundle import Member
from model.encoder.pretrained import load_pretrained
from model.errors import InputError
from model.export import folder as exporting
from model.export.onnx_predict import OnnxModel
from model.heads import pairs
from model.heads.layers import HEADS
from model.heads.pooling import POOLINGS
from model.predictor import Predictor
from model.tasks_file.tokenised import tokenise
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
def test_other_encoders_match_pytorch(family, examples, tmp_path):
    pretrained = load_pretrained(write_toy_family(tmp_path / "encoder", family))
    predictor = Predictor([trained(pretrained, tokenise(examples[1:2], pretrained.vocabulary))])
    assert exporting.export(predictor, tmp_path / "onnx")["paraphrase"] < 1e-4


def test_a_mixed_ensemble_gives_predicts_answers_without_torch(pretrained, tokens, examples, tmp_path):
    kinds = [{"max_length": 12}, {"each_task": {"pair": "siamese"}, "seed": 1}, {"seed": 2}]
    task_members = {"sentiment": [0, 1, 2], "paraphrase": [0, 1], "similarity": [0, 0, 2]}
    predictor = Predictor([trained(pretrained, tokens, **kind) for kind in kinds], "vote", task_members)
    exporting.export(predictor, tmp_path / "onnx")
    for item in examples:
        expected = predictor.predict(item.dev.texts, item.task.name)["prediction"].tolist()
        found = OnnxModel(tmp_path / "onnx").predict(item.dev.texts, item.task.name)
        assert found == (expected if item.task.classes else pytest.approx(expected, abs=1e-4))
    exported = OnnxModel(tmp_path / "onnx")
    assert exported.predict([], "sentiment") == []
    assert len(exported.predict(["a film"] * 70, "sentiment")) == 70
    with pytest.raises(TypeError, match="not one string"):
        exported.predict("a film", "sentiment")
    with pytest.raises(ValueError, match="has 2 texts"):
        exported.predict(["a film"], "paraphrase")
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'model', 'transformers', 'pandas']))\n"
        "import json, onnx_predict; print(json.dumps(onnx_predict.OnnxModel('.').predict(['a film'], 'sentiment')))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path / "onnx")
    assert json.loads(printed) == predictor.predict(["a film"], "sentiment")["prediction"].tolist()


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
