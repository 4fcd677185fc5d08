"""Rank a search's training rows by how probably their labels are wrong."""

import argparse
from pathlib import Path

from model.wording import printable
from search import api, cli

_SHOWN = 5


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("labels", __doc__, "--name tickets --out suspects.csv")
    add = parser.add_argument
    add("--name", help="the search (default: the one run last)")
    add("--task", help="the task to check; a search with one task needs none")
    add("--out", type=Path, required=True, metavar="OUT.csv", help="a .csv, .tsv, .jsonl, .parquet or .xlsx file")
    cli.add_import_argument(parser)
    cli.add_record_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)
    cli.run_imports(args)

    from search.cli.prediction_file import check_new_target, write_frame
    from search.cli.tables import new_console, new_table
    from search.utils.formatting import shortened

    check_new_target(args.out)
    rows = api.load(args.name, runs_dir=args.runs_dir, tracking_uri=args.tracking_uri).labels(args.task)
    write_frame(args.out, rows)
    first = rows.drop(columns="conflict").head(_SHOWN).round(3)
    cells = [[shortened(" ".join(str(cell).split()), 60) for cell in row] for row in first.itertuples(index=False)]
    new_console().print(new_table(list(first), cells), "")
    for note in rows.attrs["notes"]:
        print(printable(note))
    print(f"Wrote {len(rows):,} rows to {args.out}, the most suspect first. `row` counts from 0.")
    return cli.DONE


if __name__ == "__main__":
    cli.exit_with(main)
