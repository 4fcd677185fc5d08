"""Trains the rows of spaces/best.yaml one at a time, keeps each one's predictions, and scores their ensemble.

The whole space takes hours, and its weights are too large to commit. So each row's dev and test predictions go to
benchmarks/results/best/ as it ends, and a row that has them is not trained again. A row that is interrupted resumes.
"""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import common
from benchmarks.common import ROOT
from model.ensemble.candidates import TaskPredictions
from model.ensemble.estimates import Bootstrap
from model.objectives import metrics
from model.tasks.base import Task
from model.tasks_file.loading import load_tasks
from model.tasks_file.task_data import TaskData
from model.utils.yaml_file import read_yaml

SPACE = ROOT / "spaces/best.yaml"
TASKS = ROOT / "spaces/tasks/cs224n.yaml"
RESULTS = ROOT / "benchmarks/results"
_TOLERANCE = 1e-3  # bf16 can turn a close row


def stored(row: str) -> Path:
    return RESULTS / "best" / f"{row.replace(' ', '-')}.npz"


def train(row: str, data: list[TaskData], data_dir: Path, work: Path) -> None:
    """Run the row as a search of its own, check that `predict` gives its dev scores, and store its predictions."""
    space = read_yaml(SPACE)
    name = stored(row).stem
    work.mkdir(parents=True, exist_ok=True)
    (work / f"{name}.yaml").write_text(json.dumps(space | {"tasks": str(TASKS), "rows": {row: space["rows"][row]}}))
    search = common.python("search.run", f"{name}.yaml", "--data-dir", data_dir)
    subprocess.run(search, cwd=work, env=common.VARIABLES, check=True)
    choosing = common.python("search.ensemble", "--name", name, "--top", 1, "--no-calibration", "--json")
    printed = json.loads(common.output_of(choosing, work))["dev"]

    def predict(task: Task, split: str) -> np.ndarray:
        file = data_dir / read_yaml(TASKS)[task.name][split]
        out = work / f"{name}-{task.name}-{split}.parquet"
        arguments = f"runs/{name}/ensemble", file, "--task", task.name, "--out", out
        common.output_of(common.python("search.predict", *arguments), work)
        frame = pd.read_parquet(out)
        return task.read_outputs(lambda columns: frame[columns].to_numpy(float)).astype(np.float32)

    outputs = {}
    for item in (item for item in data if space["rows"][row]["task"].get(item.task.name, {}).get("weight")):
        task = item.task
        outputs |= {f"{task.name}.{split}": predict(task, split) for split in ("dev", "test")}
        outputs[f"{task.name}.dev"] = outputs[f"{task.name}.dev"][item.dev.rows - 1]  # some lack a text or a label
        again = metrics.score_outputs(task, outputs[f"{task.name}.dev"], item.dev.labels)
        print(f"{row}, {task.name}: the search scored {printed[task.name]:.4f}, and predict gives {again:.4f}.")
        if abs(again - printed[task.name]) > _TOLERANCE:
            raise RuntimeError("predict does not reproduce the dev score")
    stored(row).parent.mkdir(exist_ok=True)
    np.savez_compressed(stored(row), **outputs)


def combine(rows: list[str], data: list[TaskData]) -> None:
    """Print the dev scores of each task's rows, averaged. Once all are trained, write the test predictions too."""
    trained = {row: dict(np.load(stored(row))) for row in rows if stored(row).exists()}
    by_task = []
    members = {}
    for item in data:
        task = item.task
        if own := [arrays for arrays in trained.values() if f"{task.name}.dev" in arrays]:
            by_task.append(TaskPredictions.of(task, item.dev, [arrays[f"{task.name}.dev"] for arrays in own]))
            members[task.name] = tuple(range(len(own)))
        if len(trained) == len(rows):
            decisions = task.combine([arrays[f"{task.name}.test"] for arrays in own], "mean").decisions
            lines = (f"{answer}\n" if task.classes else f"{answer:.4f}\n" for answer in decisions)
            (RESULTS / f"{task.name}.txt").write_text("".join(lines))
    for name, estimate in (Bootstrap(by_task).estimates(members) if by_task else {}).items():
        if name != "mean" or len(by_task) == len(data):
            print(f"{name}: {estimate}")
    if missing := [row for row in rows if row not in trained]:
        print(f"Not trained: {', '.join(missing)}.")


if __name__ == "__main__":
    every_row = list(read_yaml(SPACE)["rows"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=lambda text: Path(text).resolve(), required=True, help="holds cs224n/")
    parser.add_argument("--rows", nargs="*", choices=every_row, default=every_row, help="to train (default: all)")
    parser.add_argument("--work", type=Path, default=ROOT / "runs/record", help="where the searches are kept")
    args = parser.parse_args()
    tasks = load_tasks(TASKS, args.data_dir)
    for each_row in (row for row in args.rows if not stored(row).exists()):
        train(each_row, tasks, args.data_dir, args.work.resolve())
    combine(every_row, tasks)
