"""Trains one configuration on each fold in turn, and then on every row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from model.config import TrialConfig
from model.data.folds import in_row_order
from model.data.ragged import flat
from model.encoder.pretrained import Pretrained
from model.network import Network
from model.objectives import metrics
from model.tasks_file.task_data import TaskTokens
from model.training.contrastive import fit_output_layers
from model.training.pace import Pace
from model.training.scoring import Scoring, evaluate
from model.training.supervised import batch_loss, build_trainer, mixed_batches, new_network
from model.training.trainer import Conditions, DevResult, Evaluation, Trainer


class FoldResult(NamedTuple):
    """A fold that was trained elsewhere, as the first fold of another `CrossValidation`."""

    fold: int
    evaluation: Evaluation
    conditions: set[Conditions]
    """All that it was trained under."""


class CrossValidation:
    """Takes a `Trainer`'s place for tasks that have folds. Each fold starts from the same weights, and is scored once.

    An evaluation covers the folds so far, and so is `sampled` until the last. That one has every row's out-of-fold
    prediction, and comes while `scored` holds the weights that trained on all the rows. Steps count through the runs.
    """

    def __init__(self, network: Network, data: Sequence[TaskTokens]) -> None:
        self.network = network
        self.config = network.config
        self._data = data
        self.folds = len(data[0].folds)
        self._start = {weight: weight.detach().clone() for weight in network.parameters() if weight.requires_grad}
        self._outputs: list[dict[str, np.ndarray]] = []
        self._from_others: dict[int, FoldResult] = {}
        self._conditions_so_far: set[Conditions] = set()
        self.spared_seconds = 0.0
        """How long the steps that were skipped took elsewhere."""
        self._steps_before = 0
        self._scoring_seconds = 0.0
        self._pace: Pace | None = None
        self._path: tuple[str, float] | None = None
        self._run = self._new_run()
        self._full_steps = self._run.steps
        self.micro_batches = self._run.micro_batches
        self.precision = self._run.precision
        self.frozen_states = self._run.frozen_states
        self.path = self._run.path
        self.changes: dict[int, Conditions] = {}

    @property
    def scored(self) -> Network:
        return self._run.scored

    @property
    def step(self) -> int:
        return self._steps_before + self._run.step

    @property
    def steps(self) -> int:
        return self._steps_before + self._run.steps * self._runs_left

    @property
    def done(self) -> bool:
        return self.step == self.steps

    @property
    def conditions(self) -> Conditions:
        """Those of the run that is under way."""
        return self._run.conditions

    @conditions.setter
    def conditions(self, wanted: Conditions) -> None:
        self._run.conditions = wanted
        self.micro_batches = wanted.micro_batches

    @property
    def wanted_folds(self) -> range:
        """The fold that is under way and those after it. None are wanted while time cuts the runs short."""
        return range(len(self._outputs), self.folds) if self._run.steps == self._full_steps else range(0)

    def take_fold(self, result: FoldResult) -> None:
        """Have `train_for` skip this fold, or the rest of it."""
        self._from_others[result.fold] = result

    def limit_time(self, seconds: float) -> None:
        """Each fold gets a run's share of what is left when it starts. The last run is as long as the fold before."""
        self._pace = Pace(seconds)
        self._share_time()

    def use_path(self, asked: str, runs: float = 1) -> None:
        self._path = asked, runs * (self.folds + 1)
        self._run.use_path(*self._path)

    def train_for(self, seconds: float) -> Evaluation | None:
        return self._after(self._skip_to_result() or self._prepared().train_for(seconds))

    def advance(self, evaluate: bool | None = None) -> Evaluation | None:
        """Take one step. Whatever `evaluate` says, a run is scored at its end alone."""
        return self._after(self._prepared().advance())

    def completed(self, evaluation: Evaluation) -> Evaluation:
        return evaluation

    def state_dict(self) -> dict[str, Tensor]:
        state = self._run.state_dict() | {"steps_before": torch.tensor(self._steps_before)}
        for fold, outputs in enumerate(self._outputs):
            for index, item in enumerate(self._data):
                state[f"outputs.{fold}.{index}"] = torch.from_numpy(flat(outputs[item.task.name]))
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._outputs = [
            {
                item.task.name: item.of_fold(fold).dev.tokens.by_example(state[f"outputs.{fold}.{index}"].numpy())
                for index, item in enumerate(self._data)
            }
            for fold in range(self.folds)
            if f"outputs.{fold}.0" in state
        ]
        self._steps_before = int(state["steps_before"])
        self._start_run()
        self._run.load_state_dict(state)
        self.micro_batches = self._run.micro_batches

    @property
    def _runs_left(self) -> int:
        """With the one that is under way."""
        return self.folds + 1 - len(self._outputs)

    def _skip_to_result(self) -> Evaluation | None:
        """End this fold if its result has come, and is what training it here would give."""
        run = self._prepared()
        result = self._from_others.get(len(self._outputs))
        if result is None or result.conditions | self._conditions_so_far != {run.conditions}:
            return None
        evaluation = result.evaluation
        self.spared_seconds += (run.steps - run.step) / evaluation.steps_per_second + evaluation.seconds
        run.changes[run.step] = run.conditions  # for a rerun, which trains every fold
        run.step = run.steps
        self._outputs.append(evaluation.dev.predictions)
        return replace(evaluation, dev=self._scores_so_far())

    def _prepared(self) -> Trainer:
        self._run.micro_batches = self.micro_batches
        self._run.frozen_states = self.frozen_states
        return self._run

    def _after(self, evaluation: Evaluation | None) -> Evaluation | None:
        """Take over what the run has changed, and start the next one if a fold has ended."""
        self.micro_batches = self._run.micro_batches
        self.changes |= {self._steps_before + step: held for step, held in self._run.changes.items()}
        self._conditions_so_far.update(self._run.changes.values())
        self._run.changes = {}
        if evaluation is None:
            return None
        evaluation = replace(evaluation, step=self.step)
        if evaluation.dev.sampled:
            self._steps_before = self.step
            self._scoring_seconds = evaluation.seconds
            self._start_run()
        return evaluation

    def _share_time(self) -> None:
        if self._pace and self._runs_left > 1:
            self._run.limit_time(self._pace.seconds_left / self._runs_left - self._scoring_seconds)

    def _start_run(self) -> None:
        share = self._run.steps / self._full_steps
        # Where time cut the folds short, the last run builds on the one before. Nothing is held out from it.
        if self._runs_left > 1 or share == 1:
            with torch.no_grad():
                for weight, start in self._start.items():
                    weight.copy_(start)
        self._run = self._new_run()
        self._conditions_so_far = set()
        self._full_steps = self._run.steps
        self._run.steps = max(round(share * self._full_steps), 1)
        self._share_time()
        if self.path.problem:
            self._run.path.fall_back(self.path.problem)
        elif self._path:
            self._run.use_path(*self._path)
        self.path = self._run.path

    def _new_run(self) -> Trainer:
        is_last = self._runs_left == 1
        data = self._data if is_last else [item.of_fold(len(self._outputs)) for item in self._data]

        def score(network: Network) -> DevResult:
            fit_output_layers(network, data)
            if is_last:
                return evaluate(network, data, known=self._out_of_fold())
            self._outputs.append({item.task.name: network.predict(item.task.name, item.dev.tokens) for item in data})
            return self._scores_so_far()

        run = Trainer(self.network, mixed_batches(self.config, data), batch_loss, score)
        run.evaluations = 1
        return run

    def _out_of_fold(self) -> dict[str, np.ndarray]:
        """By task, the outputs for the rows of the folds so far."""
        done = len(self._outputs)
        return {
            item.task.name: in_row_order([outputs[item.task.name] for outputs in self._outputs], item.folds[:done])
            for item in self._data
        }

    def _scores_so_far(self) -> DevResult:
        predictions = self._out_of_fold()
        scores = {}
        for item in self._data:
            outputs = predictions[item.task.name]
            labels = item.dev.labels[np.sort(np.concatenate([fold.dev for fold in item.folds[: len(self._outputs)]]))]
            task = item.task.tuned([outputs], labels)
            scores[task.name] = float(np.nan_to_num(metrics.score_sample(task, task.combine([outputs]), labels)))
        scores = metrics.with_means(self.network.tasks, scores)
        return DevResult(scores, predictions, failure_reason=None, sampled=frozenset(predictions))


def trial_trainer(
    config: TrialConfig, pretrained: Pretrained, data: Sequence[TaskTokens], device: str, scoring: Scoring
) -> Trainer | CrossValidation:
    if data[0].folds:
        return CrossValidation(new_network(config, pretrained, data, device, scoring), data)
    return build_trainer(config, pretrained, data, device, scoring)
