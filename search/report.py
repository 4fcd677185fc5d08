"""Write one HTML page on a search: how real its score is, what mattered and where the model fails."""

import argparse
from pathlib import Path

from model.errors import InputError
from search import api, cli


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("report", __doc__, "--name quick --out report.html")
    add = parser.add_argument
    add("--name", help="the search (default: the one run last)")
    add("--out", type=Path, metavar="FILE.html", help="the page to write (default: runs/NAME/report.html)")
    cli.add_import_argument(parser)
    cli.add_record_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)
    if args.out and (args.out.is_dir() or args.out.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"--out {args.out}: name a file that ends in .html.")

    from search.results.search import default_out

    cli.run_imports(args)
    search = api.load(args.name, runs_dir=args.runs_dir, tracking_uri=args.tracking_uri)
    written = search.report(args.out or default_out(args.runs_dir, search.name, "report.html"))
    print(f"Wrote {written}")
    return cli.DONE


if __name__ == "__main__":
    cli.exit_with(main)
