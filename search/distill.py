"""Train one model to give an ensemble's answers."""

import argparse
from functools import partial
from pathlib import Path

from search import cli
from search.cli.log import log_step


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("distill", __doc__, "my-model --out my-student --unlabelled more-reviews.csv")
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL_DIR", help="the teacher: a folder written by search.ensemble")
    add("--out", type=Path, required=True, metavar="DIR", help="the model folder to write")
    add("--encoder", help="the student's encoder: a Hub name or a folder (default: go on from the best member)")
    add(
        "--unlabelled",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="more text, for each task whose text columns it has; repeatable",
    )
    add("--steps", type=cli.positive, metavar="N", help="the length of training (default: the best member's)")
    add("--lr", help="the peak learning rate (default: the best member's, or one that suits --encoder)")
    add("--tasks", type=cli.here_or_shipped, metavar="FILE", help="the tasks file (default: the search's)")
    add("--data-dir", type=Path, metavar="DIR", help="what its data paths are relative to (default: the search's)")
    cli.add_import_argument(parser)
    cli.add_device_argument(parser)
    cli.add_tracking_argument(parser)
    cli.add_runs_argument(parser)
    cli.add_reading_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)
    cli.run_imports(args)

    import model
    from model import bundle
    from model.config import TrialConfig
    from model.encoder.pretrained import load_pretrained
    from model.errors import InputError
    from model.predictor import Predictor, refuse_few_shot
    from model.training.distillation import as_model, build_distiller, examples_shown, new_student
    from model.training.trainer import TrainingFailed
    from search.cli.summary import log_distillation_start, print_student
    from search.cli.tables import scored_split
    from search.results.distillation import measure_on_dev, read_unlabelled, teachers_data

    teacher = model.load(args.model, args.device)
    refuse_few_shot(teacher.tasks.values())
    source = args.model.resolve()
    target = args.out.resolve()
    if source.is_relative_to(target) or target.is_relative_to(source):
        raise InputError(f"--out {args.out} would replace the teacher, or part of it. Choose a new folder.")
    bundle.check_replaceable(args.out)
    data = teachers_data(teacher, args.model, args.tasks, args.data_dir, args.tracking_uri, args.runs_dir)
    unlabelled = read_unlabelled(args.unlabelled, cli.reading_options(args), data)
    pretrained = load_pretrained(args.encoder) if args.encoder else None
    settings = {"encoder": args.encoder, "lr": pretrained.usual_lr} if pretrained else {}
    given = {key: value for key in ("steps", "lr") if (value := getattr(args, key)) is not None}
    settings |= {key: TrialConfig.check(key, value, f"--{key}") for key, value in given.items()}
    student = new_student(teacher, pretrained, settings)

    log_distillation_start(unlabelled, examples_shown(student.network.config, data, unlabelled))
    trainer = build_distiller(teacher, student, data, unlabelled)
    try:
        trainer.fit(lambda evaluation: log_step(evaluation, trainer.steps, list(teacher.tasks.values())))
    except TrainingFailed as error:
        raise cli.SearchError(f"The student is of no use: {error}.") from error
    as_model(student, teacher, data).save(args.out)
    measure = partial(measure_on_dev, data=data)
    print_student(
        measure(teacher),
        measure(Predictor(teacher.networks()[:1])),
        measure(Predictor([student])),
        data,
        split=scored_split(teacher),
    )
    print(f"Wrote {args.out}")
    return cli.DONE


if __name__ == "__main__":
    cli.exit_with(main)
