"""The commented YAML that `init` writes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from model.objectives.metrics import metrics_for
from model.tasks import Task
from search.scaffold.sizing import Sizing
from search.space.file import AUTO
from search.utils.formatting import as_duration
from search.utils.shipped import shipped

_COMMENTS = {
    "type": "classification, regression, multilabel or tagging",
    "text": "one column, or a list of them",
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
        others = [name for name in metrics_for(task) if name != task.suggested_metric]
        lines.append(f"  metric: {task.suggested_metric} # or {', '.join(others)}")
        if "dev" not in entry:
            lines.append("  # With no dev file, a tenth of train is held out to score trials.")
        if not entry.keys() & {"dev", "group", "time"}:
            lines.append("  # `group: COLUMN` keeps each author on one side, and `time: COLUMN` holds out the latest.")
    return "\n".join(lines) + "\n"


def space_text(encoders: Sequence[str], sizing: Sizing, tasks: Sequence[Task]) -> str:
    """The text of a first space, which reads its tasks from `tasks.yaml` beside it. No `encoders` means `auto`."""
    # Without balancing, a model of a lopsided task learns to predict the commonest class every time.
    balance = "\n    class_balance: 1 # rare classes weigh as much as common ones" * any(
        task.is_lopsided for task in tasks
    )
    has_rare = any(task.suggested_metric.endswith("f1") for task in tasks)
    balance = balance or "\n    class_balance: {uniform: [0, 0.6]} # how much more rare labels weigh" * has_rare
    first_balance = ", class_balance: 0.3" * ("uniform" in balance)
    pooling = "\n    pooling: {choice: [mean, cls]}" * any(not task.per_word for task in tasks)
    long_text = "\n  long_text: {choice: [start, ends]} # or windows, which reads it all" * sizing.cuts_many
    named = f"{{choice: {_quoted(list(encoders))}}}" if encoders[1:] else _quoted(encoders[0]) if encoders else AUTO
    here = "" if encoders else f"here, {' and '.join(sizing.encoders)}; or "
    why_few = "dev has too few rows to choose among more" if sizing.is_limited_by_dev else "the time may end it sooner"
    time = "null" if sizing.seconds is None else as_duration(sizing.seconds)
    sampling = "\n  sampling: {choice: [round_robin, proportional]}" * (len(tasks) > 1)
    first_sampling = ", sampling: round_robin" * (len(tasks) > 1)
    return f"""{_schema_line("space.json")}
# What to try. Sized for {sizing.hardware}.
tasks: tasks.yaml
search:
  time: {time} # by the wall clock; each run of the command takes this long
  trials: {sizing.trials} # {why_few}
  sampler: local
  keep: 4 # the best trials keep their weights
  keep_probe: true # so does the frozen probe, which may join the ensemble
ensemble: {{method: {sizing.ensemble_method}, top: 3}}
trial:
  encoder: {named} # {here}any Hub name or folder
  lr: auto # a range for each encoder; or a number, or a range such as {{log: [2e-5, 1e-4]}}
  steps: {sizing.steps} # the most; a trial is shortened to end in time
  evaluations: {sizing.evaluations}
  batch_size: {sizing.batch_size}
  max_length: {sizing.max_length} # tokens; longer texts are cut{long_text}
  head_lr_factor: {{log: [1, 30]}}
  warmup: {{uniform: [0.03, 0.15]}}
  dropout: {{choice: [0, 0.1]}}
  scheduler: {{choice: [linear, cosine]}}{sampling}
  each_task: # drawn for each task separately
    head: {{choice: [linear, dense]}}{pooling}{balance}
first_trials: # a sound start, which is tried with each encoder
  - {{head_lr_factor: 10, dropout: 0{first_sampling}, each_task: {{head: linear{first_balance}}}}}
"""
