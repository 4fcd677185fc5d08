"""Quantises an ONNX export to 8-bit integers, and measures what that gains and costs."""

import shutil
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic

from model.data.examples import Examples
from model.data.ragged import ragged
from model.export.folder import export
from model.export.graph import without_log_warnings
from model.export.onnx_predict import OnnxModel
from model.export.probes import probe_batches
from model.export.replacing import EXTERNAL_DATA, check_exportable
from model.objectives import metrics
from model.predictor import Predictor
from model.tasks import Task
from model.utils.files import atomic

MOST_ROWS, _ROWS_IN_TURN = 5_000, 50


@dataclass(frozen=True)
class Measured:
    """One export's results on one task, a row at a time."""

    rows: int
    score: float | None
    """None where there were no dev rows."""
    milliseconds: float
    """The mean for a row, from its text."""
    bytes: int


def export_int8(predictor: Predictor, folder: Path, dev: Mapping[str, Examples]) -> dict[str, list[Measured]]:
    """As `export`, with 8-bit weights. Returns the fp32 and then the int8 results of each task, on its `dev` rows."""
    check_exportable(folder)
    with atomic(folder) as draft, tempfile.TemporaryDirectory(dir=draft.parent) as scratch:
        original, fused = Path(scratch, "fp32"), Path(scratch, "fused")
        export(predictor, original)
        export(predictor, fused, fuses_attention=True)  # once the products are quick, small operators count
        fp32_weights = shutil.ignore_patterns(f"*.onnx{EXTERNAL_DATA}")
        shutil.copytree(fused, draft, ignore=fp32_weights, copy_function=_copy_quantised)
        return {
            name: _compare(predictor, task, dev.get(name), [original, draft]) for name, task in predictor.tasks.items()
        }


def _copy_quantised(source: str, target: str) -> None:
    if not source.endswith(".onnx"):
        shutil.copy(source, target)
        return
    graph = onnx.load(source)
    del graph.graph.value_info[:]  # the quantiser transposes weights, and would then trip over their old shapes
    with without_log_warnings():  # it advises a step that the exporter has taken
        # Seven bits of range keep CPUs without VNNI from overflowing their 16-bit sums.
        settings: dict[str, Any] = {"per_channel": True, "reduce_range": True, "weight_type": QuantType.QInt8}
        settings["extra_options"] = {"DefaultTensorType": onnx.TensorProto.FLOAT}  # for what follows a fused operator
        quantize_dynamic(graph, target, op_types_to_quantize=["MatMul", "Gather"], **settings)


def _compare(predictor: Predictor, task: Task, dev: Examples | None, folders: list[Path]) -> list[Measured]:
    """The exports take turns, so that a busy machine slows both alike."""
    dev = dev and dev.at_most(MOST_ROWS)
    texts = dev.texts if dev else [each for batch in probe_batches(predictor.members[0], task) for each in batch[1:]]
    rows = [[text.split(" ")] for text, *_ in texts] if task.per_word else texts
    models, seconds = list(map(OnnxModel, folders)), np.zeros(len(folders))
    outputs: list[list[np.ndarray]] = [[] for _ in folders]
    for each in models:
        each.outputs_of_cells(rows[:1], task.name)  # loads the graphs
    for start in range(0, len(rows), _ROWS_IN_TURN):
        for index, each in enumerate(models):
            started = time.perf_counter()
            outputs[index] += [each.outputs_of_cells([row], task.name) for row in rows[start : start + _ROWS_IN_TURN]]
            seconds[index] += time.perf_counter() - started

    def score(by_row: list[np.ndarray]) -> float | None:
        by_member = [ragged(own) if task.per_word else np.concatenate(own) for own in zip(*by_row, strict=True)]
        return metrics.score_or_zero(task, task.combine(by_member, predictor.method), dev.labels) if dev else None

    names = f"{task.name}.onnx", f"{task.name}.onnx{EXTERNAL_DATA}"
    sizes = (sum(file.stat().st_size for file in folder.rglob("*") if file.name in names) for folder in folders)
    found = zip(outputs, 1000 * seconds / len(rows), sizes, strict=True)
    return [Measured(len(rows), score(own), float(milliseconds), size) for own, milliseconds, size in found]
