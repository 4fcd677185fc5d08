"""Combine a search's best trials into one model folder."""

import argparse
import json
import logging
from pathlib import Path

from search import api, cli

logger = logging.getLogger("search.ensemble")  # `python -m` makes `__name__` "__main__"


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("ensemble", __doc__, "--top 3 --out my-model")
    add = parser.add_argument
    add("--top", type=cli.positive, metavar="N", help="the most members (default: 3, or no limit for greedy and stack)")
    add("--name", help="the search (default: the one run last)")
    add(
        "--method",
        choices=["vote", "mean", "greedy", "stack"],
        help="majority vote of trials, mean probability, or weights fitted to the metric or to squared error (default: "
        "vote, or with no --top and no --per-task, the rule that the space names, or else a stack of up to three)",
    )
    add("--per-task", action="store_true", help="choose each task's members separately")
    add("--out", type=Path, metavar="DIR", help="the model folder to write (default: runs/NAME/ensemble)")
    add("--no-test", action="store_true", help="leave labelled test files unscored, while you compare rules")
    add("--register", metavar="NAME", help="put the model in MLflow's registry under this name")
    add("--json", action="store_true", help="print one JSON object in place of the table")
    add(
        "--refit",
        action=argparse.BooleanOptionalAction,
        help="train the chosen trials again, on the training and dev rows together (default: as the space's rule says)",
    )
    add("--max-latency", type=float, metavar="MS", help="the most milliseconds for one row, as timed on this machine")
    add("--max-size", type=float, metavar="MB", help="the most megabytes of weights")
    add("--no-calibration", action="store_true", help="keep the members' mean probabilities as they are")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--precision", type=float, metavar="P", help="abstain on unsure rows, until this share of answers is right")
    add("--out-of-scope", metavar="LABEL", help="the class for texts that fit no other; unsure rows get it too")
    add("--out-of-scope-texts", type=Path, metavar="FILE", help="texts that fit no class; abstain on ones like them")
    about_share = "the share of texts in use that fit no class (default: as in the rows that set the threshold)"
    parser.add_argument("--out-of-scope-share", type=float, metavar="SHARE", help=about_share)
    cli.add_import_argument(parser)
    parser.add_argument("--device", help="where --max-latency is timed, such as cuda:1 (default: search.serve_on)")
    cli.add_record_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)

    from search.cli.summary import print_ensemble, print_next
    from search.results.confidence import Finishing
    from search.results.search import default_out, given_rule
    from search.results.wording import verdict
    from search.storage.tracking import without_password

    cli.run_imports(args)
    search = api.load(args.name, runs_dir=args.runs_dir, tracking_uri=args.tracking_uri)
    folder = args.out or default_out(args.runs_dir, search.name, "ensemble")
    rule = given_rule(args.method, args.top, args.per_task)
    finishing = Finishing(
        calibrate=not args.no_calibration,
        precision=args.precision,
        out_of_scope=args.out_of_scope,
        out_of_scope_texts=args.out_of_scope_texts,
        out_of_scope_share=args.out_of_scope_share,
        refit=args.refit,
    )
    ensemble = search.write_ensemble(
        rule,
        folder,
        not args.no_test,
        args.register,
        finishing,
        max_latency=args.max_latency,
        max_size=args.max_size,
        device=args.device,
    )
    if not args.json:
        print_ensemble(ensemble, folder)
    model_uri = search.log_ensemble(ensemble, folder, args.register)
    if args.json:
        print(json.dumps(ensemble.summary() | {"folder": str(folder), "model_uri": model_uri}))
        logger.info(verdict(ensemble))
    else:
        print_next(ensemble, folder, model_uri, args.tracking_uri and without_password(args.tracking_uri), args.imports)
    return cli.DONE


if __name__ == "__main__":
    cli.exit_with(main)
