"""Combine a search's best trials into one model folder."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from model.errors import InputError
from search import cli
from search.default_out import default_out


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("ensemble", __doc__, "--top 3 --out my-model")
    add = parser.add_argument
    add("--top", type=cli.positive, metavar="N", help="the most members (default: 3, or every kept trial for greedy)")
    add("--name", help="the search (default: the one run last)")
    add(
        "--method",
        choices=["vote", "mean", "greedy"],
        default="vote",
        help="majority vote (the default), mean probability, or forward selection with replacement",
    )
    add("--per-task", action="store_true", help="choose each task's members separately")
    add("--out", type=Path, metavar="DIR", help="the model folder to write (default: runs/NAME/ensemble)")
    add("--no-test", action="store_true", help="leave labelled test files unscored, while you compare rules")
    add("--register", metavar="NAME", help="put the model in MLflow's registry under this name")
    add("--json", action="store_true", help="print one JSON object in place of the table")
    cli.add_record_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)

    from model.bundle import check_replaceable
    from model.selection.choice import DEFAULT_TOP, Rule
    from search.assembly import write_ensemble
    from search.display import ensemble as display
    from search.display.waiting import Waiting
    from search.selection import select
    from search.tracking import Tracking, Unreadable, check_registry_name

    if args.register is not None:
        check_registry_name(args.register)
    tracking = Tracking(args.tracking_uri, create=False)
    search = tracking.find_search(args.name)
    folder = args.out or default_out(args.runs_dir, search.name, "ensemble")
    check_replaceable(folder)
    servable = [task for task in search.description.tasks if not task.episodes]
    if args.register and not servable:
        raise InputError(
            "--register: a few-shot model has no classes to serve. Use it with `python -m search.fewshot`."
        )
    rule, progress = Rule(args.method, args.top, args.per_task), Waiting()
    while True:  # some damage to weights shows only once they are loaded
        try:
            ensemble = write_ensemble(search, select(search, rule, progress), folder, not args.no_test, progress)
            break
        except Unreadable as damage:
            search.leave_out(damage)
    if args.method != "greedy" and len(ensemble.members) < (asked := args.top or DEFAULT_TOP):
        print(f"Only {len(ensemble.members)} of the {asked} trials asked for have weights.", file=sys.stderr)
    if not args.json:
        display.print_ensemble(ensemble, folder)

    from search.serving import write_package

    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch, "package") if servable else None
        if package:
            write_package(folder, servable, package)
        try:
            model_uri = search.log_ensemble(ensemble.summary(), package, args.register)
        except cli.SearchError as error:
            note = f"The model folder is written, but {error}"
            if args.register:
                raise cli.SearchError(note) from error
            print(note, file=sys.stderr)
            model_uri = None
    if args.json:
        print(json.dumps(ensemble.summary() | {"folder": str(folder), "model_uri": model_uri}))
        print(display.verdict(ensemble), file=sys.stderr)
    else:
        display.print_next(ensemble, folder, model_uri, args.tracking_uri and tracking.shown)
    return cli.DONE


if __name__ == "__main__":
    cli.exit_with(main)
