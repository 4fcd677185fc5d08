"""What a search costs beside training, and how that grows with rows and trials."""

import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import psutil

from benchmarks import common
from benchmarks.common import ENCODERS, ROOT, Line, spread
from benchmarks.processes import trial_workers

_TRIAL = {"encoder": ENCODERS["tiny"], "steps": 1, "evaluations": 1, "lr": {"log": [1e-4, 1e-3]}}
_SCALES = (1, 10)


def commands(data_dir: Path, rounds: int) -> list[Line]:
    check = ["spaces/quick.yaml", "--tasks", "spaces/tasks/cs224n.yaml", "--data-dir", data_dir, "--check"]
    lines = []
    for name, target, arguments in (("--help", "Under 1 s", ["--help"]), ("--check", "Under 5 s", check)):
        seconds = []
        for _ in range(rounds):
            started = time.perf_counter()
            common.output_of(common.python("search.run", *arguments), ROOT)
            seconds.append(time.perf_counter() - started)
        lines.append((f"`{name}`", target, f"{spread(seconds, 2)} s"))
    return lines


def growth_with_trials(data_dir: Path) -> list[Line]:
    (few, _, _), (many, _, records) = (_search(data_dir, 1_000, 100 * scale) for scale in _SCALES)
    ends = sorted(record["ended"] for record in records)
    # All the time that a worker spent outside its trials' slices, per trial.
    workers = psutil.cpu_count() or 1
    idle = (
        (ends[-1] - min(record["started"] for record in records)) * workers
        - sum(record["seconds"] for record in records)
    ) / len(ends)
    setup = statistics.median(record["seconds"] for record in records)
    return [
        ("Idle time between two trials", "Under 1 s", f"{idle:.2f} s; a whole one-step trial takes {setup:.2f} s more"),
        ("100 and 1,000 one-step trials", "At most 10x", f"{many / few:.1f}x: {few:.0f} s and {many:.0f} s"),
    ]


def growth_with_rows(data_dir: Path) -> list[Line]:
    (few, small, _), (many, large, _) = (_search(data_dir, 100_000 * scale, 4) for scale in _SCALES)
    return [
        ("100,000 and 1,000,000 pairs", "At most 10x", f"{many / few:.1f}x: {few:.0f} s and {many:.0f} s"),
        ("  a worker's private memory", "The data is held once a node", f"{small:.0f} MB and {large:.0f} MB"),
    ]


def _search(data_dir: Path, rows: int, trials: int) -> tuple[float, float, list[dict]]:
    """The command's seconds, the most unshared megabytes of any worker, and the trials' records."""
    pairs = common.read_pairs(data_dir / "cs224n/quora-train.csv")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        common.write_pairs(folder / "train.tsv", islice(cycle(pairs), rows))
        common.write_pairs(folder / "dev.tsv", common.read_pairs(data_dir / "cs224n/quora-dev.csv")[:32])
        common.write_space(folder, search={"trials": trials}, resources={"cpus_per_trial": 1}, trial=_TRIAL)
        started = time.perf_counter()
        memory = 0
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        driver = subprocess.Popen(common.python("search.run", "space.yaml"), cwd=folder, env=common.VARIABLES, **quiet)
        while driver.poll() is None:
            for process in trial_workers(driver):
                with suppress(psutil.NoSuchProcess):
                    usage = process.memory_info()
                    memory = max(memory, usage.rss - usage.shared)
            time.sleep(0.25)
        if driver.returncode:
            raise RuntimeError(f"the search of {trials} trials on {rows} rows exited with {driver.returncode}")
        return time.perf_counter() - started, memory / 1e6, common.stored_records(folder)
