"""A trainer with a time limit. The clock is the test's, so nothing here is timed."""

from functools import partial

import pytest

from model.batching.sampling import Source, TaskMixer
from model.training import trainer as trainer_module
from model.training.pace import Pace


@pytest.fixture
def timed(new_trainer, monkeypatch):
    """A trainer whose steps take `step_seconds(step)`, and whose evaluations take 5 seconds."""

    def timed(limit, step_seconds=lambda step: 1, scoring_steps=0, **changes):
        trainer = new_trainer(**{"steps": 200, "evaluations": 4, "sampling": "round_robin"} | changes)
        now = [0]

        def slowed(work, seconds):
            def slow(*arguments):
                now[0] += seconds(trainer.step)
                return work(*arguments)

            return slow

        trainer._loss = slowed(trainer._loss, step_seconds)
        trainer._evaluate = slowed(trainer._evaluate, lambda _: 5)
        monkeypatch.setattr(trainer_module, "Pace", partial(Pace, clock=lambda: now[0]))
        trainer.scoring_steps = scoring_steps
        trainer.limit_time(limit)
        return trainer, now

    return timed


def test_it_ends_on_time_with_every_evaluation_and_a_decayed_rate(timed):
    trainer, now = timed(60)
    evaluations = list(trainer)
    assert (now[0], trainer.steps, len(evaluations)) == (60, 40, 4)
    assert evaluations[-1].lr < trainer.config.lr / 20


def test_it_follows_a_machine_that_slows_down(timed):
    trainer, now = timed(100, lambda step: 1 if step < 30 else 2)
    assert len(list(trainer)) == 4
    assert 97 <= now[0] <= 103


def test_ample_time_changes_nothing(timed, new_trainer):
    trainer, _ = timed(1000, steps=12)
    free = new_trainer(steps=12, evaluations=4, sampling="round_robin")
    assert [(evaluation.step, evaluation.losses) for evaluation in trainer] == [
        (evaluation.step, evaluation.losses) for evaluation in free
    ]


def test_with_no_time_it_still_gives_an_evaluation(timed):
    trainer, _ = timed(-1)
    assert [evaluation.step for evaluation in trainer] == [3]


def test_a_resumed_run_keeps_its_shorter_length(timed):
    first, _ = timed(60)
    while first.step < 25:
        first.advance()
    second, _ = timed(1000)
    second.load_state_dict(first.state_dict())
    assert [evaluation.step for evaluation in second] == [30, 40]


def watch_batches(trainer):
    """Returns the list that each batch's task and rows are added to."""
    seen = []
    loss = trainer._loss

    def watched(network, batch):
        seen.append((batch.task, batch.tokens.starts[:, 0].tolist()))
        return loss(network, batch)

    trainer._loss = watched
    return seen


def test_a_shortened_run_anneals_to_the_end_and_repeats_no_row(timed, tokens):
    trainer, _ = timed(120, steps=100_000, sampling="annealed", batch_size=1)
    sources = [Source(item.task.name, item.train, 1.0, size) for item, size in zip(tokens, [1000, 1, 1], strict=True)]
    trainer._batches = TaskMixer(sources, "annealed", 100_000, 1, seed=0)
    seen = watch_batches(trainer)
    list(trainer)
    small = [task != "sentiment" for task, _ in seen]
    assert len(seen) == 100 and sum(small[:25]) <= 1 and sum(small[-25:]) >= 3
    assert len({(task, row) for task, [row] in seen}) == 100


def test_a_resumed_run_takes_the_batches_of_an_unbroken_one(timed, tokens, new_trainer):
    def uneven(trainer):
        sources = [Source(item.task.name, item.train, 1.0, 9**power) for power, item in enumerate(tokens)]
        trainer._batches = TaskMixer(sources, "annealed", 200, 8, seed=0)
        return trainer

    unbroken, resumed = uneven(timed(60)[0]), uneven(new_trainer(steps=200, evaluations=4))
    while unbroken.step < 25:
        unbroken.advance()
    resumed.load_state_dict(unbroken.state_dict())
    wanted, seen = watch_batches(unbroken), watch_batches(resumed)
    list(unbroken)
    list(resumed)
    assert seen == wanted and len(seen) == 15


@pytest.mark.parametrize(("limit", "expected"), [(14, [9]), (60, [25, 50])])
def test_a_shortened_run_plans_for_its_evaluations_before_it_has_timed_one(timed, limit, expected):
    trainer, now = timed(limit, scoring_steps=5, evaluations=2)
    evaluations = list(trainer)
    assert ([evaluation.step for evaluation in evaluations], now[0]) == (expected, limit)
    assert evaluations[-1].lr < trainer.config.lr / 5


def test_an_evaluation_is_expected_to_cost_a_third_of_training_on_its_rows(new_trainer, tokens):
    rows = sum(2 * len(item.dev.labels) for item in tokens)  # as many training rows are scored too
    assert new_trainer(batch_size=8).scoring_steps == pytest.approx(rows / 8 / 3)


def test_costly_evaluations_are_skipped_to_leave_time_for_training(timed):
    trainer, now = timed(24)
    assert ([evaluation.step for evaluation in trainer], now[0]) == ([6, 14], 24)
