"""Predict a file's rows with a model folder."""

import argparse
import logging
from pathlib import Path

import model
from model.wording import printable
from search import cli

logger = logging.getLogger("search.predict")  # `python -m` makes `__name__` "__main__"


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("predict", __doc__, "runs/demo/ensemble new.csv --task sentiment --out predictions.csv")
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL_DIR", help="a folder written by search.ensemble")
    add("file", type=cli.here_or_shipped, metavar="FILE", help="a CSV, TSV, JSON Lines, Parquet, Excel or CoNLL file")
    add("--task", help="the task to predict; a model with one task needs none")
    add(
        "--out",
        type=Path,
        required=True,
        metavar="OUT.csv",
        help="a .csv, .tsv, .jsonl, .parquet, .xlsx or .conll file",
    )
    add("--text", nargs="+", metavar="COLUMN", help="the text columns, if they are named otherwise than in training")
    add("--explain", action="store_true", help="add the words and columns that drove each answer; it is far slower")
    cli.add_import_argument(parser)
    cli.add_device_argument(parser)
    cli.add_runs_argument(parser)
    cli.add_reading_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)
    cli.run_imports(args)

    from model.data.io.tables import Table
    from search.cli.prediction_file import check_target, predict_file, text_columns
    from search.results.model_data import shift_warnings

    table = Table(args.file, cli.reading_options(args))
    check_target(args.out, args.file)
    predictor = model.load(args.model, args.device)
    task = predictor.task(args.task)
    sample = predict_file(predictor, task, table, text_columns(task, table, args.text), args.out, args.explain)
    for warning in shift_warnings(predictor, task, sample, None, args.file, args.runs_dir):
        logger.warning(printable(f"Warning: {warning}"))
    return cli.DONE


if __name__ == "__main__":
    cli.exit_with(main)
