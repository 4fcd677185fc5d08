"""Run a search, or resume or extend the one with the same name."""

import argparse
import signal
import time
from pathlib import Path

from search import cli


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("run", __doc__, "spaces/quick.yaml --tasks my-tasks.yaml --set trial.steps=500")
    add = parser.add_argument
    add("space", type=cli.here_or_shipped, metavar="SPACE", help="a YAML file that says what to try")
    add("--tasks", type=cli.here_or_shipped, metavar="FILE", help="a tasks file, in place of the space's")
    add("--data-dir", type=Path, metavar="DIR", help="what data paths are relative to (default: the tasks file)")
    add("--name", help="the search's name (default: the space file's)")
    add("--trials", type=cli.positive, metavar="N", help="the number of trials in all")
    add("--time-limit", type=cli.duration, metavar="TIME", help="pause after this long, such as 45m or 2h")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="replace one key of the space; repeatable")
    add("--check", action="store_true", help="check the space and the data, print them and stop")
    add("--address", metavar="RAY", help="an existing Ray cluster (default: $RAY_ADDRESS, or start a local one)")
    add("--storage", metavar="URI", help="a folder or s3:// address for weights (default: MLflow's artifact store)")
    cli.add_record_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    started = time.monotonic()
    args = arguments().parse_args(argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    from search.display.check import print_check
    from search.inputs import load_inputs
    from search.space.file import load_space

    space = load_space(args.space, args.set, args.tasks, args.trials)
    inputs = load_inputs(space, args.data_dir)
    if args.check:
        print_check(inputs)
        return cli.DONE

    from search.engine.session import Options, run_search

    deadline = None if args.time_limit is None else started + args.time_limit
    name = args.space.stem if args.name is None else args.name
    return run_search(inputs, Options(name, args.runs_dir, args.address, args.tracking_uri, args.storage, deadline))


if __name__ == "__main__":
    cli.exit_with(main)
