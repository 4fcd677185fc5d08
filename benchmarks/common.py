"""What the benchmarks share: data, child processes and the way figures are printed."""

import csv
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_HUB_CACHE

ROOT = Path(__file__).parents[1]
ENCODERS = {"tiny": "google/bert_uncased_L-2_H-128_A-2", "base": "google-bert/bert-base-uncased"}
VARIABLES = os.environ | {"PYTHONPATH": str(ROOT), "HF_HUB_CACHE": HF_HUB_CACHE}  # Ray's workers have another home
BATCH_SIZE = 32
MAX_LENGTH = 128
SAME_MODEL = {"head": "linear", "pooling": "pooler"}
"""The task settings that make our network `BertForSequenceClassification`."""

Row = tuple[str, str, float]
Line = tuple[str, str, str]
"""The work, its target and what was measured."""


def read_pairs(path: Path) -> list[Row]:
    """The complete rows of a CS224N file."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file, delimiter="\t"))[1:]
    return [(row[2], row[3], float(row[4])) for row in rows if len(row) == 5 and all(row[2:])]


def write_pairs(path: Path, rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t")
        writer.writerow(["n", "id", "a", "b", "y"])
        writer.writerows((number, number, *row) for number, row in enumerate(rows))


def write_space(folder: Path, kind: str = "classification", **space: Any) -> None:
    """`space.yaml`, for one pair task on the folder's `train.tsv` and `dev.tsv`."""
    task = {"type": kind, "text": ["a", "b"], "label": "y", "train": "train.tsv", "dev": "dev.tsv"}
    (folder / "tasks.yaml").write_text(json.dumps({"task": task}))
    (folder / "space.yaml").write_text(json.dumps({"tasks": "tasks.yaml", **space}))


def python(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", module, *map(str, arguments)]


def output_of(command: list[str], folder: Path) -> str:
    result = subprocess.run(command, cwd=folder, env=VARIABLES, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{command} failed:\n{result.stderr[-3000:]}")
    return result.stdout


def stored_records(folder: Path, name: str = "space") -> list[dict[str, Any]]:
    import optuna

    study = optuna.load_study(study_name="search", storage=f"sqlite:///{folder}/runs/{name}/study.db")
    return [trial.user_attrs["record"] for trial in study.trials]


def first_step_time(folder: Path) -> float:
    """When the search's first training step began, as a Unix time, from its trials' first evaluations."""
    firsts = [record["history"][0] for record in stored_records(folder) if record["history"]]
    return min(point["time"] - point["seconds"] - point["step"] / point["steps_per_second"] for point in firsts)


def spread(values: Sequence[float], digits: int = 1) -> str:
    """The median, with the range."""
    middle, low, high = (f"{value:,.{digits}f}" for value in (statistics.median(values), min(values), max(values)))
    return f"{middle} ({low} to {high})" if len(values) > 1 else middle


def ratio(above: Sequence[float], below: Sequence[float]) -> float:
    return statistics.median(above) / statistics.median(below)


def promised_interval(model: Path) -> list[float]:
    """The ends of the corrected 95% interval that a model folder states for its mean score."""
    return json.loads((model / "model.json").read_bytes())["about"]["intervals"]["corrected"]["mean"]
