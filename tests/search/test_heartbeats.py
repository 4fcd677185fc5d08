"""What a worker counts as progress."""

import pytest

from search.engine import worker


@pytest.mark.parametrize("is_large", [False, True])
def test_each_pass_shows_progress_and_in_a_large_network_each_layer_both_ways(new_trainer, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(worker, "_SLOW_PASS_PARAMETERS", 0)
    trainer = new_trainer(steps=4, evaluations=1, sampling="round_robin")
    beats = []
    worker._call_on_progress(trainer.network, lambda: beats.append(trainer.step))
    trainer.advance()
    layers = trainer.network.encoder.shape.num_hidden_layers
    assert len(beats) == (1 + 2 * layers if is_large else 1)
