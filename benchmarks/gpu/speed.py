"""Examples a second in training: ours, alone or sharing the device, and transformers' Trainer on the same rows."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import BATCH_SIZE, MAX_LENGTH, SAME_MODEL
from benchmarks.gpu import synthetic
from benchmarks.gpu.comparison import Run
from benchmarks.gpu.synthetic import DUPLICATES
from benchmarks.gpu.workers import Failed, Skipped, Worker
from model.encoder.interface import BertShape
from model.hardware.devices import keep_freed_memory, release_memory
from model.training.supervised import build_trainer

MOST_TRIALS = 2
_LR = 5e-5
_SECONDS_PER_STAGE = 150


@dataclass(frozen=True)
class Workload:
    name: str
    device: str
    shape: BertShape
    warm_up_steps: int
    timed_steps: int
    compiler: str
    """The back end of `torch.compile`."""

    @property
    def rows(self) -> int:
        return (self.warm_up_steps + self.timed_steps) * BATCH_SIZE


WORKLOADS = {
    # transformers sorts by length within 50 batches, so only multiples of 50 steps see its true mix of lengths.
    "cuda": Workload("BERT-base", "cuda", synthetic.BASE, 100, 400, "inductor"),
    "cpu": Workload("a toy BERT", "cpu", synthetic.SMALL.model_copy(update={"num_hidden_layers": 1}), 2, 2, "eager"),
}


def our_speed(workload: Workload, path: str, workers: Sequence[Worker]) -> tuple[float, float]:
    """In total, with a trial in each worker, and the seconds until all had warmed up.

    A worker keeps its trial for the next call.
    """
    try:
        asked = time.perf_counter()
        _in_each(workers, partial(_train, workload, path, steps=0))
        started = time.perf_counter()
        parts = max(_in_each(workers, partial(_train, workload, path, workload.timed_steps)))
        seconds = time.perf_counter() - started
    except Failed:
        for worker in workers:  # or the next call would read the others' answers to this one
            worker.stop()
        raise
    if parts > 1:
        raise Skipped(f"the trials fit only with each batch split into {parts}")
    return len(workers) * workload.timed_steps * BATCH_SIZE / seconds, started - asked


def _in_each(workers: Sequence[Worker], work: partial[int]) -> list[int]:
    for worker in workers:
        worker.start(work)
    return [worker.result(_SECONDS_PER_STAGE) for worker in workers]


def _train(workload: Workload, path: str, steps: int) -> int:
    """Returns the number of parts that a batch is split into."""
    run = _warm_run(workload, path)
    for _ in range(steps):
        run.trainer.advance()
    _finished_at(workload)
    run.check_path()
    return run.trainer.micro_batches


@lru_cache(maxsize=1)
def _warm_run(workload: Workload, path: str) -> Run:
    keep_freed_memory()
    never_reached = 10 * MOST_TRIALS * workload.timed_steps  # so that no evaluation is timed
    settings = {"steps": never_reached, "evaluations": 1, "batch_size": BATCH_SIZE, "max_length": MAX_LENGTH, "lr": _LR}
    config = synthetic.trial_config(**settings | SAME_MODEL)
    data = [synthetic.random_task(DUPLICATES, workload.rows)]
    trainer = build_trainer(config, synthetic.random_encoder(workload.shape), data, workload.device)
    trainer.use_path(path)
    for _ in range(workload.warm_up_steps):
        trainer.advance()
    return Run(trainer, data, path)


def _finished_at(workload: Workload) -> float:
    """The time, once the device has done all that it was given."""
    torch.get_device_module(workload.device).synchronize()
    return time.perf_counter()


def transformers_speed(workload: Workload, compiled: bool) -> float:
    """Stock is the Trainer's defaults. Compiled also has mixed precision, fused AdamW and batches of like length."""
    if not find_spec("accelerate"):
        raise Skipped("transformers.Trainer needs accelerate: pip install accelerate")
    import transformers

    from benchmarks.baselines import encode, new_trainer

    times = []
    last_step = workload.warm_up_steps + workload.timed_steps

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, arguments: Any, state: Any, control: Any, **parts: Any) -> None:
            if state.global_step in (workload.warm_up_steps, last_step):
                times.append(_finished_at(workload))

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    release_memory()
    texts = synthetic.random_texts(DUPLICATES, workload.rows)
    arguments = {"max_steps": last_step, "learning_rate": _LR, "save_strategy": "no", "report_to": "none"}
    arguments |= {"torch_compile_backend": workload.compiler} if compiled else {}
    with tempfile.TemporaryDirectory() as folder:
        config = transformers.BertConfig(**workload.shape.model_dump(exclude_defaults=True))
        transformers.BertModel(config).save_pretrained(folder)
        (Path(folder) / "vocab.txt").write_text("\n".join(synthetic.TOKENS))
        rows = encode(folder, [(first, second, row % 2) for row, (first, second) in enumerate(texts)], classes=2)
        new_trainer(
            folder, 2, compiled, Path(folder) / "out", arguments, train_dataset=rows, callbacks=[Clock()]
        ).train()
    return workload.timed_steps * BATCH_SIZE / (times[1] - times[0])
