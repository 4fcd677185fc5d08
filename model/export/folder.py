"""Writes a folder of ONNX files, with 32-bit or 8-bit weights, and checks it against PyTorch."""

import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic
from tokenizers import Tokenizer

from model.bundle import TOKENIZER, Member
from model.data.examples import Examples
from model.data.ragged import flat, ragged
from model.export import EXTERNAL_DATA, FORMAT, MANIFEST, RUNNER, ExportFailed, check_exportable, onnx_predict
from model.export.differences import probe_batches
from model.export.graph import without_log_warnings, write_graph
from model.export.onnx_predict import OnnxModel
from model.objectives import metrics
from model.predictor import Predictor
from model.tasks.base import Task
from model.tasks.capabilities import WordLevel
from model.tfidf import MOST_CHARACTERS, TOKEN, Tfidf
from model.utils.files import atomic, write_json

TOLERANCE = 1e-3

MOST_ROWS = 5_000
_ROWS_IN_TURN = 50


def export(predictor: Predictor, folder: Path, fuses_attention: bool = False) -> dict[str, float]:
    """Write an ONNX graph for each task and member to `folder`, and check each against PyTorch.

    Returns each task's largest difference, in probability or in standard deviations of the labels. With
    `fuses_attention`, the graphs are a little faster, and run in onnxruntime alone.
    """
    check_exportable(folder)
    with atomic(folder) as draft:
        tasks: dict[str, dict[str, Any]] = {}
        for name, task in predictor.tasks.items():
            indices = predictor.task_members[name]
            written = {
                index: _write(predictor, index, task, draft, fuses_attention) for index in dict.fromkeys(indices)
            }
            tasks[name] = task.export_entry()
            tasks[name]["needs_every_text"] = not task.can_read(["a text", ""])
            tasks[name]["members"] = [written[index] for index in indices]
        write_json(draft / MANIFEST, FORMAT, {"method": predictor.method, "tasks": tasks})
        shutil.copy(onnx_predict.__file__, draft / RUNNER)
        return {name: _check(predictor, task, draft) for name, task in predictor.tasks.items()}


def _write(predictor: Predictor, index: int, task: Task, folder: Path, fuses_attention: bool) -> dict[str, Any]:
    """Write one member's graph and tokenizer for a task, and return its entry in the manifest."""
    member = predictor.members[index]
    place = f"member-{index + 1}/" if len(predictor.members) > 1 else ""
    (folder / place).mkdir(parents=True, exist_ok=True)
    if isinstance(member, Tfidf):
        np.savez(folder / place / f"{task.name}.npz", **vars(member.weights[task.name]))
        return {"tfidf": f"{place}{task.name}.npz", "token": TOKEN, "characters": MOST_CHARACTERS} | _scale(task)
    tokenizer = Tokenizer.from_str(member.vocabulary.json)
    tokenizer.enable_truncation(member.network.max_length)
    tokenizer.enable_padding(pad_id=member.network.encoder.shape.pad_token_id or 0)
    tokenizer.save(str(folder / place / TOKENIZER))
    try:
        write_graph(member.network, task.name, folder / place / f"{task.name}.onnx", fuses_attention)
    except (RuntimeError, AttributeError, TypeError, IndexError) as error:
        raise ExportFailed(f"The task {task.name} can't be traced: {' '.join(str(error).split())[:300]}") from error
    reads = "pairs" if task.paired and not member.network.head(task.name).pair.apart else "texts"
    entry: dict[str, Any] = {"graph": f"{place}{task.name}.onnx", "tokenizer": place + TOKENIZER, "reads": reads}
    if member.network.reads_both_orders(task.name):
        entry["orders"] = "both"
    long_text = "words" if isinstance(task, WordLevel) else member.network.config.long_text
    if long_text != "start":
        entry |= {"long_text": long_text, "template": asdict(member.vocabulary.template)}
    return entry


def _scale(task: Task) -> dict[str, Any]:
    """What turns a regression's z-scores into its own units."""
    return {} if task.classes else task.model_dump(include={"mean", "deviation", "low", "high"})


def _check(predictor: Predictor, task: Task, folder: Path) -> float:
    """The largest difference between ONNX and PyTorch on test batches. Raises `ExportFailed` above `TOLERANCE`."""
    exported = OnnxModel(folder)
    worst = 0.0
    members = predictor.members_of(task)
    for examples in chain.from_iterable(probe_batches(member, task) for member in _one_of_each_kind(members)):
        texts = list(map(task.input_of, examples))
        expected = [flat(_outputs_in_fp32(member, task, texts)) for member in members]
        try:
            given = [text for (text,) in examples] if isinstance(task, WordLevel) else examples
            difference = np.abs(exported.outputs(given, task.name) - expected).max() / task.deviation
        except Exception as error:  # onnxruntime's errors share no base class
            raise ExportFailed(f"onnxruntime can't run the task {task.name}: {str(error)[:300]}") from error
        if not difference <= TOLERANCE:
            raise ExportFailed(f"On the task {task.name}, ONNX differs from PyTorch by {difference:.2g}.")
        worst = max(worst, float(difference))
    return worst


def _one_of_each_kind(members: list[Member | Tfidf]) -> list[Member | Tfidf]:
    return list({type(member): member for member in reversed(members)}.values())


def _outputs_in_fp32(member: Member | Tfidf, task: Task, texts: list[tuple[str, ...]]) -> np.ndarray:
    if isinstance(member, Tfidf):
        return member.weights[task.name].predict(task, texts)
    return member.network.predict(task.name, member.vocabulary.encode_for(task, texts, None), "fp32")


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
        original = Path(scratch, "fp32")
        fused = Path(scratch, "fused")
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
    texts = dev.inputs if dev else [row for batch in probe_batches(predictor.members[0], task) for row in batch[1:]]
    rows: Sequence[Any] = [[text.split(" ")] for text, *_ in texts] if isinstance(task, WordLevel) else texts
    if side := task.side:  # the runner reads fewer ways of writing a number
        count = len(side.columns)
        rows = [[*row[:-count], *side.as_values(row[-count:])] for row in texts]
    models = list(map(OnnxModel, folders))
    seconds = np.zeros(len(folders))
    outputs: list[list[np.ndarray]] = [[] for _ in folders]
    for exported in models:
        exported.outputs_of_cells(rows[:1], task.name)  # loads the graphs
    for start in range(0, len(rows), _ROWS_IN_TURN):
        for index, exported in enumerate(models):
            started = time.perf_counter()
            outputs[index] += [
                exported.outputs_of_cells([row], task.name) for row in rows[start : start + _ROWS_IN_TURN]
            ]
            seconds[index] += time.perf_counter() - started

    def score(by_row: list[np.ndarray]) -> float | None:
        by_member = [
            ragged(own) if isinstance(task, WordLevel) else np.concatenate(own) for own in zip(*by_row, strict=True)
        ]
        return metrics.score_or_zero(task, task.combine(by_member, predictor.method), dev.labels) if dev else None

    names = f"{task.name}.onnx", f"{task.name}.onnx{EXTERNAL_DATA}", f"{task.name}.npz"
    sizes = (sum(file.stat().st_size for file in folder.rglob("*") if file.name in names) for folder in folders)
    found = zip(outputs, 1000 * seconds / len(rows), sizes, strict=True)
    return [Measured(len(rows), score(own), float(milliseconds), size) for own, milliseconds, size in found]
