"""Classify a file into classes that a few examples define, with no training."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from search import cli

if TYPE_CHECKING:
    from model.fewshot.classifier import FewShotClassifier


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("fewshot", __doc__, "my-model --support examples.csv new.csv --out predictions.csv")
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model folder, or a pretrained encoder's Hub name or folder")
    add("file", type=cli.here_or_shipped, metavar="FILE", help="the rows to classify")
    add("--support", type=cli.here_or_shipped, required=True, metavar="EXAMPLES", help="labelled rows of each class")
    add("--out", type=Path, required=True, metavar="OUT.csv", help="a .csv, .tsv, .jsonl, .parquet or .xlsx file")
    add("--text", metavar="COLUMN", help="the text column of FILE (default: that of the examples)")
    add("--support-text", metavar="COLUMN", help="the text column of the examples (default: --text, or text)")
    add("--label", default="label", metavar="COLUMN", help="the label column of the examples (default: label)")
    add("--task", help="the few-shot task to use, if the model has several")
    cli.add_import_argument(parser)
    cli.add_device_argument(parser)
    cli.add_reading_arguments(parser, of="FILE")
    cli.add_reading_arguments(parser, "support-", of="EXAMPLES")
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)
    cli.run_imports(args)

    from model.data.io.tables import Table
    from model.fewshot.classifier import FewShotClassifier, checked_support
    from model.fewshot.embedder import open_embedder
    from search.cli.prediction_file import check_target, predict_file, require_columns

    table = Table(args.file, cli.reading_options(args))
    examples = Table(args.support, cli.reading_options(args, "support-"))
    check_target(args.out, args.file, args.support)
    support_text = args.support_text or (args.text if args.text and examples.find(args.text) else "text")
    text = args.text or support_text
    require_columns(examples, [support_text], "--support-text")
    require_columns(examples, [args.label], "--label")
    require_columns(table, [text], "--text")
    rows = [row for chunk in examples.rows([support_text, args.label]) for row in chunk]
    support = checked_support([row[0] for row in rows], [row[1] for row in rows], args.support)
    embedder = open_embedder(args.model, args.task, args.device)
    classifier = FewShotClassifier(embedder, support)
    print(_describe_support(classifier, len(support[1])))
    predict_file(classifier, classifier.task(), table, [text], args.out)
    return cli.DONE


def _describe_support(classifier: "FewShotClassifier", rows: int) -> str:
    """The size of the support set, which has `rows` different rows, and its leave-one-out accuracy."""
    classes = len(classifier.task().classes)
    right, tried = classifier.leave_one_out()
    opening = f"The support has {rows:,} different rows in {classes:,} classes."
    if not tried:
        return f"{opening} With one row a class, there is no leave-one-out accuracy."
    alone = " A class's only row is not tried." if tried < rows else ""
    return f"{opening} Leave-one-out accuracy: {right / tried:.4f} ({right:,} of {tried:,}).{alone}"


if __name__ == "__main__":
    cli.exit_with(main)
