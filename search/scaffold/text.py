"""The commented YAML that `init` writes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from model.objectives.metrics import METRICS
from model.tasks import Task
from search.scaffold.sizing import Sizing
from search.utils.shipped import shipped

_COMMENTS = {
    "type": "classification or regression",
    "text": "one column, or two for a pair",
    "test": "never used to train or to choose",
}


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # JSON is YAML, and keeps any name as text


def _schema_line(name: str) -> str:
    """The comment that points an editor's YAML language server to the JSON schema `name`."""
    return f"# yaml-language-server: $schema={shipped(Path('spaces/schemas') / name).absolute().as_uri()}"


def tasks_text(entries: dict[str, dict[str, Any]], tasks: Sequence[Task]) -> str:
    """The text of a tasks file. `entries` comes from `propose_tasks`, and `tasks` are the same tasks once loaded."""
    lines = [_schema_line("tasks.json"), "# What to learn. Paths are relative to this file."]
    for task in tasks:
        entry = entries[task.name]
        lines += ["", f"{_quoted(task.name)}:"]
        lines += [
            f"  {key}: {_quoted(value)}" + (f" # {_COMMENTS[key]}" if key in _COMMENTS else "")
            for key, value in entry.items()
        ]
        others = [name for name, metric in METRICS.items() if metric.type == task.type and name != task.metric_name]
        lines.append(f"  metric: {task.metric_name} # or {', '.join(others)}")
        if "dev" not in entry:
            lines.append("  # With no dev file, a tenth of train is held out to score trials.")
    return "\n".join(lines) + "\n"


def space_text(encoder: str, sizing: Sizing, tasks: Sequence[Task]) -> str:
    """The text of a first space, which reads its tasks from `tasks.yaml` beside it."""
    # Without balancing, a model of a lopsided task learns to predict the commonest class every time.
    balance = "\n    class_balance: 1 # rare classes weigh as much as common ones" * any(
        task.is_lopsided for task in tasks
    )
    return f"""{_schema_line("space.json")}
# What to try. Sized for {sizing.hardware}: an estimated {max(sizing.minutes, 1):.0f} min of training.
tasks: tasks.yaml
search:
  trials: {sizing.trials} # raise it and run the same command again to extend the search
  keep: 4 # the best trials keep their weights
trial:
  encoder: {_quoted(encoder)} # any Hub name or folder; a larger one scores higher and needs a lower lr
  steps: {sizing.steps}
  evaluations: 4
  batch_size: {sizing.batch_size}
  max_length: {sizing.max_length} # tokens; longer texts are cut
  lr: {{log: [{sizing.lr / 2:g}, {sizing.lr * 2:g}]}}
  warmup: {{uniform: [0.03, 0.15]}}
  dropout: {{choice: [0, 0.1]}}
  scheduler: {{choice: [linear, cosine]}}
  each_task: # drawn for each task separately
    head: {{choice: [linear, dense]}}
    pooling: {{choice: [mean, cls]}}{balance}
first_trials: # a sound start
  - {{lr: {sizing.lr:g}, each_task: {{head: linear}}}}
"""
