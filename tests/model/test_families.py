import json

import numpy as np
import pytest
import torch
import transformers

import model
from model.batching.packing import pack
from model.bundle import read_contents, save_model
from model.encoder.minbert import MinBert
from model.encoder.pretrained import find_encoder, load_pretrained
from model.errors import InputError
from model.tasks_file.task_data import tokenise
from model.training.supervised import build_trainer
from tests.toys import toy_config, write_toy_family

PACKED = ("Roberta", "XLMRoberta", "DistilBert")


@pytest.fixture(scope="module", params=[*PACKED, "ModernBert", "Electra", "MPNet", "Albert"])
def checkpoint(request, tmp_path_factory):
    return request.param, write_toy_family(tmp_path_factory.mktemp("family"), request.param)


def test_tokens_and_states_match_transformers(checkpoint, examples):
    family, folder = checkpoint
    pretrained = load_pretrained(folder)
    pairs = examples[1].dev.texts[:9]
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        *map(list, zip(*pairs, strict=True)), padding=True, return_tensors="pt"
    )
    real = inputs["attention_mask"].bool()
    tokens = pack(pretrained.vocabulary.encode(pairs), 64, torch.device("cpu"))
    assert torch.equal(tokens.ids, inputs["input_ids"][real])
    encoder = pretrained.build().eval()
    assert isinstance(encoder, MinBert) == (family in PACKED)
    assert (pretrained.shape.final_norm is None) == (family != "ModernBert")
    expected = transformers.AutoModel.from_pretrained(folder).eval()(**inputs).last_hidden_state[real]
    torch.testing.assert_close(encoder(tokens)[-1], expected, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_packed_modernbert_matches_transformers_on_its_real_weights(examples):
    try:
        folder = find_encoder("answerdotai/ModernBERT-base")
    except InputError as error:
        pytest.skip(str(error))
    pretrained = load_pretrained(folder)
    short = [text for (text,) in examples[0].dev.texts]
    texts = [*short[:3], " ".join(short[:20])]
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    real = inputs["attention_mask"].bool()
    assert real.shape[1] > 128, "past the window of its local layers"
    tokens = pack(pretrained.vocabulary.encode([(text,) for text in texts]), 512, torch.device("cpu"))
    assert torch.equal(tokens.ids, inputs["input_ids"][real])
    encoder = pretrained.build().eval()
    with torch.no_grad():
        expected = encoder.model(inputs["input_ids"], inputs["attention_mask"]).last_hidden_state[real]
        torch.testing.assert_close(encoder(tokens)[-1], expected, atol=1e-3, rtol=0)


def test_it_trains_saves_and_cuts_a_text_past_its_last_position(checkpoint, examples, tmp_path):
    pretrained = load_pretrained(checkpoint[1])
    config = toy_config(task={"sentiment": {"pooling": "cls"}, "similarity": {"pooling": "layer_mean"}})
    trainer = build_trainer(config, pretrained, tokenise(examples, pretrained.vocabulary), "cpu")
    best = trainer.fit()
    save_model(tmp_path / "model", trainer.network, pretrained.vocabulary)
    loaded = model.load(tmp_path / "model", "cpu")
    assert np.array_equal(
        loaded.predict(examples[2].dev.texts, "similarity")["prediction"], best.dev.predictions["similarity"]
    )
    assert loaded.predict(["film " * 500], "sentiment")["prediction"].notna().all()
    assert str(checkpoint[1]) not in (tmp_path / "model" / "model.json").read_text()


@pytest.mark.parametrize(
    "settings", [{"adapter": "task_pal"}, {"each_task": {"top_layers": 1}}, {"each_task": {"pooling": "pooler"}}]
)
def test_an_option_that_the_encoder_cannot_support_is_refused(tmp_path, tokens, settings):
    with pytest.raises(InputError, match="can't be used: the encoder"):
        build_trainer(toy_config(**settings), load_pretrained(write_toy_family(tmp_path, "Electra")), tokens, "cpu")


@pytest.mark.parametrize("family", ["ModernBert", "RobertaPreLayerNorm"])
def test_layer_mean_normalises_a_pre_norm_encoder_but_an_earlier_folder_keeps_its_answers(family, examples, tmp_path):
    pretrained = load_pretrained(write_toy_family(tmp_path / "encoder", family))
    for name, weight in pretrained.weights.items():
        if name.endswith(("Wo.weight", "output.dense.weight")):
            weight *= 1000  # a trained encoder's states grow like this
    config = toy_config(each_task={"pooling": "layer_mean", "head": "linear"})
    data = tokenise(examples, pretrained.vocabulary)
    network = build_trainer(config, pretrained, data, "cpu").network.eval()
    rows = data[0].dev.tokens.take([0])
    assert network("sentiment", rows).vectors[0].square().mean() <= 1

    save_model(tmp_path / "model", network, pretrained.vocabulary)
    [saved] = read_contents(tmp_path / "model", "cpu").members
    np.testing.assert_allclose(saved.network.predict("sentiment", rows), network.predict("sentiment", rows), atol=1e-6)

    manifest = json.loads((tmp_path / "model/model.json").read_text())
    del manifest["shape"]["final_norm"]
    (tmp_path / "model/model.json").write_text(json.dumps(manifest))
    [earlier] = read_contents(tmp_path / "model", "cpu").members
    raw = network.encoder.model(pack(rows, 64, torch.device("cpu")).ids[None], output_hidden_states=True)
    wanted = torch.stack([*raw.hidden_states[1:-1], raw.last_hidden_state]).mean(dim=(0, 2))
    torch.testing.assert_close(earlier.network.eval()("sentiment", rows).vectors[0], wanted)
    assert load_pretrained(tmp_path / "model").shape == pretrained.shape, "new training from it is normalised"


def test_a_decoder_is_refused(tmp_path):
    transformers.GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="gpt2 is not a bidirectional text encoder"):
        load_pretrained(tmp_path)
