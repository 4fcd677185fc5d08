"""Trains one trial after another on a Ray worker, a few seconds at a time. It reads and writes no file."""

import copy
import gc
import itertools
import signal
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any, cast

import ray
import torch
from ray import tune
from safetensors.torch import load

from model import bundle
from model.config import TrialConfig
from model.encoder.frozen_states import FrozenStates
from model.hardware.devices import gpu_problem, is_device_error, is_out_of_memory, keep_freed_memory, release_memory
from model.network import Network
from model.objectives.schedules import warmup_steps
from model.training.cross_validation import CrossValidation, FoldResult, trial_trainer
from model.training.optimiser import UpdateInterrupted
from model.training.scoring import prediction_cost
from model.training.trainer import Evaluation, Trainer
from search.engine.messages import Assignment, Gpu, Idle, Report, Tensors, TrainingInputs, Weights
from search.engine.output import Output, describe_error
from search.engine.user_code import install_components
from search.engine.watchdog import Heartbeat
from search.utils.environment import HARDWARE, describe_machine
from search.utils.formatting import clipped, describe_evaluation

SLICE_SECONDS = 3.0
_IDLE_SECONDS = 0.2
_MOST_TRACEBACK = 20_000  # characters, since the study holds it
_SLOW_PASS_PARAMETERS = 20_000_000  # a smaller network's pass takes seconds, and hooks on its layers cost up to 1%


class TrialWorker(tune.Trainable):
    """Tune calls `step` over and over. Between two steps, the driver may call the other public methods."""

    def setup(self, config: dict[str, Any], training_inputs: Any = None) -> None:
        self._training_inputs: dict[str, ray.ObjectRef] = training_inputs
        self._heartbeat = Heartbeat(config["mailbox"], config["tune_id"], config["beat_seconds"])
        self._fetched: dict[str, TrainingInputs] = {}
        self._assignment: Assignment | None = None
        self._trainer: Trainer | CrossValidation | None = None
        self._is_cost_known = False
        self._must_complete = False
        self._evaluation: Evaluation | None = None
        self._output = Output()
        self._frozen_key: object = None
        self._frozen_states: FrozenStates | None = None
        self._gpu = _own_gpu()
        self._gpu_share = config["gpus"]
        self._handle = ray.get_runtime_context().current_actor
        self._device, self._gpu_problem = self._open_gpu() if self._gpu else ("cpu", None)
        keep_freed_memory()
        gc.freeze()  # spares each collection between trials a walk through torch's own objects

    def cleanup(self) -> None:
        # Ray may send SIGTERM to a worker that is already exiting, where its own handler prints a traceback.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def assign(self, assignment: Assignment | None) -> None:
        self._assignment = assignment
        self._trainer = None
        self._evaluation = None
        self._is_cost_known = False
        self._must_complete = False
        self._output = Output()
        release_memory()  # other trials may share the GPU

    def complete_evaluation(self) -> None:
        self._must_complete = True

    def take_fold(self, result: FoldResult) -> None:
        if isinstance(self._trainer, CrossValidation):
            self._trainer.take_fold(copy.deepcopy(result))  # Ray's arrays are read-only

    def weights(self) -> Weights:
        assert self._trainer
        return Weights(bundle.describe(self._trainer.scored), _on_host(self._trainer.scored.state_dict()))

    def checkpoint(self) -> Tensors:
        assert self._trainer
        return _on_host(self._trainer.state_dict())

    def step(self) -> dict[str, Any]:
        if self._assignment is None:
            time.sleep(_IDLE_SECONDS if self.iteration else 0)  # the first message comes at once
            return {"news": [Idle(self._handle, self._gpu, self._gpu_problem)]}
        self._heartbeat.postpone()
        started = time.monotonic()
        report = Report()
        try:
            with self._output.capturing():
                self._work(self._assignment, report)
        except (ray.exceptions.RayError, UpdateInterrupted):  # Tune reports a death, and the trial is run again
            raise
        except Exception as error:
            report.error = describe_error(error)
            report.traceback = clipped(traceback.format_exc(), _MOST_TRACEBACK)
            # Smaller batches can't help a GPU that has no room for the model itself.
            is_full = self._gpu is not None and self._trainer is None and is_out_of_memory(error)
            report.is_device_error = is_full or is_device_error(error)
        report.output = self._output.take()
        if self._trainer:
            report.changes = self._trainer.changes
            self._trainer.changes = {}
        report.seconds += time.monotonic() - started
        return {"news": [report]}  # in a list, which the driver empties: Tune holds each last result for ever

    def _open_gpu(self) -> tuple[str, str | None]:
        """The device to train on, and why PyTorch can't use it."""
        return "cuda", gpu_problem()

    def _work(self, assignment: Assignment, report: Report) -> None:
        if self._trainer is None:
            report.machine = describe_machine(self._device)
            self._trainer = self._start(assignment)
            self._output.add(f"Training from step {self._trainer.step} on {report.machine[HARDWARE]}.\n")
            report.values = _values_used(self._trainer)
            if self._gpu:
                report.values["gpus"] = self._gpu_share
        trainer = self._trainer
        report.steps = trainer.steps  # for the record of a step that fails
        if self._must_complete and self._evaluation:
            report.evaluation = trainer.completed(self._evaluation)
        else:
            report.evaluation = trainer.train_for(SLICE_SECONDS)
        report.path_problem = trainer.path.problem
        self._evaluation = report.evaluation
        self._must_complete = False
        if report.evaluation:
            self._output.add(describe_evaluation(trainer.network.tasks, report.evaluation, trainer.steps) + "\n")
        if report.evaluation and not self._is_cost_known:
            fetched = self._fetched[assignment.config["encoder"]]
            report.cost = prediction_cost(trainer.scored, fetched.data, fetched.scoring)
            self._is_cost_known = True
        report.step = trainer.step
        report.steps = trainer.steps
        report.micro_batches = trainer.micro_batches
        if isinstance(trainer, CrossValidation):
            report.wanted_folds = trainer.wanted_folds
            report.seconds = trainer.spared_seconds
            trainer.spared_seconds = 0.0
        report.checkpoint_bytes = sum(tensor.nbytes for tensor in trainer.state_dict().values())

    def _start(self, assignment: Assignment) -> Trainer | CrossValidation:
        encoder = assignment.config["encoder"]
        started = time.monotonic()
        if encoder not in self._fetched:
            self._fetched[encoder] = self._heartbeat.fetch(self._training_inputs[encoder])
        training_inputs = self._fetched[encoder]
        install_components(training_inputs.components)
        config = TrialConfig(**assignment.config)
        torch.set_num_threads(assignment.threads)
        data = [item.from_fold(assignment.first_fold) for item in training_inputs.data]
        trainer = trial_trainer(config, training_inputs.pretrained, data, self._device, training_inputs.scoring)
        for network in {trainer.network, trainer.scored}:
            _call_on_progress(network, self._heartbeat.beat)
        self._share_frozen_states(trainer)
        if assignment.checkpoint is not None:
            trainer.load_state_dict(load(self._heartbeat.fetch(assignment.checkpoint).tobytes()))
            assignment.checkpoint = None  # frees its place in the object store
        trainer.micro_batches = max(trainer.micro_batches, assignment.micro_batches)
        if assignment.seconds is not None:
            trainer.limit_time(assignment.seconds - (time.monotonic() - started))
        trainer.use_path(assignment.training_path, runs=assignment.trials_per_worker)
        self._heartbeat.beat()  # compiling may have taken a minute
        return trainer

    def _share_frozen_states(self, trainer: Trainer | CrossValidation) -> None:
        """A trial that freezes the same layers as the one before starts with what that one computed."""
        depths = {trainer.network.fixed_layers(task.name) for task in trainer.network.tasks} - {0}
        key = trainer.config.encoder, trainer.precision, depths
        if key != self._frozen_key:
            self._frozen_key = key
            self._frozen_states = trainer.frozen_states
        trainer.frozen_states = self._frozen_states


