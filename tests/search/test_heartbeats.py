"""What a worker counts as progress."""

from search.engine.worker import _call_on_progress


def test_on_a_cpu_each_layer_shows_progress_in_both_passes(new_trainer):
    trainer = new_trainer(steps=4, evaluations=1, sampling="round_robin")
    beats = []
    _call_on_progress(trainer.network, lambda: beats.append(trainer.step))
    trainer.advance()
    layers = trainer.network.encoder.shape.num_hidden_layers
    assert len(beats) == 1 + 2 * layers
