"""Write a tasks file and a space for your own files."""

import argparse
import os
import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from model.errors import InputError
from model.tasks import TASK_TYPES
from model.wording import printable
from search import cli
from search.utils.formatting import as_duration

if TYPE_CHECKING:
    from model.tasks_file.task_data import TaskData

_FLAG_KEYS = {key: key for key in ("decimal", "skip_labels", "group", "sample_weight", "label_separator", "classes")}
_FLAG_KEYS |= {"time_column": "time", "columns": "columns"}


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("init", __doc__, "tickets.csv --text subject body --label team")
    add = parser.add_argument
    add("files", nargs="+", type=cli.here_or_shipped, metavar="FILE", help="names with dev or test mark those splits")
    add("--text", nargs="+", metavar="COLUMN", help="one or more text columns (default: proposed)")
    add("--label", nargs="+", metavar="COLUMN", help="the label columns, a task each (default: proposed)")
    add("--columns", nargs="+", metavar="COLUMN", help="numbers and categories to read beside the text (default: none)")
    about_type = "the tasks' type (default: proposed); multilabel joins --label's 0/1 columns"
    add("--type", choices=list(TASK_TYPES), help=about_type)
    add("--group", metavar="COLUMN", help="with no dev file, keep all rows of each author or customer on one side")
    add("--time-column", metavar="COLUMN", help="with no dev file, hold out the latest rows by this column")
    add("--sample-weight", metavar="COLUMN", help="a column that says how much each training row counts")
    add("--label-separator", metavar="SIGN", help="what stands between several labels in a cell (default: detected)")
    add("--classes", nargs="+", metavar="LABEL", help="the labels in their order, or the names of numbered tags")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the labels' decimal mark, where 1,250 could be either")
    add("--skip-labels", nargs="*", metavar="LABEL", help='marks for "no label", such as NA; none says all are real')
    add("--encoder", action="append", help="a Hub name or a folder; repeat it to compare several (default: auto)")
    add("--time", type=cli.duration, default="10m", help="how long the search takes, by the wall clock (default: 10m)")
    add("--out", type=Path, default=Path(), metavar="DIR", help="where to write tasks.yaml and space.yaml (default: .)")
    cli.add_reading_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)
    tasks_file = args.out / "tasks.yaml"
    space_file = args.out / "space.yaml"
    for path in (tasks_file, space_file):
        if path.exists():
            raise InputError(f"{path} exists, and init overwrites nothing. Give --out another folder.")

    from model.data.io.tables import splits_in
    from model.tasks_file.files import TaskFiles
    from model.tasks_file.loading import load_together
    from model.tasks_file.spec import parse_tasks
    from search.scaffold.side_columns import side_column_advice
    from search.scaffold.space import load_and_size, named_encoders, space_text
    from search.scaffold.tasks import propose_tasks, search_name, tasks_text

    args.out.mkdir(parents=True, exist_ok=True)
    folder = args.out.resolve()
    files = [split for file in args.files for split in splits_in(file.parent.resolve() / file.name)]
    kind = args.type or ("multilabel" if args.label_separator else None)
    unused = list(filter(None, (args.group, args.time_column, args.sample_weight, *(args.columns or ()))))
    entries = propose_tasks(files, folder, cli.reading_options(args), args.text, args.label, kind, unused)
    given = {key: value for flag, key in _FLAG_KEYS.items() if (value := getattr(args, flag)) not in (None, "")}
    entries = {name: entry | given for name, entry in entries.items()}
    task_files = {name: TaskFiles(spec, folder, name) for name, spec in parse_tasks(entries, "init").items()}
    named = named_encoders(args.encoder or [])
    data, sizing = load_and_size(partial(load_together, task_files), named, args.time)
    encoders = [_as_seen_from(folder, name) for name in named]
    tasks = [item.task for item in data]
    tasks_file.write_text(tasks_text(entries, tasks), encoding="utf-8")
    space_file.write_text(space_text(encoders, sizing, tasks), encoding="utf-8")

    used = [*unused, *(name for task in tasks for name in task.text + task.label)]
    for item in data:
        print(printable("\n  ".join([_describe(item), *side_column_advice(item, used)])), end="\n\n")
    command = f"python -m search.run {shlex.quote(str(space_file))} --name {shlex.quote(search_name(files))}"
    size = f"up to {sizing.trials} trials of {' and '.join(encoders or sizing.encoders)}"
    print(f"Search: {size}, within {sizing.search_time} on {sizing.hardware}.")
    if sizing.refit_seconds:
        print(f"The other {as_duration(sizing.refit_seconds)} let `ensemble` train the best again, on every row.")
    if sizing.is_limited_by_dev:
        print("With so few dev rows, a longer search would only fit noise, so this one may end early.")
    print(f"Wrote {tasks_file} and {space_file}. Edit them if a choice is wrong.\n")
    print(f"Next:\n  {command} --check\n  {command}")
    return cli.DONE


def _describe(data: "TaskData") -> str:
    task = data.task
    spec = data.files.spec
    reads = " + ".join(task.text + task.side_names)
    lines = [f"Task {task.name}: {task.type} of {spec.label!r} ({task.describe_labels()}) from {reads}."]
    lines += [f"{split}: {', '.join(paths)}" for split in ("train", "dev", "test") if (paths := getattr(spec, split))]
    if not data.fold_count:
        lines.append(f"{len(data.train):,} training rows and {len(data.dev):,} dev rows.")
    if task.suggested_metric != task.metric_names[0]:
        lines.append(f"Some labels are rare, so the metric is {task.suggested_metric}.")
    lines += data.notes
    lines += [f"Warning: {warning}" for warning in data.warnings]
    return "\n  ".join(lines)


def _as_seen_from(folder: Path, encoder: str) -> str:
    is_relative_folder = Path(encoder).is_dir() and not Path(encoder).is_absolute()
    return os.path.relpath(Path(encoder).resolve(), folder) if is_relative_folder else encoder


if __name__ == "__main__":
    cli.exit_with(main)
