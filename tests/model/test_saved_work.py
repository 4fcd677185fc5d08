"""What a trial skips to save time changes none of its results."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from model.config import TaskConfig, TrialConfig
from model.encoder.frozen_states import FrozenStates
from model.errors import InputError
from model.objectives import metrics
from model.tasks_file.spec import parse_tasks
from model.tasks_file.task_data import tokenise
from model.training.scoring import Scoring
from model.training.supervised import build_trainer
from tests.toys import toy_config


def count_calls(module):
    calls = []
    module.register_forward_hook(lambda *_: calls.append(1))
    return calls


@pytest.mark.parametrize(
    "changes",
    [
        {"frozen": True},
        {"frozen": True, "each_task": {"pooling": "cls"}},
        {"frozen": True, "each_task": {"top_layers": 1, "pair": "siamese"}},
        {"frozen": True, "adapter": "pal", "averaging": 0.5},
        {"freeze_layers": 1, "each_task": {"pair_order": "both"}},
        {"freeze_layers": 1, "long_text": "windows", "max_length": 10},
    ],
)
def test_frozen_layers_run_once_for_each_text_and_give_the_same_model(new_trainer, changes):
    cached, plain, later = (new_trainer(**changes) for _ in range(3))
    plain.frozen_states = None
    later.frozen_states = cached.frozen_states
    calls = count_calls(later.network.encoder.layers[0])
    given, wanted, again = (trainer.fit().dev.predictions for trainer in (cached, plain, later))
    for task in wanted:
        np.testing.assert_allclose(given[task], wanted[task], atol=1e-4)
        np.testing.assert_array_equal(again[task], given[task])
    assert not calls and later.network.frozen_states is None


@pytest.mark.parametrize("changes", [{"adapter": "task_pal"}, {"each_task": {"pooling": "layer_mean"}}])
def test_frozen_layers_run_again_where_a_trial_reads_or_changes_what_is_between_them(new_trainer, changes):
    assert new_trainer(frozen=True, **changes).network.fixed_layers("sentiment") == 0


def test_a_full_cache_takes_no_more(new_trainer):
    first, second = new_trainer(frozen=True), new_trainer(frozen=True)
    first.frozen_states = second.frozen_states = FrozenStates(most_bytes=20_000)
    calls = count_calls(second.network.encoder.layers[0])
    assert first.fit().dev.scores == pytest.approx(second.fit().dev.scores, abs=1e-5)
    assert calls


def test_an_untrained_task_never_runs_and_scores_as_the_baseline(pretrained, tokens):
    config = toy_config(task={"paraphrase": {"weight": 0}, "similarity": {"weight": 0}}, steps=60, lr=1e-2)
    trainer = build_trainer(config, pretrained, tokens, "cpu", Scoring(skips_untrained=True))
    calls = [count_calls(trainer.network.head(name)) for name in ("paraphrase", "similarity")]
    dev = trainer.fit().dev
    assert not any(calls)
    assert dev.scores["sentiment"] == build_trainer(config, pretrained, tokens, "cpu").fit().dev.scores["sentiment"]
    for item in tokens[1:]:
        name = item.task.name
        assert dev.scores[name] == metrics.baseline(item.task, item.dev.labels)
        with torch.no_grad():  # as an export runs it
            computed = item.task.outputs(trainer.network(name, item.dev.tokens).scores)
        np.testing.assert_allclose(computed, dev.predictions[name], atol=1e-6)


def test_untrained_multi_label_and_tagging_tasks_have_an_answer_for_every_row_and_word(pretrained, mixed):
    data = tokenise(mixed, pretrained.vocabulary)
    config = TrialConfig(steps=2, evaluations=1, task={item.task.name: TaskConfig(weight=0) for item in data[1:]})
    skipped, run = (
        list(build_trainer(config, pretrained, data, "cpu", Scoring(skips)))[-1].dev for skips in (True, False)
    )
    for name, outputs in run.predictions.items():
        assert [row.shape for row in skipped.predictions[name]] == [row.shape for row in outputs]


def test_an_untrained_cosine_is_still_scored(pretrained, tokens):
    config = toy_config(task={"similarity": {"weight": 0, "pair": "siamese", "features": "cosine"}})
    trainer = build_trainer(config, pretrained, tokens, "cpu", Scoring(skips_untrained=True))
    assert np.ptp(trainer.fit().dev.predictions["similarity"]) > 0


def test_early_evaluations_read_a_sample_of_large_dev_sets_until_they_are_completed(pretrained, tokens):
    data = [tokens[0], *(replace(item, dev=item.dev.take(slice(16))) for item in tokens[1:])]
    config = toy_config(evaluations=2)
    trainer = build_trainer(config, pretrained, data, "cpu", Scoring(sample_rows=8))
    wanted, last = build_trainer(config, pretrained, data, "cpu")
    early = next(filter(None, (trainer.advance() for _ in range(3))))
    assert early.dev.sampled == {"sentiment"}
    assert [len(predictions) for predictions in early.dev.predictions.values()] == [8, 16, 16]
    completed = trainer.completed(early).dev
    assert (completed.scores, completed.sample_scores) == (wanted.dev.scores, early.dev.scores)
    final = next(filter(None, (trainer.advance() for _ in range(3))))
    assert (final.dev.scores, final.dev.sampled) == (last.dev.scores, set())


def test_with_both_orders_a_pair_has_the_same_prediction_either_way(new_trainer, tokens):
    pairs = tokens[2].dev.tokens
    for order, is_symmetric in (("both", True), ("shuffled", False)):
        network = new_trainer(each_task={"pair_order": order}).network
        forward, backward = (network.predict("similarity", ordered) for ordered in (pairs, pairs.swapped()))
        assert np.allclose(forward, backward, atol=1e-6) == is_symmetric


@pytest.mark.parametrize("planned", [8, 100])
def test_after_extra_until_a_task_trains_on_each_of_its_own_rows_alone(pretrained, tokens, planned):
    item = replace(tokens[2], own_rows=16)
    item = replace(item, rows=replace(item.rows, labels=np.arange(len(item.rows.labels), dtype=float)))
    config = TrialConfig(
        steps=planned, batch_size=8, task={"similarity": TaskConfig(extra_data=True, extra_until=0.75)}
    )
    batches = build_trainer(config, pretrained, [item], "cpu")._batches
    batches.ends_at = 8  # as under a time limit
    rows = [row for step in range(8) for row in batches[step][0].labels]
    assert max(rows[:48]) >= 16 and sorted(rows[48:]) == list(range(16))


def test_a_task_of_one_text_cannot_be_symmetric():
    task = {"type": "regression", "text": "a", "label": "b", "train": "train.csv", "symmetric": True}
    with pytest.raises(InputError, match="symmetric: only a task with two text columns"):
        parse_tasks({"task": task}, "tasks.yaml")


def test_only_a_symmetric_task_has_its_pairs_swapped(pretrained, tokens):
    data = [replace(tokens[2], task=tokens[2].task.model_copy(update={"symmetric": False}))]
    given, both = (
        build_trainer(toy_config({"pair_order": order}), pretrained, data, "cpu").fit().dev
        for order in ("given", "both")
    )
    assert given.scores == both.scores
