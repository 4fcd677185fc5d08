"""Texts longer than `max_length`, and the layers of encoders that run through transformers."""

import numpy as np
import pytest
import torch

from model.batching.packing import pack
from model.batching.windows import MOST_WINDOWS, text_windows
from model.bundle import Member
from model.config import TrialConfig
from model.encoder.pretrained import load_pretrained
from model.errors import InputError
from model.export.folder import TOLERANCE, export
from model.network import Network
from model.predictor import Predictor
from model.tasks.classification import Classification
from model.training.optimiser import build_optimiser
from model.training.supervised import build_trainer
from tests.toys import token_table, toy_config, write_toy_encoder, write_toy_family

CPU = torch.device("cpu")
TASK = Classification(name="topic", text=["text"], classes=["a", "b"])


def test_ends_keeps_a_quarter_from_the_start():
    packed = pack(token_table([range(10, 30)], [[7, 8]]), 10, CPU, keep_ends=True)
    assert packed.ids.tolist() == [2, 10, 11, 24, 25, 26, 27, 28, 29, 3, 2, 7, 8, 3]


def test_windows_cover_the_longer_text_and_repeat_the_other():
    windows = text_windows(token_table([[9], range(10, 17)], [[5], []], [range(999), [6]]), 7)
    assert windows.counts.tolist() == [3, 1, MOST_WINDOWS]
    assert pack(windows.table.take(slice(4)), 7, CPU).ids.tolist() == [
        *(2, 9, 3, 10, 11, 12, 3),
        *(2, 9, 3, 12, 13, 14, 3),
        *(2, 9, 3, 14, 15, 16, 3),
        *(2, 5, 3, 3),
    ]


@pytest.mark.parametrize(
    ("settings", "is_read"),
    [
        ({"max_length": 600}, (False, False)),
        ({"max_length": 2000}, (True, True)),
        ({"long_text": "ends"}, (False, True)),
        ({"long_text": "windows"}, (True, True)),
    ],
)
def test_what_is_read_of_a_text_past_512_tokens(tmp_path, settings, is_read):
    pretrained = load_pretrained(write_toy_encoder(tmp_path, max_position_embeddings=2000))
    network = Network(pretrained.build(), [TASK], TrialConfig(precision="fp32", **settings))
    texts = ["the " * 1400, "the " * 700 + "dog " * 100 + "the " * 600, "the " * 1300 + "dog " * 100]
    plain, *changed = Predictor([Member(network, pretrained.vocabulary)]).predict(texts)["probability_a"]
    assert tuple(abs(output - plain) > 1e-5 for output in changed) == is_read


@pytest.mark.parametrize(("way", "pair"), [("ends", "joint"), ("windows", "joint"), ("windows", "siamese")])
@pytest.mark.slow
def test_long_pairs_train_and_export(way, pair, tokens, pretrained, tmp_path):
    config = toy_config(long_text=way, max_length=9, each_task={"pair": pair, "ranking_weight": 0.5})
    trainer = build_trainer(config, pretrained, tokens[2:], "cpu")
    trainer.fit()
    assert (
        max(export(Predictor([Member(trainer.network, pretrained.vocabulary)]), tmp_path / "out").values()) < TOLERANCE
    )


def test_dropout_reaches_modernberts_attention(tmp_path):
    encoder = load_pretrained(write_toy_family(tmp_path, "ModernBert")).build(dropout=0.3).train()
    for module in encoder.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    tokens = pack(token_table([range(10, 30)]), 32, CPU)
    assert not torch.equal(encoder(tokens)[-1], encoder(tokens)[-1])


@pytest.mark.parametrize("family", ["ModernBert", "Electra", "MPNet"])
def test_layers_freeze_and_decay_through_transformers(family, tmp_path):
    pretrained = load_pretrained(write_toy_family(tmp_path, family))
    network = Network(pretrained.build(), [TASK], toy_config(freeze_layers=1))
    trained = {name for name, parameter in network.encoder.named_parameters() if parameter.requires_grad}
    assert not any("embeddings" in name or ".0." in name for name in trained)
    assert any(".1." in name for name in trained)
    groups = build_optimiser(Network(pretrained.build(), [TASK], toy_config(layer_decay=0.5, lr=1))).param_groups
    assert np.unique([group["peak_lr"] for group in groups]).tolist() == [0.25, 0.5, 1]


def test_layers_that_share_their_weights_are_refused(tmp_path):
    pretrained = load_pretrained(write_toy_family(tmp_path, "Albert"))
    with pytest.raises(InputError, match="out of reach"):
        Network(pretrained.build(), [TASK], toy_config(freeze_layers=1))
