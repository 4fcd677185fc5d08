"""The training loop."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from model.batching.sampling import Batch, TaskMixer
from model.encoder.frozen_states import FrozenStates, room_for
from model.encoder.replay import RecordingFailed
from model.hardware.devices import choose_precision, release_memory, within_memory
from model.network import Network
from model.objectives.metrics import Scores
from model.objectives.schedules import lr_factor
from model.training.fast_path import OUT_OF_MEMORY, TrainingPath, describe_failure
from model.training.optimiser import WeightAverage, build_optimiser
from model.training.pace import Pace

_SECONDS_BETWEEN_CHECKS = 3.0


class TrainingFailed(RuntimeError):
    """The run gave no usable model."""


@dataclass(frozen=True)
class DevResult:
    scores: Scores
    predictions: dict[str, np.ndarray]
    failure_reason: str | None
    """Why these weights must not be chosen, if they must not."""
    train_scores: Scores = field(default_factory=dict)
    """On a fixed sample of training rows, to show the gap to dev."""
    sample_scores: Scores = field(default_factory=dict)
    """If early evaluations read only a sample of a large dev set, the scores with that sample in its place."""
    sampled: frozenset[str] = frozenset()
    """The tasks whose `scores` and `predictions` are for that sample alone."""


@dataclass(frozen=True)
class Evaluation:
    step: int
    dev: DevResult
    losses: dict[str, float]
    """Each task's mean training loss since the evaluation before."""
    lr: float
    steps_per_second: float = 0.0
    """By the wall clock, from the first step after the evaluation before to the start of this one."""
    seconds: float = 0.0
    """How long the scoring took."""

    @property
    def objective(self) -> float:
        return -math.inf if self.dev.failure_reason else self.dev.scores["mean"]


class Conditions(NamedTuple):
    """What may change as a run goes on, with the time and the memory that it has, and changes its weights."""

    steps: int
    micro_batches: int
    path: str
    threads: int