def _call_on_progress(network: Network, beat: Callable[[], None]) -> None:
    """Call `beat` for each pass through the network, and for each layer where a pass can take minutes."""

    def hook(*arguments: object) -> None:
        beat()

    network.register_forward_pre_hook(hook)
    size = sum(parameter.numel() for parameter in network.parameters())
    if network.device.type != "cpu" or size < _SLOW_PASS_PARAMETERS:
        return
    modules = cast(torch.nn.Module, network.encoder).modules()
    stacks = [module for module in modules if isinstance(module, torch.nn.ModuleList)]
    for layer in itertools.chain(*stacks):
        layer.register_forward_pre_hook(hook)
        trained = [parameter for parameter in layer.parameters() if parameter.requires_grad]
        if trained:
            trained[0].register_post_accumulate_grad_hook(hook)  # for the backward pass


def _own_gpu() -> Gpu | None:
    if not (indices := ray.get_gpu_ids()):
        return None
    node_id = ray.get_runtime_context().get_node_id()
    node_gpus = next(node["Resources"]["GPU"] for node in ray.nodes() if node["NodeID"] == node_id)
    return Gpu(node_id, ray.util.get_node_ip_address(), str(indices[0]), int(node_gpus))


def _on_host(tensors: Mapping[str, torch.Tensor]) -> Tensors:
    """Ray copies a call's result into its object store before training goes on, so these need no copy."""
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


def _values_used(trainer: Trainer | CrossValidation) -> dict[str, Any]:
    steps = trainer.conditions.steps  # with folds, those of one run
    folds = {"folds": trainer.folds} if isinstance(trainer, CrossValidation) else {}
    return folds | {
        "steps": steps,
        "warmup_steps": warmup_steps(trainer.config.warmup, steps),
        "max_length": trainer.network.max_length,
        "precision": trainer.precision,
        "device": trainer.network.device.type,
        "training_path": trainer.path.name,
        "threads": torch.get_num_threads(),
    }
