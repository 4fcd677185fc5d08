"""Write one HTML page on a search: how real its score is, what mattered and where the model fails."""

import argparse
import sys
from pathlib import Path

from model.errors import InputError
from search import cli
from search.default_out import default_out


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("report", __doc__, "--name quick --out report.html")
    add = parser.add_argument
    add("--name", help="the search (default: the one run last)")
    add("--out", type=Path, metavar="FILE.html", help="the page to write (default: runs/NAME/report.html)")
    cli.add_record_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)
    if args.out and (args.out.is_dir() or args.out.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"--out {args.out}: name a file that ends in .html.")

    from model.files import atomic
    from search.display.waiting import Waiting
    from search.reporting.page import render
    from search.tracking import Tracking

    search = Tracking(args.tracking_uri, create=False).find_search(args.name)
    out = args.out or default_out(args.runs_dir, search.name, "report.html")
    page = render(search, Waiting())
    with atomic(out) as draft:
        draft.write_text(page, encoding="utf-8")
    print(f"Wrote {out}")
    try:
        search.log_text(page, "report.html")
    except cli.SearchError as error:
        print(f"The report is written, but {error}", file=sys.stderr)
    return cli.DONE


if __name__ == "__main__":
    cli.exit_with(main)
