"""Runs work in child processes, so that a hang, a crash or a failed GPU costs one row of the table."""

import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Self

import torch

from model.hardware.devices import first_sentence


class Failed(Exception):
    """A check came out wrong, or the work did not end. The message says how."""


class Skipped(Exception):
    """The work needs something that is not installed, or that the device lacks."""


class Worker:
    """A child process that is replaced when it is lost. It is forked, so this process must never start CUDA."""

    def __init__(self, deadline: float) -> None:
        """No work goes on past `deadline`, a reading of `time.monotonic`."""
        self._deadline = deadline
        self._child: tuple[multiprocessing.process.BaseProcess, Connection] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def run(self, work: Callable[[], Any], seconds: float) -> Any:
        self.start(work)
        return self.result(seconds)

    def start(self, work: Callable[[], Any]) -> None:
        if time.monotonic() >= self._deadline:
            raise Failed("not run: the time limit had passed")
        if self._child is None:
            context = multiprocessing.get_context("fork")
            ours, theirs = context.Pipe()
            self._child = context.Process(target=_serve, args=(theirs, ours)), ours
            self._child[0].start()
            theirs.close()
        self._child[1].send(work)

    def result(self, seconds: float) -> Any:
        """What the work returned. Raises `Failed` or `Skipped` otherwise."""
        assert self._child
        process, pipe = self._child
        seconds = max(min(seconds, self._deadline - time.monotonic()), 0)
        if not pipe.poll(seconds):
            self.stop()
            raise Failed(f"stopped after {seconds:.0f} s")
        try:
            outcome, crashed = pipe.recv()
        except (EOFError, ConnectionError):
            self.stop()
            raise Failed(f"the process ended with code {process.exitcode}") from None
        if crashed:  # most CUDA errors leave the process unable to use the GPU
            self.stop()
        if isinstance(outcome, Failed | Skipped):
            raise outcome
        return outcome

    def stop(self) -> None:
        if self._child:
            process, pipe = self._child
            process.kill()
            process.join(timeout=2)  # one that is stuck in the driver may never end
            pipe.close()
            self._child = None


def _serve(pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()  # or the pipe would stay open if the parent were killed
    os.dup2(2, 1)  # stdout holds the table alone
    sys.stdout = sys.stderr
    torch.set_num_threads(1)  # as a search gives a trial that has a GPU
    while True:
        try:
            work = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send((work(), False))
        except (Failed, Skipped) as outcome:
            pipe.send((outcome, False))
        except Exception as error:
            traceback.print_exc()
            pipe.send((Failed(f"{type(error).__name__}: {first_sentence(error)}"), True))
