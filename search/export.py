"""Write a model folder as ONNX, or as a folder for transformers or sentence-transformers."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import model
from model.errors import InputError
from search import cli

if TYPE_CHECKING:
    from model.predictor import Predictor
    from model.tasks_file.task_data import TaskData

_DIFFERENCES = "distilled", "long-texts", "no-threshold", "one-member", "pair-order", "token-tags", "unclamped"

logger = logging.getLogger("search.export")  # `python -m` makes `__name__` "__main__"


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("export", __doc__, "my-model --out my-onnx --int8")
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL_DIR", help="a folder written by search.ensemble or search.distill")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    add("--format", choices=["onnx", "transformers", "sentence-transformers"], default="onnx", help="(default: onnx)")
    add("--task", help="the one task to export (default: all for onnx; the other formats hold one)")
    add("--int8", action="store_true", help="for onnx: quantise the weights, and print both speeds and dev scores")
    add(
        "--accept",
        action="append",
        default=[],
        choices=_DIFFERENCES,
        metavar="NAME",
        help=f"a way in which the export may differ from the model; repeatable: {', '.join(_DIFFERENCES)}",
    )
    add("--steps", type=cli.positive, metavar="N", help="for transformers: the length of any distillation")
    add(
        "--tasks", type=cli.here_or_shipped, metavar="FILE", help="the tasks file, for dev rows (default: the search's)"
    )
    add("--data-dir", type=Path, metavar="DIR", help="what its data paths are relative to (default: the search's)")
    cli.add_runs_argument(parser)
    cli.add_import_argument(parser)
    cli.add_device_argument(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)
    for flag, is_given, suited in (("--int8", args.int8, "onnx"), ("--steps", args.steps, "transformers")):
        if is_given and args.format != suited:
            raise InputError(f"{flag} is for --format {suited}.")
    cli.run_imports(args)

    from model.export import ExportFailed, check_exportable
    from model.predictor import refuse_few_shot
    from model.training.trainer import TrainingFailed
    from search.cli import export

    check_exportable(args.out)
    predictor = model.load(args.model, args.device if args.format == "transformers" else "cpu")
    if args.task or args.format != "onnx":
        predictor = predictor.only(predictor.task(args.task).name)
    elif predictor.untrained_tasks:
        logger.warning(f"Leaving out {', '.join(predictor.untrained_tasks)}, which the model was never trained on.")
    refuse_few_shot(predictor.tasks.values())
    try:
        if args.format == "onnx" and not args.int8:
            export.to_onnx(predictor, args.out)
        elif args.format == "onnx":
            export.to_int8(predictor, args.out, _data(predictor, args))
        else:
            task = predictor.task()
            data = _data(predictor, args).get(task.name)
            if args.format == "transformers":
                export.to_transformers(predictor, task, args.out, data, args.steps, args.accept)
            else:
                export.to_sentence_transformers(predictor, task, args.out, data, args.accept)
    except (ExportFailed, TrainingFailed) as error:
        raise cli.SearchError(f"{str(error).rstrip('.')}. Nothing was written.") from error
    return cli.DONE


def _data(predictor: "Predictor", args: argparse.Namespace) -> "dict[str, TaskData]":
    """Each task's data by name. It is empty, with a warning, if the user named none and the search's can't be found."""
    from search.results.model_data import own_data

    try:
        data = own_data(predictor, args.tasks, args.data_dir, args.runs_dir)
        return {item.task.name: item for item in data}
    except InputError as error:
        if args.tasks or args.data_dir:
            raise
        logger.warning(f"There are no dev rows to score the export on. {error}")
        return {}


if __name__ == "__main__":
    cli.exit_with(main)
