"""`search.run` with faults. $FAULTS maps a trial's number, `gpu N` or `first node` to its fault, as JSON.

Ray, Optuna and MLflow are real. Each worker appends a line to $NOTES as a trial starts. Ray's GPUs are logical, and
trials on them compute on the CPU. While a file called `stalled` lies beside $NOTES, the driver's large writes wait.
The coordinator's clock jumps ahead by $CLOCK_JUMP_SECONDS once trial 3 has started, by when another has ended.
"""

import errno
import json
import os
import signal
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import psutil
import ray
import torch

from model import bundle
from model.utils import files
from search import cli, run
from search.engine import session, tuner, worker
from search.storage import folder

FAULTS = json.loads(os.environ.get("FAULTS", "{}"))
NOTES = Path(os.environ.get("NOTES", "notes"))
HOG_BYTES = float(os.environ.get("HOG_BYTES", 0))
CLOCK_JUMP_SECONDS = float(os.environ.get("CLOCK_JUMP_SECONDS", 0))
ILLEGAL_ACCESS = "CUDA error: an illegal memory access was encountered"


def first_to_claim(event, claimant):
    """The first claimant among all workers, who is named in a file beside $NOTES."""
    path = NOTES.with_name(event)
    with path.open("a") as file:
        print(claimant, file=file)
    return path.read_text().split()[0]


class FaultyWorker(worker.TrialWorker):
    def _open_gpu(self):
        return "cpu", "the driver is too old." if self._gpu_fault() == "old driver" else None

    def _gpu_fault(self):
        if "first node" in FAULTS and first_to_claim("first node", self._gpu.node_id) == self._gpu.node_id:
            return FAULTS["first node"]
        return self._gpu and FAULTS.get(f"gpu {self._gpu.number}")

    def _start(self, assignment):
        trainer = super()._start(assignment)
        number = assignment.number
        note = {"trial": number, "step": trainer.step, "pid": os.getpid(), "memory": psutil.Process().memory_info().rss}
        note |= {"gpu": self._gpu and self._gpu.number, "node": ray.get_runtime_context().get_node_id()}
        note["fold"] = assignment.first_fold
        note["has_mlflow"] = "mlflow" in sys.modules
        with NOTES.open("a") as file:
            print(json.dumps(note), file=file)
        earlier_failures = NOTES.read_text().count(f'"gpu": "{note["gpu"]}"') - 1
        if self._gpu_fault() == "bad card" and earlier_failures == 0:  # it fails in another way each time
            raise torch.OutOfMemoryError("CUDA out of memory")
        fault = FAULTS.get(str(number))
        first_step = trainer.step

        def before_forward(network, arguments):
            if not network.training:
                if fault == "slow evaluation" and trainer.step == trainer.steps:
                    time.sleep(7)  # for each of its six passes
                return
            if fault == "frozen" and trainer.step == 15 and first_to_claim("frozen", os.getpid()) == str(os.getpid()):
                os.kill(os.getpid(), signal.SIGSTOP)
            if self._gpu_fault() == "bad card":
                if earlier_failures == 1:
                    os._exit(1)
                raise torch.AcceleratorError(ILLEGAL_ACCESS)
            if fault == "exception" or (fault == "late exception" and trainer.step == 15):
                warnings.warn("about to fail", stacklevel=1)
                raise KeyError("a bug")
            if fault == "no memory" or (fault == "little memory" and len(arguments[1]) > 2):
                raise torch.OutOfMemoryError("tried to allocate")
            if fault == "death" and first_step == 0 and trainer.step == 15:
                os._exit(1)
            if fault == "hog" and trainer.micro_batches == 1:
                hoard = []
                while len(hoard) * 1e8 < HOG_BYTES + 4e9:  # until Ray's memory monitor kills the worker
                    hoard.append(torch.ones(25_000_000))
                    time.sleep(0.02)
                time.sleep(30)
            if fault == "slow" or (fault == "held" and not NOTES.with_name("released").exists()):
                time.sleep(0.4)
            if fault == "shared folds":
                share_folds(trainer, assignment.first_fold)

        trainer.network.register_forward_pre_hook(before_forward)
        if fault in ("nan", "constant"):
            value = torch.nan if fault == "nan" else 0.0
            trainer.network.heads[2].output.register_forward_hook(lambda _, inputs, scores: scores * value)
        return trainer


def share_folds(trainer, first_fold):
    """Of four folds, the last kills the worker that takes it, and the trial's own worker must be spared the third."""
    if first_fold == 3:
        os._exit(1)
    if first_fold == 0:
        assert trainer.wanted_folds != range(2, 4), "it trains a fold that another worker has finished"
        if '"fold": 1' not in NOTES.read_text():
            time.sleep(1)


def write_tensors(path, tensors):
    while NOTES.with_name("stalled").exists():
        time.sleep(0.1)
    files.write_tensors(path, tensors)


def write_or_fill_disk(path, content, write=Path.write_bytes):
    if any(fault == "full disk" and f"/trials/{number}/" in str(path) for number, fault in FAULTS.items()):
        write(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return write(path, content)


def jumping_clock():
    has_jumped = CLOCK_JUMP_SECONDS and NOTES.exists() and '"trial": 3,' in NOTES.read_text()
    return time.monotonic() + (CLOCK_JUMP_SECONDS if has_jumped else 0)


if __name__ == "__main__":
    session.Coordinator = partial(session.Coordinator, clock=jumping_clock)
    tuner.TrialWorker = FaultyWorker
    Path.write_bytes = write_or_fill_disk
    bundle.write_tensors = folder.write_tensors = write_tensors
    cli.exit_with(run.main)
