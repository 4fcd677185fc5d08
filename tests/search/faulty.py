"""`search.run` with faults in chosen trials. $FAULTS maps a trial's number to its fault, as JSON.

Ray, Optuna and MLflow are real. Each worker appends a line to $NOTES as a trial starts.
"""

import errno
import json
import os
import time
from pathlib import Path

import psutil
import torch

from search import cli, run
from search.engine import tuner, worker

FAULTS = json.loads(os.environ.get("FAULTS", "{}"))
NOTES = Path(os.environ.get("NOTES", "notes"))


class FaultyWorker(worker.TrialWorker):
    def _start(self):
        trainer, number = super()._start(), self._assignment.number
        note = {"trial": number, "step": trainer.step, "pid": os.getpid(), "memory": psutil.Process().memory_info().rss}
        with NOTES.open("a") as file:
            print(json.dumps(note), file=file)
        fault, first_step = FAULTS.get(str(number)), trainer.step

        def before_forward(network, arguments):
            if not network.training:
                return
            if fault == "exception":
                raise KeyError("a bug")
            if fault == "no memory" or (fault == "little memory" and len(arguments[1]) > 2):
                raise torch.OutOfMemoryError("tried to allocate")
            if fault == "death" and first_step == 0 and trainer.step == 15:
                os._exit(1)
            if fault == "slow":
                time.sleep(0.4)

        trainer.network.register_forward_pre_hook(before_forward)
        if fault in ("nan", "constant"):
            value = torch.nan if fault == "nan" else 0.0
            trainer.network.heads[2].output.register_forward_hook(lambda _, inputs, scores: scores * value)
        return trainer


def write_or_fill_disk(path, content, write=Path.write_bytes):
    if any(fault == "full disk" and f"/trials/{number}/" in str(path) for number, fault in FAULTS.items()):
        write(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return write(path, content)


if __name__ == "__main__":
    tuner.TrialWorker, Path.write_bytes = FaultyWorker, write_or_fill_disk
    cli.exit_with(run.main)
