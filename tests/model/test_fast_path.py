"""The path that a GPU takes, run on a CPU: rounded batches, attention with no mask, and compiled layers."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._dynamo.utils import counters

from model.batching.packing import rounded_lengths
from model.config import TaskConfig, TrialConfig
from model.encoder import flash, replay
from model.encoder.pretrained import load_pretrained
from model.hardware import devices
from model.tasks_file.task_data import tokenise
from model.training import fast_path
from model.training.supervised import build_trainer
from search.space.file import load_space
from search.space.plan import Plan
from tests.toys import ROOT, SAMPLE_TASKS, same_weights, write_toy_family

NO_DROPOUT = 1e-9  # the kernels run, but each path draws its own masks


@pytest.fixture(autouse=True)
def unchecked():
    fast_path._check.cache_clear()
    yield
    fast_path._check.cache_clear()


def on_path(path, trainer):
    trainer.use_path(path)
    return trainer


def losses(trainer):
    """Those of each evaluation, shaped (evaluations, tasks)."""
    found = [[evaluation.losses.get(task.name, 0) for task in trainer.network.tasks] for evaluation in trainer]
    assert trainer.path.problem is None
    return np.array(found)


@given(st.lists(st.integers(1, 128), min_size=1, max_size=300))
def test_rounding_adds_only_dummy_sequences_that_fit(lengths):
    rounded = rounded_lengths(np.array(lengths), longest=128)
    assert rounded[: len(lengths)].tolist() == lengths
    assert 0 <= rounded.min() <= rounded.max() <= 128
    assert rounded.sum() % 128 == 0
    assert rounded.sum() - sum(lengths) < max(128, sum(lengths) / 8)


def test_a_thousand_batches_have_a_few_sizes():
    batches = np.random.default_rng(0).lognormal(3.3, 0.4, (1000, 32)).astype(int).clip(4, 128)
    rounded = [rounded_lengths(lengths, longest=128) for lengths in batches]
    assert len({(lengths.sum(), len(lengths)) for lengths in rounded}) <= 5


def test_unpadded_attention_is_pytorchs_on_each_sequence_and_has_its_gradient_with_dropout():
    torch.manual_seed(0)
    offsets = torch.tensor([0, 3, 3, 8], dtype=torch.int32)
    qkv = torch.randn(8, 3, 2, 8, requires_grad=True)
    by_head = [qkv[start:end].permute(1, 2, 0, 3) for start, end in pairwise(offsets)]
    wanted = torch.cat([torch.nn.functional.scaled_dot_product_attention(*parts, scale=0.3) for parts in by_head], 1)
    torch.testing.assert_close(flash.attend(qkv, offsets, 5, torch.tensor(0.0), 0.3)[0], wanted.transpose(0, 1))

    def with_dropout(qkv):
        torch.manual_seed(1)
        return flash.attend(qkv, offsets, 5, torch.tensor(0.4), 0.3)[0]

    with pytest.warns(UserWarning, match="not a double precision"):
        assert torch.autograd.gradcheck(with_dropout, qkv, eps=1e-2, atol=1e-3, check_undefined_grad=False)


def test_the_calls_that_only_a_gpu_makes_fit_pytorchs_kernels_and_give_the_shapes_that_the_compiler_expects():
    """On `meta`, PyTorch checks the arguments of its FlashAttention and describes the results."""
    qkv = torch.empty(256, 3, 12, 64, dtype=torch.bfloat16, device="meta")
    arguments = qkv, torch.empty(9, dtype=torch.int32, device="meta"), 128, torch.tensor(0.1), 0.125

    def described(tensors):
        return [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors]

    output = flash.attend._backend_fns["cuda"](*arguments)
    assert described(output) == described(flash.attend(*arguments))
    gradients = flash._gradients._backend_fns["cuda"](output[0], *arguments, *output)
    assert described(gradients) == described(flash._gradients(output[0], *arguments, *output))


@pytest.mark.parametrize(
    "changes",
    [
        {"sampling": "all", "accumulation": 2, "rdrop": 1},
        {"adapter": "task_pal", "adapter_size": 22, "freeze_layers": 1, "each_task": {"pooling": "layer_mean"}},
        {"adapter": "task_pal", "each_task": {"max_layers": 1}},
        {"frozen": True, "task": {"sentiment": {"top_layers": 1}}},
        {"each_task": {"pooling": "pooler", "top_layers": 1, "pair": "siamese"}},
        {"long_text": "windows", "max_length": 8},
    ],
)
def test_replayed_steps_give_the_plain_gradients(changes, new_trainer, monkeypatch):
    monkeypatch.setattr("model.network._WINDOWS_AT_ONCE", 10)  # so that one batch takes both paths
    plain, fast = (on_path(path, new_trainer(dropout=NO_DROPOUT, **changes)) for path in ("plain", "replayed"))
    np.testing.assert_allclose(losses(fast), losses(plain), rtol=1e-3)
    wanted, found = plain.optimiser.flat_state(), fast.optimiser.flat_state()
    assert fast.path.replayed.recorded
    torch.testing.assert_close(found, wanted, rtol=1e-2, atol=1e-4)


def test_roberta_and_tagging_take_the_fast_path(mixed, tmp_path):
    roberta = load_pretrained(write_toy_family(tmp_path, "Roberta"))
    config = TrialConfig(steps=3, batch_size=8, sampling="all", dropout=NO_DROPOUT, rdrop=1, precision="fp32")
    data = tokenise(mixed, roberta.vocabulary)
    plain, fast = (on_path(path, build_trainer(config, roberta, data, "cpu")) for path in ("plain", "replayed"))
    np.testing.assert_allclose(losses(fast), losses(plain), rtol=1e-3)


def test_a_resumed_run_has_the_same_dropout_though_it_records_anew(new_trainer):
    unbroken, first, second = (on_path("replayed", new_trainer(dropout=0.2)) for _ in range(3))
    for _ in range(3):
        first.advance()
    second.load_state_dict(first.state_dict())
    losses(unbroken), losses(second)
    assert same_weights(second.network, unbroken.network)


def test_a_kernel_that_mixes_sequences_is_caught_before_the_first_step(new_trainer, monkeypatch):
    attend = flash.attend

    def faulty(qkv, offsets, longest, rate, scale):
        return attend(qkv, offsets[[0, -1]], len(qkv), rate, scale)

    monkeypatch.setattr(flash, "attend", faulty)
    trainer, plain = on_path("replayed", new_trainer()), new_trainer()
    with pytest.warns(RuntimeWarning, match="slower: the fast path's states differ from the plain path's by"):
        trainer.fit()
    plain.fit()
    assert same_weights(trainer.network, plain.network)


@pytest.mark.parametrize("fault", ["keys", "dropout"])
def test_a_fault_in_attentions_backward_pass_alone_is_caught(fault, new_trainer, monkeypatch):
    gradients = flash._gradients

    def faulty(*arguments):
        *others, random_state = arguments
        if fault == "dropout":
            return gradients(*others, torch.zeros_like(random_state))
        of_queries, of_keys, of_values = gradients(*arguments)
        return of_queries, 0.8 * of_keys, of_values

    monkeypatch.setattr(flash, "_gradients", faulty)
    trainer = on_path("replayed", new_trainer(precision="bf16"))
    assert trainer.path.name == "plain"
    assert {"keys": "gradients of", "dropout": "drops other scores"}[fault] in trainer.path.problem


def test_a_compiler_that_fails_leaves_the_plain_path_and_is_not_tried_again(new_trainer, monkeypatch):
    attempts = []

    def no_compiler(graph, inputs):
        attempts.append(graph)
        raise RuntimeError("Failed to find C compiler. Please specify one.")

    compiled = torch.compile(replay.Layer.forward, fullgraph=True, backend=no_compiler)
    monkeypatch.setattr(replay, "_compiled_layer", lambda: compiled)
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="slower: the fast path failed with .*Failed to find C compiler"):
            assert on_path("compiled", new_trainer()).fit().step == 6
    assert len(attempts) == 1


@pytest.mark.parametrize("stage", ["record", "backward"])
def test_running_out_of_memory_leaves_the_fast_path_before_it_splits_a_batch(stage, new_trainer, monkeypatch):
    trainer, plain = on_path("replayed", new_trainer(dropout=0)), new_trainer(dropout=0)
    trainer.advance()

    def no_memory(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(replay.Recorder if stage == "record" else replay.ReplayedEncoder, stage, no_memory)
    with pytest.warns(RuntimeWarning, match="slower: the fast path ran out of memory"):
        scores = trainer.fit().dev.scores
    assert trainer.micro_batches == 1
    assert scores == pytest.approx(plain.fit().dev.scores, abs=1e-3)


@pytest.mark.parametrize(
    ("capability", "precision", "work", "path"),
    [
        ((9, 0), "bf16", {"steps": 12_000}, "compiled"),
        ((8, 6), "fp16", {"steps": 1000}, "replayed"),
        ((9, 0), "bf16", {"steps": 1000, "runs": 30}, "compiled"),
        ((9, 0), "bf16", {"steps": 12_000, "seconds": 60}, "replayed"),
        ((9, 0), "bf16", {"steps": 20, "runs": 1000}, "plain"),
        ((9, 0), "fp32", {"steps": 12_000}, "plain"),
        ((7, 5), "fp16", {"steps": 12_000}, "plain"),
    ],
)
def test_auto_takes_the_path_that_pays_for_its_start(capability, precision, work, path, new_trainer, monkeypatch):
    network = new_trainer().network
    assert fast_path.choose_path("auto", network, precision, **work) == "plain", "on a CPU"
    monkeypatch.setattr(type(network), "device", torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert fast_path.choose_path("auto", network, precision, **work) == path


def test_the_chosen_gpu_decides_the_precision(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: [(9, 0), (7, 5)][device.index])
    assert [devices.choose_precision("auto", torch.device("cuda", index)) for index in (0, 1)] == ["bf16", "fp16"]


@pytest.mark.slow
def test_full_yamls_first_trial_compiles_one_graph_and_later_trials_none(pretrained, tokens):
    space = load_space(ROOT / "spaces/full.yaml", ["trial.steps=200", "trial.precision=fp32"], SAMPLE_TASKS)
    first = Plan(space, [item.task for item in tokens]).examples(1)[0]

    def new_trainer(path, **changes):
        return on_path(path, build_trainer(first.model_copy(update=changes), pretrained, tokens, "cpu"))

    torch.compiler.reset()
    counters.clear()
    with_dropout = losses(new_trainer("compiled"))
    assert counters["stats"]["unique_graphs"] == 1
    assert not counters["graph_break"]

    own_layer = {"sentiment": TaskConfig(top_layers=1, head="lstm")}
    losses(new_trainer("compiled", steps=8, dropout=0.17, batch_size=16, freeze_layers=1, rdrop=1, task=own_layer))
    exact = {"dropout": NO_DROPOUT, "lr": 1e-3}
    compiled, plain = (losses(new_trainer(path, **exact)) for path in ("compiled", "plain"))
    assert counters["stats"]["unique_graphs"] == 1
    assert plain[-1].sum() < 0.9 * plain[0].sum(), "the two runs learn something to agree on"
    np.testing.assert_allclose(compiled, plain, rtol=2e-3)
    np.testing.assert_allclose(with_dropout.mean(), losses(new_trainer("plain")).mean(), rtol=0.05)