class Trainer:
    """Iterating over a trainer trains it, and yields each evaluation while `scored` holds its weights."""

    def __init__(
        self,
        network: Network,
        batches: TaskMixer,
        loss: Callable[[Network, Batch], Tensor],
        evaluate: Callable[[Network], DevResult],
        preview: Callable[[Network], DevResult] | None = None,
    ) -> None:
        """`preview` scores only a sample of dev. It stands in for `evaluate` before the last step: see `completed`."""
        self.network = network
        self.config = network.config
        self._batches = batches
        self._loss = loss
        self._evaluate = evaluate
        self._preview = preview
        frozen = sum(weight.numel() for weight in network.parameters() if not weight.requires_grad)
        self.frozen_states = FrozenStates(room_for(frozen)) if network.device.type == "cpu" else None
        """A GPU would take longer to fetch the states than to compute them."""
        self.step = 0
        self.steps = len(batches)
        self.evaluations = self.config.evaluations
        self.scoring_steps = 0.0
        """About how many steps an evaluation takes as long as, if that is known."""
        self.micro_batches = self.config.accumulation
        self.precision = choose_precision(self.config.precision, network.device)
        self.optimiser = build_optimiser(network)
        self._scaler = self._new_scaler()
        self._average = WeightAverage(network, self.config.averaging * self.steps) if self.config.averaging else None
        self.scored = self._average.network if self._average else network
        self._most_steps = self.steps
        self._evaluations_passed = 0
        self._pace: Pace | None = None
        self._task_index = {task.name: index for index, task in enumerate(network.tasks)}
        self._loss_totals = torch.zeros(len(network.tasks), 2, device=network.device)  # sum and weight
        self._timed_from: tuple[int, float] | None = None
        self.path = TrainingPath(network, self.precision)
        self.changes: dict[int, Conditions] = {}
        """By the step from which they held. Setting `conditions` to each in turn repeats the run."""
        self._last_conditions: Conditions | None = None

    @property
    def done(self) -> bool:
        return self.step == self.steps

    @property
    def conditions(self) -> Conditions:
        return Conditions(self.steps, self.micro_batches, self.path.name, torch.get_num_threads())

    @conditions.setter
    def conditions(self, wanted: Conditions) -> None:
        self.steps = wanted.steps
        self.micro_batches = wanted.micro_batches
        torch.set_num_threads(wanted.threads)
        if wanted.path != self.path.name:
            self.use_path(wanted.path)

    def limit_time(self, seconds: float) -> None:
        """End within `seconds` from now. `steps` then follows the measured pace, and the schedule follows `steps`."""
        self._pace = Pace(seconds, self.scoring_steps)

    def use_path(self, asked: str, runs: float = 1) -> None:
        """Train on this one of `fast_path.PATHS`, if it passes its check. `runs` like this will share compiled code."""
        seconds = self._pace.seconds_left if self._pace else math.inf
        self.path.start(asked, self.steps - self.step, runs, seconds)

    def __iter__(self) -> Iterator[Evaluation]:
        problem = None
        while not self.done:
            evaluation = self.train_for(_SECONDS_BETWEEN_CHECKS)
            if self.path.problem != problem:
                problem = self.path.problem
                warnings.warn(
                    f"Training is on the plain path, which is slower: {problem}.", RuntimeWarning, stacklevel=2
                )
            if evaluation:
                yield self.completed(evaluation)

    def fit(self, watch: Callable[[Evaluation], object] = lambda evaluation: None) -> Evaluation:
        """Train to the end. The network is left with the weights of the best evaluation, which is returned."""
        best = None
        for evaluation in self:
            watch(evaluation)
            if best is None or evaluation.objective > best.objective:
                best = evaluation
                tasks = self.scored.tasks
                weights = {name: tensor.to("cpu", copy=True) for name, tensor in self.scored.state_dict().items()}
        if best is None or best.dev.failure_reason:
            raise TrainingFailed(best.dev.failure_reason if best else "there were no steps left to train")
        self.network.load_state_dict(weights)
        self.network.tasks = tasks
        return best

    def train_for(self, seconds: float) -> Evaluation | None:
        """Take steps until an evaluation is due, or for this long. Only then does it wait for the device, once."""
        end = time.monotonic() + seconds
        while not (evaluation := self.advance()):
            if time.monotonic() >= end:
                self._checked_losses()
                break
        return evaluation

    def advance(self, evaluate: bool | None = None) -> Evaluation | None:
        """Take one optimiser step, and evaluate if that is due, or as `evaluate` says.

        A GPU may still be at work when a step returns.
        """
        with self._reusing_frozen_states():
            self._take_step()
            is_due = self._evaluations_due > self._evaluations_passed and not self._skips_evaluations
            self._evaluations_passed = max(self._evaluations_due, self._evaluations_passed)
            if not ((is_due or self.done) if evaluate is None else evaluate):
                return None
            losses = self._checked_losses()
            with self._pace.evaluating() if self._pace else nullcontext():
                return self._evaluation(losses)

    def completed(self, evaluation: Evaluation) -> Evaluation:
        """The evaluation that `advance` has just returned, on every dev row."""
        if not evaluation.dev.sampled:
            return evaluation
        with self._reusing_frozen_states():
            started = time.monotonic()
            dev = self._evaluate(self.scored)
        return replace(evaluation, dev=dev, seconds=evaluation.seconds + time.monotonic() - started)

    @contextmanager
    def _reusing_frozen_states(self) -> Iterator[None]:
        """The network must not keep them: it may be timed, moved or copied between steps."""
        self.network.frozen_states = self.scored.frozen_states = self.frozen_states
        try:
            yield
        finally:
            self.network.frozen_states = self.scored.frozen_states = None

    def _take_step(self) -> None:
        if self.path.name == "auto":
            self.use_path("auto")
        self._timed_from = self._timed_from or (self.step, time.monotonic())
        if self._pace:
            self._fit_steps_to(self._pace)
        self._batches.ends_at = self.steps
        totals, updated = within_memory(partial(self._try_step, self._batches[self.step]), self._split_further)
        # The weights have changed, so the step must not start again. Each of these works in place.
        if updated:
            within_memory(self._scaler.update)
        within_memory(partial(self._loss_totals.add_, totals))
        if self.conditions != self._last_conditions:
            self.changes[self.step] = self._last_conditions = self.conditions
        self.step += 1
        if self._average:
            self._average.horizon = self.config.averaging * self.steps
            within_memory(partial(self._average.update, self.step))

    def _checked_losses(self) -> dict[str, float]:
        """Each task's mean loss since the last evaluation. Reading them waits for the device."""
        totals = self._loss_totals.cpu()
        if not totals.isfinite().all():
            raise TrainingFailed(f"the loss became NaN or infinite by step {self.step}; try a lower lr")
        by_task = zip(self._task_index, totals.tolist(), strict=True)
        return {task: total / weight for task, (total, weight) in by_task if weight}

    @property
    def _evaluations_due(self) -> int:
        """How many of the evenly spaced evaluations lie at or before this step."""
        return self.step * self.evaluations // self.steps

    @property
    def _skips_evaluations(self) -> bool:
        """Whether the time limit leaves room for the last evaluation alone."""
        return self._pace is not None and not self._pace.can_afford(self.evaluations, self.steps < self._most_steps)

    def _fit_steps_to(self, pace: Pace) -> None:
        evaluations_left = 1 if self._skips_evaluations else self.evaluations - self._evaluations_passed
        if affordable := pace.affordable_steps(evaluations_left):
            self.steps = min(self.step + affordable, self._most_steps)

    def _try_step(self, batches: list[Batch]) -> tuple[Tensor, bool]:
        """The losses, and whether there was anything to update. If memory runs out, no weight has changed."""
        try:
            totals = self._gradients(batches)
        except RecordingFailed as error:
            self.path.fall_back(describe_failure(error))
            totals = None
        if totals is None:  # outside the handler, because the error's traceback holds the recordings' memory
            release_memory()
            totals = self._gradients(batches)
        return totals, self._update(mean_weight=sum(batch.weight for batch in batches) / len(batches))

    def _split_further(self) -> bool:
        """Forget a failed attempt at a step, and halve the micro-batches if they have more than one example."""
        self.optimiser.zero_grad()
        # A scaler remembers that it has unscaled this step's gradients, and would refuse the next attempt's.
        scale = self._scaler.state_dict()
        self._scaler = self._new_scaler()
        self._scaler.load_state_dict(scale)
        if self.path.replayed:  # its recordings hold memory, and without them the batch may fit whole
            self.path.fall_back(OUT_OF_MEMORY)
            return True
        if self.micro_batches >= self.config.batch_size:
            return False
        self.micro_batches = min(2 * self.micro_batches, self.config.batch_size)
        return True

    def _new_scaler(self) -> torch.amp.GradScaler:
        return torch.amp.GradScaler(self.network.device.type, enabled=self.precision == "fp16")

    def _gradients(self, batches: list[Batch]) -> Tensor:
        if self.frozen_states and self.micro_batches > self.config.accumulation:  # memory has run out
            self.frozen_states.give_up()
        if not self.network.training:
            self.network.train()
        self._clear_gradients()
        self._seed_step()
        totals = torch.zeros_like(self._loss_totals)
        for batch in batches:
            for part in batch.split(self.micro_batches):
                total, weight = totals[self._task_index[part.task]]
                total += self._backward(part)
                weight += part.weight
        return totals

    def _backward(self, batch: Batch) -> Tensor:
        """Add the batch's gradients to the parameters', and return its weighted loss."""
        with self.path.forward_pass():
            loss = self._loss(self.network, batch) * batch.weight
        if loss.requires_grad:  # a cosine of a frozen encoder's vectors has nothing to train
            self._scaler.scale(loss).backward()
        self.path.finish_backward()
        return loss.detach()

    def _clear_gradients(self) -> None:
        words = self.network.encoder.word_embeddings()
        self.optimiser.zero_grad()
        if words is not None and words.weight.requires_grad and self.network.device.type == "cpu":
            # A batch has few of the table's rows, and only those need be summed and clipped.
            words.sparse = not self.path.replayed

    def _seed_step(self) -> None:
        """Dropout follows from the seed and the step, so a checkpoint needs no random state."""
        seed = int(np.random.SeedSequence([self.config.seed, self.step]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.network.device.type == "cuda":
            torch.cuda.manual_seed_all(seed)  # the network's GPU need not be the current one

    def _update(self, mean_weight: float) -> bool:
        factor = lr_factor(self.config.scheduler, self.step, self.steps, self.config.warmup)
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak_lr"] * factor
        if all(parameter.grad is None for parameter in self.optimiser.parameters):
            return False
        optimiser = cast(torch.optim.Optimizer, self.optimiser)  # it has all that a scaler uses
        self._scaler.unscale_(optimiser)
        if self.config.clip:  # a fixed limit would cancel the task's weight whenever a step is clipped
            self.optimiser.clip(self.config.clip * mean_weight)
        self._scaler.step(optimiser)
        return True

    def _evaluation(self, losses: dict[str, float]) -> Evaluation:
        assert self._timed_from
        first_step, since = self._timed_from
        speed = (self.step - first_step) / (time.monotonic() - since)
        self._timed_from = None
        self.optimiser.zero_grad()
        self._loss_totals.zero_()
        lr = self.config.lr * lr_factor(self.config.scheduler, self.step - 1, self.steps, self.config.warmup)
        # A pace must see how long a whole evaluation takes, to leave time for the last.
        evaluate = self._evaluate if self.done or self._pace or not self._preview else self._preview
        started = time.monotonic()
        dev = evaluate(self.scored)
        return Evaluation(self.step, dev, losses, lr, speed, time.monotonic() - started)

    def state_dict(self) -> dict[str, Tensor]:
        """Everything that a trainer built with the same arguments needs to go on from here, as flat tensors."""
        state = {f"network.{name}": tensor for name, tensor in self.network.state_dict().items()}
        if self._average:
            state |= {f"average.{name}": tensor for name, tensor in self.scored.state_dict().items()}
        state |= {f"optimiser.{name}": tensor for name, tensor in self.optimiser.flat_state().items()}
        state |= {f"scaler.{name}": torch.tensor(value) for name, value in self._scaler.state_dict().items()}
        # Under a time limit, each step's task depended on the length that was expected then.
        state["taken"] = torch.from_numpy(self._batches.taken[: self.step + 1])
        state["step"] = torch.tensor(self.step)
        state["micro_batches"] = torch.tensor(self.micro_batches)
        if self.steps < len(self._batches):
            state["steps"] = torch.tensor(self.steps)
        state["losses"] = self._loss_totals
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        def section(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}

        self.network.load_state_dict(section("network."))
        if self._average:
            self.scored.load_state_dict(section("average."))
        self.optimiser.load_flat_state(section("optimiser."))
        if scaler := section("scaler."):
            self._scaler.load_state_dict({name: tensor.item() for name, tensor in scaler.items()})
        self.step = int(state["step"])
        self.micro_batches = int(state["micro_batches"])
        self.steps = self._most_steps = int(state.get("steps", len(self._batches)))
        if (taken := state.get("taken")) is not None:
            self._batches.taken[: len(taken)] = taken.numpy()
        self._evaluations_passed = self._evaluations_due
        self._loss_totals.copy_(state["losses"])
