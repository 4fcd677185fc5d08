import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from model.batching.packing import pack
from model.encoder.dropout import dropout
from model.encoder.pretrained import FAMILIES, load_pretrained
from model.errors import InputError
from tests.toys import token_table, write_toy_encoder

CPU = torch.device("cpu")


def random_pairs(count):
    random = np.random.default_rng(0)
    sizes = [(29, 30), *random.integers(1, 9, (count - 1, 2))]  # one long row, so that attention runs in groups
    return token_table(*([random.integers(5, 200, size).tolist() for size in pair] for pair in sizes))


def test_outputs_and_gradients_match_transformers(encoder, pretrained):
    ours, theirs = pretrained.build(), transformers.BertModel.from_pretrained(encoder).eval()
    tokens = pack(random_pairs(12), 64, CPU)
    assert len(tokens.layout.blocks.masks) > 1
    padding = tokens.layout.one_block
    ids, segments = (padding.pad(column[:, None])[0][..., 0] for column in (tokens.ids, tokens.segments))
    expected = theirs(ids, padding.masks[0], segments)
    states = ours(tokens)[-1]
    pooled = ours.pool(states[tokens.layout.first_tokens])
    expected_states = expected.last_hidden_state[padding.masks[0]]
    torch.testing.assert_close(states, expected_states, atol=1e-4, rtol=0)
    torch.testing.assert_close(pooled, expected.pooler_output, atol=1e-4, rtol=0)

    direction = torch.randn(states.shape, generator=torch.Generator().manual_seed(0))
    ((states * direction).sum() + pooled.sum()).backward()
    ((expected_states * direction).sum() + expected.pooler_output.sum()).backward()
    gradients = {name: parameter.grad for name, parameter in theirs.named_parameters()}
    for name, parameter in ours.named_parameters():
        joined = torch.cat([gradients[part] for part in FAMILIES["bert"].hub_names(name)])
        torch.testing.assert_close(parameter.grad, joined, atol=1e-4, rtol=1e-5, msg=name)


def test_attention_with_dropout_follows_the_fused_kernel(pretrained):
    tokens = pack(random_pairs(12), 64, CPU)
    torch.testing.assert_close(pretrained.build(1e-9).train()(tokens)[-1], pretrained.build()(tokens)[-1])


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(200_000), 0.3)
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("encoder.layer.1.output.dense.bias"), "lacks encoder weights"),
        (lambda weights: weights.pop("pooler.dense.bias"), "lacks encoder weights"),
        (lambda weights: weights.update({"encoder.layer.2.output.dense.bias": torch.ones(16)}), "left-over"),
        (lambda weights: weights.update({"embeddings.LayerNorm.bias": torch.ones(3)}), "has shape"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(encoder, tmp_path, change, message):
    folder = shutil.copytree(encoder, tmp_path / "copy")
    weights = load_file(encoder / "model.safetensors")
    change(weights)
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(InputError, match=message):
        load_pretrained(folder)


@pytest.mark.parametrize(("architecture", "has_pooler"), [("BertForPreTraining", True), ("BertForMaskedLM", False)])
def test_a_checkpoint_with_a_pretraining_head_loads(tmp_path, architecture, has_pooler):
    assert load_pretrained(write_toy_encoder(tmp_path, architecture)).shape.has_pooler == has_pooler


def test_packing_adds_special_tokens_and_cuts_the_longer_text():
    tokens = pack(token_table([[10], [11, 12]], [[20, 21, 22, 23, 24, 25], [26]]), 8, CPU)
    assert tokens.ids.tolist() == [2, 10, 3, 11, 12, 3, 2, 20, 21, 22, 23, 3, 26, 3]
    assert tokens.segments.tolist() == [0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 1]
    assert tokens.layout.positions.tolist() == [*range(6), *range(8)]


@pytest.mark.parametrize("max_length", [12, 13, 64])
def test_tokens_match_the_checkpoints_own_tokenizer(encoder, pretrained, examples, max_length):
    pairs = examples[1].dev.texts
    expected = transformers.AutoTokenizer.from_pretrained(encoder)(
        *map(list, zip(*pairs, strict=True)), truncation=True, max_length=max_length
    )["input_ids"]
    tokens = pack(pretrained.vocabulary.encode(pairs), max_length, CPU)
    assert tokens.layout.lengths.tolist() == [len(row) for row in expected]
    assert (max(map(len, expected)) == max_length) == (max_length < 64), "the short limits cut some rows"
    assert tokens.ids.tolist() == [token for row in expected for token in row]


@pytest.mark.parametrize("rate", [0, 1e-9])
def test_the_last_layer_at_first_tokens_alone_gives_the_same_outputs_and_gradients(pretrained, rate):
    tokens = pack(random_pairs(12), 64, CPU)
    results = []
    for first_only in (True, False):
        encoder = pretrained.build(rate).train()
        states = encoder(tokens, first_only=first_only)[-1]
        pooled = encoder.pool(states if first_only else states[tokens.layout.first_tokens])
        results.append((pooled, torch.autograd.grad(pooled.sum(), list(encoder.parameters()))))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
