"""Combine a search's best trials into one model folder."""

import argparse
import json
import sys
from pathlib import Path

from search import cli


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("ensemble", __doc__, "--top 3 --out my-model")
    add = parser.add_argument
    add("--top", type=cli.positive, default=3, metavar="N", help="the number of members (default: 3)")
    add("--name", help="the search (default: the one run last)")
    add("--method", choices=["vote", "mean"], default="vote", help="majority vote (the default) or mean probability")
    add("--out", type=Path, metavar="DIR", help="the model folder to write (default: runs/NAME/ensemble)")
    add("--json", action="store_true", help="print one JSON object in place of the table")
    cli.add_record_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)

    from search.display.ensemble import print_ensemble
    from search.selection import build_ensemble
    from search.tracking import Tracking

    search = Tracking(args.tracking_uri, create=False).find_search(args.name)
    ensemble = build_ensemble(search, args.top, args.method, args.out or args.runs_dir / search.name / "ensemble")
    if len(ensemble.members) < args.top:
        print(f"Only {len(ensemble.members)} of the {args.top} trials asked for have weights.", file=sys.stderr)
    if args.json:
        print(json.dumps(ensemble.summary() | {"folder": str(ensemble.folder)}))
        print(ensemble.verdict(), file=sys.stderr)
    else:
        print_ensemble(ensemble)
    return cli.DONE


if __name__ == "__main__":
    cli.exit_with(main)
