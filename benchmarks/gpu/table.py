"""Runs every check and timing, and lays the outcomes out as one table."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from functools import partial

import torch

from benchmarks.gpu import fast_path, lifecycle, options, speed
from benchmarks.gpu.comparison import FASTEST
from benchmarks.gpu.workers import Failed, Skipped, Worker
from model.hardware.devices import choose_precision, gpu_problem

OK = "ok"
FAILED = "FAILED"
SKIPPED = "skipped"
_SECONDS_PER_CHECK = 120
_SECONDS_FOR_STOCK = 120


@dataclass(frozen=True)
class Row:
    name: str
    outcome: str
    detail: str


def measure(device: str, deadline: float) -> list[Row]:
    with Worker(deadline) as worker:
        rows = [_row("Device", partial(worker.run, partial(_describe, device), _SECONDS_PER_CHECK))]
        if rows[0].outcome == FAILED:
            return rows
        rows += [_row(name, partial(worker.run, check, _SECONDS_PER_CHECK)) for name, check in _checks(device)]
        return rows + _timings(speed.WORKLOADS[device], worker, deadline)


def as_markdown(rows: list[Row]) -> str:
    cells = [("Check", "Outcome", "Largest difference, or speed"), *map(astuple, rows)]
    name_width, outcome_width = (max(len(row[column]) for row in cells) for column in (0, 1))
    cells.insert(1, ("-" * name_width, "-" * outcome_width, "---"))
    return "\n".join(
        f"| {name:{name_width}} | {outcome:{outcome_width}} | {detail} |" for name, outcome, detail in cells
    )


def _row(name: str, work: Callable[[], str]) -> Row:
    print(f"{name} ...", file=sys.stderr)
    try:
        return Row(name, OK, work())
    except (Failed, Skipped) as error:
        return Row(name, FAILED if isinstance(error, Failed) else SKIPPED, str(error))


def _describe(device: str) -> str:
    if device == "cuda" and (problem := gpu_problem()):
        raise Failed(f"{problem} `--device cpu` runs a short form without a GPU.")
    name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    return f"{name}, PyTorch {torch.__version__}; `precision: auto` is {choose_precision('auto', torch.device(device))}"


def _checks(device: str) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "Default settings", partial(options.check_settings, device, {})
    for key, value in options.every_option() if device == "cuda" else options.SHORT_FORM:
        yield f"{key}: {str(value).lower()}", partial(options.check_option, device, key, value)
    yield "An encoder through transformers", partial(options.check_settings, device, {}, through_transformers=True)
    for path in ("plain", FASTEST[device]):
        for precision in ("bf16", "fp16"):
            yield f"Resume in {precision}, {path}", partial(lifecycle.check_resume, device, precision, path)
        yield f"Waits in a step, {path}", partial(fast_path.check_no_waits, device, path)
    yield f"Dropout, {FASTEST[device]}", partial(fast_path.check_replayed_dropout, device)
    yield "Out of memory", partial(lifecycle.check_out_of_memory, device)
    yield "Out of memory while recording", partial(lifecycle.check_out_of_memory_while_recording, device)
    yield "Prediction", partial(lifecycle.check_prediction, device)


def _timings(workload: speed.Workload, worker: Worker, deadline: float) -> list[Row]:
    ours: dict[str, float] = {}
    fastest = FASTEST[workload.device]

    def time_alone(path: str, worker: Worker) -> str:
        ours[path], start_up = speed.our_speed(workload, path, [worker])
        return f"{ours[path]:,.0f} examples/s, after {start_up:.0f} s for set-up and {workload.warm_up_steps} steps"

    def time_together(workers: list[Worker]) -> str:
        return f"{speed.our_speed(workload, fastest, workers)[0]:,.0f} examples/s in all"

    def time_transformers(compiled: bool, seconds: float) -> str:
        theirs = worker.run(partial(speed.transformers_speed, workload, compiled), seconds)
        ratios = [f"{path} is {rate / theirs:.2f}x" for path, rate in ours.items()]
        return "; ".join([f"{theirs:,.0f} examples/s", *ratios])

    with ExitStack() as stack:
        trials = [stack.enter_context(Worker(deadline)) for _ in range(speed.MOST_TRIALS)]
        rows = [
            _row(f"Training {workload.name}, {path}", partial(time_alone, path, trials[0]))
            for path in dict.fromkeys(["plain", "replayed", fastest])
        ]
        rows.append(_row(f"Training {workload.name}, {fastest}, {len(trials)} at once", partial(time_together, trials)))
    # Compiling may take minutes, so it comes last and has all the time that is left.
    return [
        *rows,
        _row("transformers.Trainer, stock", partial(time_transformers, False, _SECONDS_FOR_STOCK)),
        _row("transformers.Trainer, compiled", partial(time_transformers, True, math.inf)),
    ]
