"""Sorts files into data sets and splits, proposes a task per label, and writes the tasks file."""

import json
import os
import re
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from model.data.io.options import ReadOptions
from model.data.io.tables import Table
from model.errors import InputError
from model.objectives.metrics import metrics_for
from model.tasks import TASK_TYPES
from model.tasks.base import OVERALL_SCORES, Task
from search.scaffold.columns import choose_columns
from search.utils.shipped import shipped

_SPLIT_WORDS = {
    "train": {"train", "training"},
    "test": {"test", "testing", "testb"},
    "dev": {"dev", "val", "valid", "validation", "trial", "eval", "testa"},
}
_TYPES = list(TASK_TYPES)
_COMMENTS = {
    "type": f"{', '.join(_TYPES[:-1])} or {_TYPES[-1]}",
    "text": "one column, or a list of them",
    "test": "never used to train or to choose",
}


def _words(path: Path) -> list[str]:
    return re.findall(r"[^\W\d_]+", path.name.lower().partition(".")[0]) or ["task"]


def _split_of(path: Path) -> str:
    """Guess `train`, `dev` or `test` from the file's name, or else from its folder's. The default is `train`."""
    places = set(re.findall(r"[a-z]+", path.name.lower())), {path.parent.name.lower()}
    return next((split for named in places for split, words in _SPLIT_WORDS.items() if words & named), "train")


def propose_tasks(
    files: list[Path],
    folder: Path,
    options: ReadOptions,
    text: list[str] | None,
    labels: list[str] | None,
    kind: str | None,
    unused: Collection[str] = (),
) -> dict[str, dict[str, Any]]:
    """Guess the content of a tasks file for `files`, with paths relative to `folder`.

    `text`, `labels` and `kind` (the task type) are the user's own choices. Each is guessed if it is None.
    `unused` names columns that are neither texts nor labels.
    """
    tables = [Table(file, options) for file in dict.fromkeys(files)]
    training = [table for table in tables if _split_of(table.path) == "train" or len(tables) == 1]
    if not training:
        raise InputError("Every file is named like a dev or test file. Put `train` in the training file's name.")
    groups: dict[frozenset[str], list[Table]] = {}
    for table in training:  # files with the same columns are one data set
        groups.setdefault(frozenset(table.columns), []).append(table)
    sets = [({"train": group}, *choose_columns(group, text, labels, kind, unused)) for group in groups.values()]
    for table in (table for table in tables if table not in training):
        fitting = [splits for splits, texts, _ in sets if all(map(table.find, texts))]
        if not fitting:
            raise InputError(
                f"{table.path} is named like a {_split_of(table.path)} file, but has no training file's columns."
            )
        nearest = max(
            fitting, key=lambda splits: SequenceMatcher(None, str(splits["train"][0].path), str(table.path)).ratio()
        )
        nearest.setdefault(_split_of(table.path), []).append(table)

    tasks: dict[str, dict[str, Any]] = {}
    for splits, texts, proposals in sets:
        paths = {
            split: _one_or_list([os.path.relpath(table.path, folder) for table in splits[split]])
            for split in ("train", "dev", "test")
            if split in splits
        }
        for task_type, label in proposals:
            name = _task_name("labels" if len(label) > 1 else label[0], splits["train"][0].path, set(tasks))
            tasks[name] = {"type": task_type, "text": _one_or_list(texts), "label": _one_or_list(label)}
            tasks[name] |= paths | options.model_dump(exclude_defaults=True)
    return tasks


def _one_or_list(values: list[str]) -> str | list[str]:
    return values[0] if len(values) == 1 else values


def _task_name(label: str, file: Path, taken: set[str]) -> str:
    """A free name for a task: its label column's, or else that with the file's name, or else a numbered one."""
    name = "_".join(re.findall(r"[^\W_]+", label.lower()))[:30]
    stem = "_".join(word for word in _words(file) if word != "train")[:30]
    options = [name] if name and not name.isdecimal() else []
    options += [f"{stem}_{name}".strip("_") or "task", f"task_{len(taken) + 1}"]
    return next(option for option in options if option not in taken and option not in OVERALL_SCORES)


def search_name(files: list[Path]) -> str:
    """A name for a search of these files: the training file's, or its folder's if that is only `train`.

    >>> search_name([Path("data/Tickets_train.csv")]), search_name([Path("news/dev.csv"), Path("news/train.csv.gz")])
    ('tickets', 'news')
    """
    file = next((path for path in files if _split_of(path) == "train"), files[0])
    for path in (file, *file.parents):
        words = re.findall(r"[^\W_]+", path.name.lower().partition(".")[0])
        if words := [word for word in words if word not in _SPLIT_WORDS["train"]]:
            return "-".join(words)[:60]
    return "search"


def tasks_text(entries: dict[str, dict[str, Any]], tasks: Sequence[Task]) -> str:
    """The text of a tasks file. `entries` comes from `propose_tasks`, and `tasks` are the same tasks once loaded."""
    lines = [schema_line("tasks.json"), "# What to learn. Paths are relative to this file."]
    for task in tasks:
        entry = entries[task.name]
        lines += ["", f"{quoted(task.name)}:"]
        lines += [
            f"  {key}: {quoted(value)}" + (f" # {_COMMENTS[key]}" if key in _COMMENTS else "")
            for key, value in entry.items()
        ]
        others = [name for name in metrics_for(task) if name != task.suggested_metric]
        lines.append(f"  metric: {task.suggested_metric} # or {', '.join(others)}")
        if "dev" not in entry:
            lines.append("  # With no dev file, a tenth of train is held out to score trials.")
        if not entry.keys() & {"dev", "group", "time"}:
            lines.append("  # `group: COLUMN` keeps each author on one side, and `time: COLUMN` holds out the latest.")
    return "\n".join(lines) + "\n"


def quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # JSON is YAML, and keeps any name as text


def schema_line(name: str) -> str:
    """The comment that points an editor's YAML language server to the JSON schema `name`."""
    return f"# yaml-language-server: $schema={shipped(Path('spaces/schemas') / name).absolute().as_uri()}"
