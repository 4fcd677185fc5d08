"""Running out of memory changes how work is divided, and nothing else."""

import gc
import warnings
import weakref
from itertools import count

import numpy as np
import pytest
import torch

from model.bundle import Member
from model.data.episodes import EpisodeShape, fixed_episodes
from model.hardware.memory import within_memory
from model.objectives import episode_scoring
from model.predictor import Predictor
from model.training import optimiser
from model.training.distillation import build_distiller, new_student
from tests.toys import same_weights

FULL = "CUDA error: out of memory"
RANKING = {"pair": "siamese", "ranking_weight": 0.5}
UPDATE_CALLS = {
    "the kernel": (torch, "_fused_adamw_"),
    "the norm": (torch.nn.utils, "get_total_norm"),
    "the clipping": (torch, "_foreach_mul_"),
}


@pytest.fixture(autouse=True)
def quick_collections():
    """Each retry collects garbage, which would walk everything that the other tests have imported."""
    gc.freeze()
    yield
    gc.unfreeze()


def fail_once(monkeypatch, owner, name, at_call=1):
    real, calls = getattr(owner, name), count(1)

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
    last = [each for each in trainer.network.heads[0].parameters() if each.ndim == 1][-1]
    real, refusals = torch.zeros_like, [torch.AcceleratorError(FULL)]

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
    attempts, alive = [], []

    def work():
        activations = torch.zeros(1)
        attempts.append(weakref.ref(activations))
        if len(attempts) == 1:
            raise torch.AcceleratorError(FULL)

    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: alive.append(attempts[0]() is not None))
    within_memory(work)
    assert alive == [False]


def test_prediction_halves_the_rows_that_failed(new_trainer, tokens):
    network, rows = new_trainer().network, tokens[0].dev.tokens.take(np.zeros(12, dtype=int))
    wanted, tried = network.predict("sentiment", rows), limit_rows(network, 4)
    np.testing.assert_allclose(network.predict("sentiment", rows), wanted, atol=1e-6)
    assert tried == [12, 6, 3, 3, 3, 3]


def test_few_shot_scoring_takes_fewer_episodes_at_once(monkeypatch):
    labels, vectors = np.arange(40) % 4, np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    episodes = fixed_episodes(labels, EpisodeShape(ways=2, shots=2, queries=2))
    arguments = vectors, labels, episodes, {"distance": "cosine", "temperature": 1.0}, 4
    wanted = episode_scoring.query_probabilities(*arguments)
    fail_once(monkeypatch, episode_scoring, "class_logits", at_call=3)
    np.testing.assert_allclose(episode_scoring.query_probabilities(*arguments), wanted, atol=1e-6)


def test_a_split_ranking_loss_is_remarked_once_and_survives_a_resume(new_trainer):
    trainer, resumed = (new_trainer(each_task=RANKING) for _ in range(2))
    limit_rows(trainer.network, 4)
    assert not trainer.ranking_is_split
    with pytest.warns(RuntimeWarning, match="batch of 8 is now split into 2 parts. The ranking loss") as caught:
        trainer.fit()
    assert len(caught) == 1
    resumed.load_state_dict(trainer.state_dict())
    assert trainer.ranking_is_split and resumed.ranking_is_split


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"each_task": RANKING, "accumulation": 2},
        {"task": {"similarity": RANKING | {"weight": 0}}},
        {"each_task": RANKING | {"pair": "joint"}},
    ],
    ids=["no ranking", "split as configured", "not trained", "does not apply"],
)
def test_other_splits_are_not_remarked(new_trainer, settings):
    trainer = new_trainer(steps=2, **settings)
    limit_rows(trainer.network, 4)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        list(trainer)
    assert (trainer.micro_batches, trainer.ranking_is_split) == (2, False)


def test_a_student_has_no_ranking_loss_to_split(new_trainer, pretrained, examples):
    teacher = Predictor([Member(new_trainer(each_task=RANKING).network, pretrained.vocabulary)])
    trainer = build_distiller(teacher, new_student(teacher, None, {}), examples, {})
    limit_rows(trainer.network, 4)
    trainer.advance()
    assert (trainer.micro_batches, trainer.ranking_is_split) == (2, False)
