"""Running out of memory changes how work is divided, and nothing else."""

import weakref
from itertools import count

import numpy as np
import pytest
import torch

from model.data.episodes import EpisodeShape, fixed_episodes
from model.hardware.devices import within_memory
from model.objectives import prototypes
from model.training import optimiser, supervised
from tests.toys import same_weights

FULL = "CUDA error: out of memory"
RANKING = {"pair": "siamese", "ranking_weight": 0.5}
UPDATE_CALLS = {
    "the kernel": (torch, "_fused_adamw_"),
    "the norm": (torch.nn.utils, "get_total_norm"),
    "the clipping": (torch, "_foreach_mul_"),
}


def fail_once(monkeypatch, owner, name, at_call=1):
    real = getattr(owner, name)
    calls = count(1)

    def failing(*arguments, **options):
        if next(calls) == at_call:
            raise torch.AcceleratorError(FULL)
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)


def limit_rows(network, most):
    """Returns the list that the size of each attempt is added to."""
    tried = []

    def refuse_large(module, arguments):
        tried.append(len(arguments[1]))
        if tried[-1] > most:
            raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")

    network.register_forward_pre_hook(refuse_large)
    return tried


def state_after(trainer, steps=3):
    for _ in range(steps):
        trainer.advance()
    return trainer.state_dict()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("place", ["the last moments", *UPDATE_CALLS])
def test_a_failed_update_is_taken_once_with_smaller_batches(new_trainer, monkeypatch, place, precision):
    wanted = state_after(new_trainer(precision=precision, accumulation=2))
    trainer = new_trainer(precision=precision)
    last = [parameter for parameter in trainer.network.heads[0].parameters() if parameter.ndim == 1][-1]
    real = torch.zeros_like
    refusals = [torch.AcceleratorError(FULL)]

    def zeros_like(tensor, **options):
        if tensor is last and refusals:
            raise refusals.pop()
        return real(tensor, **options)

    if place == "the last moments":
        monkeypatch.setattr(torch, "zeros_like", zeros_like)
    else:
        fail_once(monkeypatch, *UPDATE_CALLS[place])
    torch.testing.assert_close(state_after(trainer), wanted, atol=0, rtol=0)


def test_an_update_that_has_begun_is_never_repeated(new_trainer, monkeypatch):
    trainer = new_trainer()
    trainer.advance()
    fail_once(monkeypatch, torch, "_fused_adamw_", at_call=2)
    with pytest.raises(optimiser.UpdateInterrupted, match="memory ran out"):
        trainer.advance()


@pytest.mark.parametrize(("owner", "name"), [(torch, "_foreach_lerp_"), (torch, "_amp_update_scale_")])
def test_a_failure_after_the_update_repeats_only_what_failed(new_trainer, monkeypatch, owner, name):
    wanted = state_after(new_trainer(precision="fp16", averaging=0.5))
    fail_once(monkeypatch, owner, name, at_call=2)
    torch.testing.assert_close(state_after(new_trainer(precision="fp16", averaging=0.5)), wanted, atol=0, rtol=0)


def test_an_example_that_never_fits_ends_the_run_with_the_weights_untouched(new_trainer):
    trainer = new_trainer()
    tried = limit_rows(trainer.network, 0)
    with pytest.raises(RuntimeError, match="ALLOC_FAILED"):
        trainer.advance()
    assert tried == [8, 4, 2, 1, 1]
    assert same_weights(trainer.network, new_trainer().network)


def test_a_failed_attempt_is_freed_before_the_cache_is_emptied(monkeypatch):
    attempts = []
    alive = []

    def work():
        activations = torch.zeros(1)
        attempts.append(weakref.ref(activations))
        if len(attempts) == 1:
            raise torch.AcceleratorError(FULL)

    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: alive.append(attempts[0]() is not None))
    within_memory(work)
    assert alive == [False]


def test_prediction_halves_the_rows_that_failed(new_trainer, tokens):
    network = new_trainer().network
    rows = tokens[0].dev.tokens.take(np.zeros(12, dtype=int))
    wanted = network.predict("sentiment", rows)
    tried = limit_rows(network, 4)
    np.testing.assert_allclose(network.predict("sentiment", rows), wanted, atol=1e-6)
    assert tried == [12, 6, 3, 3, 3, 3]


def test_few_shot_scoring_takes_fewer_episodes_at_once(monkeypatch):
    labels = np.arange(40) % 4
    vectors = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    episodes = fixed_episodes(labels, EpisodeShape(ways=2, shots=2, queries=2))
    arguments = vectors, labels, episodes, {"distance": "cosine", "temperature": 1.0}, 4
    wanted = prototypes.query_probabilities(*arguments)
    fail_once(monkeypatch, prototypes, "class_logits", at_call=3)
    np.testing.assert_allclose(prototypes.query_probabilities(*arguments), wanted, atol=1e-6)


def gradients_of_a_step(trainer):
    trainer._update = lambda mean_weight: False
    trainer.advance()
    gradients = {name: weight.grad for name, weight in trainer.network.named_parameters() if weight.grad is not None}
    return trainer._checked_losses(), {name: gradient.to_dense() for name, gradient in gradients.items()}


@pytest.mark.parametrize("settings", [{}, {"frozen": True}, {"long_text": "windows", "max_length": 9}])
def test_a_ranking_loss_is_the_same_however_the_batch_is_split(new_trainer, settings):
    whole, split = (new_trainer(each_task=RANKING, dropout=0, sampling="all", **settings) for _ in range(2))
    limit_rows(split.network, 3)
    torch.testing.assert_close(gradients_of_a_step(split), gradients_of_a_step(whole), atol=1e-5, rtol=1e-4)
    assert split.micro_batches == 4


@pytest.mark.parametrize("path", ["plain", "replayed"])
def test_a_split_ranking_loss_has_the_gradients_of_its_own_dropout(new_trainer, monkeypatch, path):
    def gradients():
        trainer = new_trainer(each_task=RANKING, dropout=0.3, rdrop=1.0, sampling="all", accumulation=2)
        trainer.use_path(path)
        return gradients_of_a_step(trainer)

    recomputed = gradients()
    monkeypatch.setattr(supervised, "checkpoint", lambda read, *arguments, use_reentrant: read(*arguments))
    torch.testing.assert_close(recomputed, gradients())


def test_a_split_ranking_loss_holds_no_activations_of_the_encoder(new_trainer):
    def bytes_held(passes):
        trainer = new_trainer(each_task=RANKING, sampling="all")
        sizes = []
        [batch] = trainer._batches[0][2].split(passes)
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: sizes.append(saved.nbytes), lambda _: None):
            supervised.batch_loss(trainer.network, batch)
        return sum(sizes)

    assert bytes_held(2) < bytes_held(1) / 20
