"""Pick the rows of an unlabelled file that are most worth labelling."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import model
from model.errors import InputError
from search import cli
from search.cli.log import SlowProgress

_ROWS_AT_ONCE = 2_000


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("suggest", __doc__, "my-model unlabelled.csv --count 100 --out next.csv")
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL_DIR", help="a folder written by search.ensemble")
    add("file", type=cli.here_or_shipped, metavar="FILE", help="rows to choose from, in any format that predict reads")
    add("--count", type=cli.positive, default=100, metavar="N", help="how many rows to pick (default: 100)")
    add("--task", help="the task to label for; a model with one task needs none")
    add("--out", type=Path, required=True, metavar="OUT.csv", help="a .csv, .tsv, .jsonl, .parquet or .xlsx file")
    add("--text", nargs="+", metavar="COLUMN", help="the text columns, if they are named otherwise than in training")
    cli.add_import_argument(parser)
    cli.add_device_argument(parser)
    cli.add_runs_argument(parser)
    cli.add_reading_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)
    cli.run_imports(args)

    import numpy as np

    from model.data.io.tables import Table
    from model.suggestion import check_count
    from search.cli.prediction_file import check_new_target, text_columns, write_frame
    from search.space.stored_rows import find_seen_rows

    check_count(args.count)
    table = Table(args.file, cli.reading_options(args))
    check_new_target(args.out)
    predictor = model.load(args.model, args.device)
    task = predictor.task(args.task)
    columns = text_columns(task, table, args.text) + task.side_names
    if table.id_column and table.id_column not in map(table.find, columns):
        columns.append(table.id_column)
    seen = find_seen_rows(args.model, args.runs_dir)
    labelled = np.concatenate([seen.get(f"{split}/{task.name}", np.empty(0, np.int64)) for split in ("train", "dev")])
    progress = SlowProgress()
    total = table.count()

    def chunks() -> Iterator[list[tuple[str, ...]]]:
        for number, rows in enumerate(table.rows(columns, _ROWS_AT_ONCE, strip=False)):
            progress("Reading rows", number * _ROWS_AT_ONCE, total)
            yield rows

    rows = predictor.suggest_among(task, columns, chunks(), args.count, labelled)
    if rows.empty:
        raise InputError(f"{args.file} has no row with a text that the model's search has not labelled already.")
    write_frame(args.out, rows)
    short = " The others are empty, copies or labelled already." if len(rows) < min(args.count, total) else ""
    print(f"Wrote {len(rows):,} of the {total:,} rows to {args.out}. `row` counts from 0.{short}")
    return cli.DONE


if __name__ == "__main__":
    cli.exit_with(main)
