"""Trains trials on a Ray worker, a few seconds at a time. It reads and writes no file."""

import gc
import time
import traceback
from typing import Any

import ray
import torch
from ray import tune
from safetensors.torch import load

from model import bundle
from model.config import TrialConfig
from model.hardware import is_out_of_memory, keep_freed_memory
from model.training.schedules import warmup_steps
from model.training.supervised import build_trainer
from model.training.trainer import Trainer, TrainingFailed
from search.engine.mailbox import Orders
from search.engine.messages import Assignment, Materials, Report

_SLICE_SECONDS = 3.0


class TrialWorker(tune.Trainable):
    def setup(self, config: dict[str, Any], materials: Any = None, mailbox: Any = None) -> None:
        self._materials: dict[str, ray.ObjectRef] = materials
        self._mailbox = mailbox
        self._fetched: dict[str, Materials] = {}
        keep_freed_memory()
        gc.freeze()  # spares each collection between trials a walk through torch's own objects
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._assignment: Assignment = new_config["assignment"]
        self._best = self._assignment.best_so_far
        self._unsaved_seconds = 0.0
        self._trainer: Trainer | None = None
        gc.collect()
        torch.cuda.empty_cache()  # other trials may share the GPU
        return True

    def step(self) -> dict[str, Any]:
        started = time.monotonic()
        # Ray's own errors are left to Tune: they are no fault of the trial, which is then run again.
        orders = ray.get(self._mailbox.orders.remote())
        report = Report()
        try:
            self._work(report, orders)
        except ray.exceptions.RayError:
            raise
        except Exception as error:
            report.error, report.traceback = _cause(error), traceback.format_exc()
        report.seconds = time.monotonic() - started
        return {"report": report}

    def _work(self, report: Report, orders: Orders) -> None:
        report.paused = orders.pause
        if self._trainer is None:
            if orders.pause:
                return
            self._trainer = self._start()
            report.values = _values_used(self._trainer)
        trainer, started = self._trainer, time.monotonic()
        report.steps = trainer.steps
        while not (orders.pause or report.evaluation or time.monotonic() - started > _SLICE_SECONDS):
            report.evaluation = trainer.advance()
        report.step, report.micro_batches = trainer.step, trainer.micro_batches

        if report.evaluation and report.evaluation.objective > self._best:
            self._best = report.evaluation.objective
            if self._best > orders.score_to_keep or self._assignment.always_keeps_weights:
                report.description, report.weights = bundle.describe(trainer.scored), bundle.weights_of(trainer.scored)
        self._unsaved_seconds += time.monotonic() - started
        if not trainer.done and (orders.pause or self._unsaved_seconds >= self._assignment.checkpoint_seconds):
            # Ray serialises the report before training goes on, so these need no copy.
            report.checkpoint = {name: tensor.cpu().numpy() for name, tensor in trainer.state_dict().items()}
            self._unsaved_seconds = 0.0

    def _start(self) -> Trainer:
        assignment = self._assignment
        config = TrialConfig(**assignment.config)
        if config.encoder not in self._fetched:
            self._fetched[config.encoder] = ray.get(self._materials[config.encoder])
        materials = self._fetched[config.encoder]
        torch.set_num_threads(assignment.threads)
        device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
        trainer = build_trainer(config, materials.pretrained, materials.data, device)
        if assignment.has_checkpoint:
            [reference] = ray.get(self._mailbox.take_checkpoint.remote(assignment.number))
            trainer.load_state_dict(load(ray.get(reference)))
        trainer.micro_batches = max(trainer.micro_batches, assignment.micro_batches)
        return trainer


def _values_used(trainer: Trainer) -> dict[str, Any]:
    return {
        "steps": trainer.steps,
        "warmup_steps": warmup_steps(trainer.config.warmup, trainer.steps),
        "max_length": trainer.network.max_length,
        "precision": trainer.precision,
        "device": trainer.network.device.type,
        "threads": torch.get_num_threads(),
    }


def _cause(error: Exception) -> str:
    if isinstance(error, TrainingFailed):
        return str(error)
    kind = "out of memory" if is_out_of_memory(error) else type(error).__name__
    return f"{kind}: {str(error).strip().partition(chr(10))[0]}"[:500]
