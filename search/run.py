"""Run a search, or resume or extend the one with the same name."""

import argparse
import time
from pathlib import Path

from model.errors import InputError
from search import cli
from search.interrupts import Interrupts


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("run", __doc__, "spaces/quick.yaml --tasks my-tasks.yaml --set trial.steps=500")
    add = parser.add_argument
    about_space = "a YAML file that says what to try; left out, --name resumes with the space that it stored"
    add("space", type=cli.here_or_shipped, nargs="?", metavar="SPACE", help=about_space)
    add("--tasks", type=cli.here_or_shipped, metavar="FILE", help="a tasks file, in place of the space's")
    add("--data-dir", type=Path, metavar="DIR", help="what data paths are relative to (default: the tasks file)")
    add("--name", help="the search's name (default: the space file's)")
    add("--trials", type=cli.positive, metavar="N", help="the number of trials in all")
    add("--time-limit", type=cli.duration, metavar="TIME", help="pause after this long, such as 45m or 2h")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="replace one key of the space; repeatable")
    add("--check", action="store_true", help="check the space and the data, print them and stop")
    add("--address", metavar="RAY", help="an existing Ray cluster (default: $RAY_ADDRESS, or start a local one)")
    add("--storage", metavar="URI", help="a folder or s3:// address for weights (default: MLflow's artifact store)")
    add("--prune", action="store_true", help="delete the stored weights that a lowered search.keep has no room for")
    add("--rebuild-records", action="store_true", help="fill a new MLflow store from the search's folder")
    cli.add_record_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    started = time.monotonic()
    args = arguments().parse_args(argv)
    if args.space is None and args.name is None:
        raise InputError("Give a space file, such as spaces/quick.yaml, or the --name of a search to resume.")
    interrupts = Interrupts()
    with interrupts.listening():
        return _run(args, None if args.time_limit is None else started + args.time_limit, interrupts)


def _run(args: argparse.Namespace, deadline: float | None, interrupts: Interrupts) -> int:
    from model.reading import LATEST_READING
    from search.display.check import print_check
    from search.engine.folder import SearchFolder
    from search.inputs import load_inputs
    from search.space.file import load_space
    from search.stored_space import load_stored_space

    name = args.space.stem if args.name is None else args.name
    if args.space:
        space, data_dir = load_space(args.space, args.set, args.tasks, args.trials), None
    else:
        folder = SearchFolder(args.runs_dir, name)
        space, data_dir = load_stored_space(folder, args.tracking_uri, args.set, args.tasks, args.trials)
    reading = SearchFolder(args.runs_dir, name).reading if (args.runs_dir / name).is_dir() else LATEST_READING
    inputs = load_inputs(space, args.data_dir or data_dir, reading)
    if args.check:
        print_check(inputs)
        return cli.DONE

    from search.engine.session import Options, run_search

    places = args.runs_dir, args.address, args.tracking_uri, args.storage
    return run_search(inputs, Options(name, *places, deadline, args.prune, args.rebuild_records), interrupts)


if __name__ == "__main__":
    cli.exit_with(main)
