"""Score a model on a labelled file, or say whether one of two models is really better."""

import argparse
import json
import logging
from pathlib import Path

import model
from model.errors import InputError
from model.wording import printable
from search import cli
from search.cli.log import SlowProgress

logger = logging.getLogger("search.evaluate")  # `python -m` makes `__name__` "__main__"


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("evaluate", __doc__, "my-model last-weeks-model labelled.csv")
    add = parser.add_argument
    add("models", type=Path, nargs="+", metavar="MODEL_DIR", help="a model folder, or two to compare")
    add("file", type=cli.here_or_shipped, metavar="FILE", help="labelled rows, in any format that a search reads")
    add("--task", help="the task to score; a model with one task needs none")
    add("--text", nargs="+", metavar="COLUMN", help="the text columns, if they are named otherwise than in training")
    add("--label", nargs="+", metavar="COLUMN", help="the label column, if it is named otherwise than in training")
    add("--metric", help="the metric (default: the first model's)")
    add("--classes", nargs="+", metavar="LABEL", help="the names of numbered tags")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the labels' decimal mark, where 1,250 could be either")
    add("--skip-labels", nargs="*", metavar="LABEL", help='marks for "no label", such as NA; none says all are real')
    add("--json", action="store_true", help="print one JSON object in place of the tables")
    cli.add_import_argument(parser)
    cli.add_device_argument(parser)
    cli.add_runs_argument(parser)
    cli.add_reading_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)
    if len(args.models) > 2:
        raise InputError("Give one model folder or two, and then one file.")
    cli.run_imports(args)

    from search.cli.evaluation import comparison, print_evaluations
    from search.results.evaluation import evaluate, evaluated_tasks, read_labelled

    predictors = [model.load(folder, args.device) for folder in args.models]
    tasks = evaluated_tasks(predictors, args.task, args.metric)
    given = {key: getattr(args, key) for key in ("text", "label", "classes", "skip_labels")}
    keys = {key: value for key, value in given.items() if value is not None}
    spelled, notes = read_labelled(args.file, tasks, cli.reading_options(args), keys)
    models = list(zip(args.models, predictors, tasks, strict=True))
    found, warnings = evaluate(models, spelled, args.file, args.decimal, SlowProgress(), args.runs_dir)
    for note in notes:
        logger.info(printable(note))
    for warning in warnings:
        logger.warning(printable(f"Warning: {warning}"))
    if not args.json:
        print_evaluations(found, args.file)
        return cli.DONE
    rows = len(found[0].analysis.labels)
    result = {"task": tasks[0].name, "metric": tasks[0].metric_name, "rows": rows, **found[0].summary()}
    if len(found) > 1:
        lead = found[0].lead_over(found[1])
        better = None
        if lead.low > 0:
            better = str(found[0].folder)
        elif lead.high < 0:
            better = str(found[1].folder)
        compared = {"lead": lead.value, "interval": [lead.low, lead.high], "better": better}
        result |= {"other": found[1].summary(), "comparison": compared}
        logger.info(printable(comparison(*found)))
    print(json.dumps(result | {"warnings": warnings}))
    return cli.DONE


if __name__ == "__main__":
    cli.exit_with(main)
