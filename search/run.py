"""Run a search, or resume or extend the one with the same name."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

from model.errors import InputError
from search import api, cli
from search.cli.interrupts import COMMAND_SIGNALS, Interrupts, pausing_if_output_closes
from search.utils.errors import SearchError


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
    add("--warm-start", metavar="NAME", help="try the three best configurations of this earlier search first")
    add("--check", action="store_true", help="check the space and the data, print them and stop")
    add("--address", metavar="RAY", help="an existing Ray cluster (default: $RAY_ADDRESS, or start a local one)")
    add("--storage", metavar="URI", help="a folder or s3:// address for weights (default: MLflow's artifact store)")
    add("--prune", action="store_true", help="delete the stored weights that a lowered search.keep has no room for")
    add("--rebuild-records", action="store_true", help="fill a new MLflow store from the search's folder")
    cli.add_import_argument(parser)
    cli.add_record_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)
    if args.space is None and args.name is None:
        raise InputError("Give a space file, such as spaces/quick.yaml, or the --name of a search to resume.")
    args.name = args.space.stem if args.name is None else args.name
    interrupts = Interrupts(COMMAND_SIGNALS)
    with interrupts.listening(), pausing_if_output_closes():
        cli.run_imports(args)
        return _check(args) if args.check else _run(args, interrupts)


def _what_to_search(args: argparse.Namespace) -> dict[str, Any]:
    flags = ("tasks", "space", "trials", "data_dir", "runs_dir", "tracking_uri", "warm_start")
    return {"overrides": args.set} | {flag: getattr(args, flag) for flag in flags}


def _check(args: argparse.Namespace) -> int:
    from search.cli.check import print_check
    from search.scaffold.request import Changes, Location, Request

    request = Request(
        location=Location(name=args.name, runs_dir=args.runs_dir, tracking_uri=args.tracking_uri),
        tasks=args.tasks,
        space=args.space,
        data_dir=args.data_dir,
        changes=Changes(trials=args.trials, overrides=args.set),
        warm_start=args.warm_start,
    )
    print_check(request.load())
    return cli.DONE


def _run(args: argparse.Namespace, interrupts: Interrupts) -> int:
    how = {flag: getattr(args, flag) for flag in ("address", "storage", "prune", "rebuild_records")}
    search = api.tune(**_what_to_search(args), **how, name=args.name, time=args.time_limit, pause=interrupts)

    from search.cli.summary import print_summary

    outcome = search.outcome
    assert outcome
    gains: list[str] = []
    page = None
    if not outcome.unsent:
        with suppress(SearchError):  # MLflow may have gone down just now, and the search itself is safe
            page = search.runs_page
            gains = search.describe_gains() if outcome.is_complete and not outcome.inputs.plan.is_ablation else []
    print_summary(
        outcome.inputs,
        outcome.records,
        search.name,
        args.tracking_uri,
        args.runs_dir,
        imports=args.imports,
        baselines=outcome.baselines,
        gains=gains,
        time_is_up=outcome.time_is_up,
        is_out_of_patience=outcome.is_out_of_patience,
        runs_page=page,
    )
    if interrupts.is_requested:
        return cli.INTERRUPTED
    return cli.DONE if (outcome.is_complete or outcome.timed_out) and not outcome.unsent else cli.FAILED


if __name__ == "__main__":
    cli.exit_with(main)
