"""Training speed and memory on Quora pairs. Each contender runs in a process of its own, in turn."""

import json
import random
import re
import statistics
import sys
import tempfile
import time
import timeit
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from benchmarks import common
from benchmarks.common import BATCH_SIZE, ENCODERS, SAME_MODEL, Line, Row, ratio, spread
from model.hardware.devices import DTYPES, choose_device, choose_precision, keep_freed_memory

_BATCHES = {"tiny": 100, "base": 5}
_PASSES = {"tiny": 8, "base": 4}
"""Of ours. The later half is timed, by when the search has finished starting."""
_TARGETS = {"tiny": "3x stock, 1.3x tuned", "base": "4.5x stock, 1.4x tuned, 80% of the limit"}
_GROUP = 50  # transformers sorts by length within this many batches


def measure(data_dir: Path, size: str, rounds: int, also: list[str]) -> list[Line]:
    speeds = defaultdict(list)
    memory = defaultdict(list)
    rows = _grouped_rows(data_dir, size)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        common.write_pairs(folder / "train.tsv", rows)
        common.write_pairs(folder / "dev.tsv", common.read_pairs(data_dir / "cs224n/quora-dev.csv")[:16])
        trial = {
            "encoder": ENCODERS[size],
            "epochs": _PASSES[size],
            "evaluations": 2,
            "batch_size": BATCH_SIZE,
            "lr": 5e-5,
        }
        resources = {"cpus_per_trial": torch.get_num_threads()}
        trial["each_task"] = SAME_MODEL
        # A regression, because after so few steps a classifier may predict one class, which fails its trial.
        search = {"trials": 1, "baselines": False}  # they would be fitted on the same cores, while it is timed
        common.write_space(folder, "regression", search=search, resources=resources, trial=trial)
        for number in range(rounds):
            common.output_of(common.python("search.run", "space.yaml", "--name", f"round{number}"), folder)
            [record] = common.stored_records(folder, f"round{number}")
            speeds["ours"].append(record["history"][-1]["steps_per_second"] * BATCH_SIZE)
            for name in ["tuned", *also, "stock", "limit", *(["bare", "mean"] if number == 0 else [])]:
                printed = common.output_of(common.python("benchmarks.training", name, size), folder)
                result = json.loads(printed.splitlines()[-1])
                speeds[name].append(result["speed"])
                memory[name].append(result["memory"])
    ours = speeds["ours"]
    best_tuned = max((speeds[name] for name in ("tuned", "compiled") if name in speeds), key=statistics.median)
    ratios = f"{ratio(ours, speeds['stock']):.2f}x stock, {ratio(ours, best_tuned):.2f}x tuned"
    return [
        (f"Training, BERT-{size}", _TARGETS[size], f"{ratios}, {ratio(ours, speeds['limit']):.0%} of the limit"),
        ("  examples a second", "", "; ".join(f"{name} {spread(values)}" for name, values in speeds.items())),
        (
            "  peak memory with no Ray, GB",
            "No more than tuned",
            f"ours {spread(memory['bare'], 2)}; tuned {spread(memory['tuned'], 2)}",
        ),
    ]


def _grouped_rows(data_dir: Path, size: str) -> list[Row]:
    """Rows in the batches that length grouping gives on the whole file. A short run takes evenly spaced batches."""
    from transformers.trainer_pt_utils import get_length_grouped_indices

    from benchmarks.baselines import encode

    count = _BATCHES[size]
    rows = common.read_pairs(data_dir / "cs224n/quora-train.csv")[: 4 * _GROUP * BATCH_SIZE]
    lengths = [len(row["input_ids"]) for row in encode(ENCODERS[size], rows, 2)]
    order = get_length_grouped_indices(lengths, BATCH_SIZE, generator=torch.Generator().manual_seed(0))
    stride = max(_GROUP // count, 1)
    batches = range(stride // 2, stride * count, stride)
    return [rows[index] for batch in batches for index in order[batch * BATCH_SIZE : (batch + 1) * BATCH_SIZE]]


def _baseline(name: str, size: str, rows: list[Row]) -> float:
    from transformers import TrainerCallback

    from benchmarks.baselines import encode, new_trainer

    if name == "stock":
        random.Random(0).shuffle(rows)
    # A whole pass warms up the bf16 kernels of every shape, as ours has. fp32 has none to compile.
    warm_up = rows[:BATCH_SIZE] if name == "stock" else rows
    times = []

    class Clock(TrainerCallback):
        def on_step_end(self, *arguments: Any, **options: Any) -> None:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            times.append(time.perf_counter())

    arguments = {"num_train_epochs": 1, "save_strategy": "no", "train_sampling_strategy": "sequential"}
    arguments["torch_compile"] = name == "compiled"
    data = encode(ENCODERS[size], warm_up + rows, 1)
    new_trainer(
        ENCODERS[size], 1, name != "stock", Path("out"), arguments, train_dataset=data, callbacks=[Clock()]
    ).train()
    return len(rows) / (times[-1] - times[len(warm_up) // BATCH_SIZE - 1])


def _bare(name: str, size: str, rows: list[Row]) -> float:
    """Our trainer with no Ray. `mean` is the default pooling, which needs the whole last layer."""
    from model.config import TaskConfig, TrialConfig
    from model.encoder.pretrained import load_pretrained
    from model.tasks_file.loading import load_tasks
    from model.tasks_file.task_data import tokenise
    from model.training.supervised import build_trainer

    keep_freed_memory()
    pretrained = load_pretrained(ENCODERS[size])
    task = TaskConfig(**SAME_MODEL | ({"pooling": "mean"} if name == "mean" else {}))
    config = TrialConfig(epochs=2, evaluations=2, batch_size=BATCH_SIZE, lr=5e-5, task={"task": task})
    trainer = build_trainer(config, pretrained, tokenise(load_tasks("tasks.yaml"), pretrained.vocabulary))
    del pretrained
    return list(trainer)[-1].steps_per_second * BATCH_SIZE


def _limit(name: str, size: str, rows: list[Row]) -> float:
    """Six operations per non-embedding weight and real token, at the best rate of a large matrix product."""
    from model.encoder.pretrained import load_pretrained

    pretrained = load_pretrained(ENCODERS[size])
    device = choose_device()
    width = 1536
    weights = pretrained.layer_parameters
    tokens = pretrained.vocabulary.encode([row[:2] for row in rows]).sequence_lengths.mean()
    matrix = torch.randn(width, width, device=device).to(DTYPES[choose_precision("auto", device)])
    seconds = min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=5, repeat=8)) / 5
    return 2 * width**3 / seconds / (6 * weights * tokens)


if __name__ == "__main__":
    contender, encoder_size = sys.argv[1:]
    work = {"bare": _bare, "mean": _bare, "limit": _limit}.get(contender, _baseline)
    speed = work(contender, encoder_size, common.read_pairs(Path("train.tsv")))
    [peak] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())  # getrusage would count the parent's
    print(json.dumps({"speed": speed, "memory": int(peak) / 1e6}))
