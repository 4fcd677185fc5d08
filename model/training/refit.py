"""Trains a chosen configuration again, on its training and dev rows together."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

from model.config import TrialConfig
from model.data.examples import joined
from model.encoder.pretrained import Pretrained
from model.network import Network
from model.tasks_file.task_data import TaskData, tokenise
from model.training.scoring import FULL_SCORING, Scoring
from model.training.supervised import build_trainer

_ROWS_CHECKED = 64


def with_dev_rows(data: TaskData) -> TaskData:
    """The task with its dev rows among its training rows. A few-shot task's are of other classes, and stay out."""
    if data.task.needs_support:
        return data
    return replace(data, train=joined([data.train, data.task.in_pieces(data.dev)]), dev=data.dev.at_most(_ROWS_CHECKED))


def refit(
    config: TrialConfig,
    pretrained: Pretrained,
    data: Sequence[TaskData],
    steps: int,
    kept_step: int,
    on_step: Callable[[int, int], None],
    scoring: Scoring = FULL_SCORING,
) -> Network:
    """Repeat a trial that had a schedule of `steps`, and whose best checkpoint was at `kept_step`.

    No rows are left to choose a checkpoint by. So both numbers grow with the rows, and the run ends at the same point
    of the schedule, after as many epochs. `on_step` is given the steps done and the steps in all.
    """
    larger, trained = list(map(with_dev_rows, data)), [bool(config.of(item.task).weight) for item in data]
    after, before = (sum(len(item.train) for item in compress(each, trained)) for each in (larger, data))
    config = config.model_copy(update={"steps": math.ceil(steps * after / before), "evaluations": 1})
    tokens = tokenise(larger, pretrained.vocabulary, config.tokens_read)
    trainer = build_trainer(config, pretrained, tokens, scoring=scoring)
    last = math.ceil(trainer.steps * kept_step / steps)
    while trainer.step < last:
        on_step(trainer.step, last)
        trainer.advance()
    return trainer.scored
