"""Runs each format of `search.export`, and prints what came of it."""

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

from model.ensemble.top_classes import predict_rows
from model.objectives import metrics
from model.predictor import Predictor
from model.tasks.base import Task
from model.tasks.predictions import Combined
from model.tasks_file.task_data import TaskData
from search.cli.log import log_step
from search.cli.tables import new_console, new_table, scored_split
from search.utils.formatting import format_size

_RUNNER_NOTE = "Its onnx_predict.py runs it with onnxruntime and tokenizers alone."
_CORRELATIONS = "pearson", "spearman"
_SCORED = {"model": "the model", "best member": "its best member", "export": "the export, through pipeline"}


def to_onnx(predictor: Predictor, out: Path) -> None:
    from model.export.folder import export

    for task, difference in export(predictor, out).items():
        print(f"{task}: onnxruntime matches PyTorch to within {difference:.1e}")
    print(f"Wrote {out}. {_RUNNER_NOTE}")


def to_int8(predictor: Predictor, out: Path, data: Mapping[str, TaskData]) -> None:
    from model.export.folder import export_int8

    console = new_console()
    for name, (before, after) in export_int8(predictor, out, {name: item.dev for name, item in data.items()}).items():
        metric = predictor.task(name).metric_name
        rows = f"{after.rows:,} {scored_split(predictor) if data else 'made-up'} rows"
        cells = []
        for kind, measured in (("fp32", before), ("int8", after)):
            score = "" if measured.score is None else f"{measured.score:.4f}"
            cells.append([kind, score, f"{measured.milliseconds:.2f}", format_size(measured.bytes)])
        console.print(f"{name}, on {rows}, one at a time:\n")
        console.print(new_table(["weights", metric, "ms a row", "size"], cells, numeric_from=1))
        speed_up = before.milliseconds / after.milliseconds
        console.print(f"\nOn this machine, int8 runs at {speed_up:.1f} times the speed.\n")
    print(f"Wrote {out}, in int8. {_RUNNER_NOTE}")


def to_transformers(
    predictor: Predictor, task: Task, out: Path, data: TaskData | None, steps: int | None, accepted: Collection[str]
) -> None:
    from model.export.hub_folder import export_transformers

    result = export_transformers(predictor, task, out, data, steps, partial(log_step, tasks=[task]), accepted)
    if result.scores:
        rows = [[_SCORED[name], f"{score:.4f}"] for name, score in result.scores.items()]
        new_console().print(
            new_table([f"{scored_split(predictor)} score of", task.metric_name], rows, numeric_from=1), ""
        )
    print(f"{result.method}\nWrote {out}. Its README.md shows how `transformers.pipeline` runs it.")


def to_sentence_transformers(
    predictor: Predictor, task: Task, out: Path, data: TaskData | None, accepted: Collection[str]
) -> None:
    from model.export.sentence_folder import export_sentence_transformer, pair_cosines, siamese_member

    member = siamese_member(predictor, task)
    split = scored_split(predictor)
    export_sentence_transformer(predictor, task, out, accepted)
    if data:
        own = metrics.score_or_zero(task, predict_rows(predictor, task, data.dev.texts), data.dev.labels)
        print(f"The model's {split} {task.metric_name} is {own:.4f}.")
    if data and (task.ordered or not task.classes):
        cosines = Combined(pair_cosines(member, task, data.dev), None)
        pearson, spearman = (metrics.METRICS[name].score(task, cosines, data.dev.labels) for name in _CORRELATIONS)
        correlations = f"a pearson of {pearson:.4f} and a spearman of {spearman:.4f}"
        print(f"On {split} rows, the exported vectors' cosine has {correlations}.")
    print(f"Wrote {out}. It gives each text's vector, and leaves out the layer that turns two into a prediction.")
