"""Write a model folder as ONNX, and check it against PyTorch."""

import argparse
from pathlib import Path

import model
from search import cli


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("export", __doc__, "my-model --out my-onnx")
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL_DIR", help="a folder written by search.ensemble or search.distill")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    cli.add_import_argument(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)
    cli.run_imports(args)

    from model.export.folder import ExportFailed, export
    from model.predictor import refuse_few_shot

    predictor = model.load(args.model, "cpu")
    refuse_few_shot(predictor.tasks.values())
    try:
        differences = export(predictor, args.out)
    except ExportFailed as error:
        raise cli.SearchError(f"{error} Nothing was written.") from error
    for task, difference in differences.items():
        print(f"{task}: onnxruntime matches PyTorch to within {difference:.1e}")
    print(f"Wrote {args.out}. Its onnx_predict.py runs it with onnxruntime and tokenizers alone.")
    return cli.DONE


if __name__ == "__main__":
    cli.exit_with(main)
