"""Writes a folder of ONNX files, and checks it against PyTorch."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from model.bundle import TOKENIZER
from model.data.ragged import flat
from model.data.words import WORD
from model.export import onnx_predict
from model.export.graph import write_graph
from model.export.probes import probe_batches
from model.export.replacing import FORMAT, MANIFEST, RUNNER, ExportFailed, check_exportable
from model.predictor import Predictor
from model.tasks import Task
from model.utils.files import atomic, write_json

TOLERANCE = 1e-3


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
            tasks[name] = {"type": task.type, "text": task.text, "classes": task.classes, **task.tuning}
            if task.labels_are_names:
                tasks[name]["labels"] = task.in_users_type(np.arange(len(task.classes))).tolist()
            tasks[name] |= {"word": WORD} if task.per_word else {}
            tasks[name] |= {"needs_every_text": not task.can_read(["a text", ""])}
            tasks[name]["members"] = [written[index] for index in indices]
        write_json(draft / MANIFEST, FORMAT, {"method": predictor.method, "tasks": tasks})
        shutil.copy(onnx_predict.__file__, draft / RUNNER)
        return {name: _check(predictor, task, draft) for name, task in predictor.tasks.items()}


def _write(predictor: Predictor, index: int, task: Task, folder: Path, fuses_attention: bool) -> dict[str, Any]:
    """Write one member's graph and tokenizer for a task, and return its entry in the manifest."""
    member = predictor.members[index]
    place = f"member-{index + 1}/" if len(predictor.members) > 1 else ""
    (folder / place).mkdir(parents=True, exist_ok=True)
    tokenizer = Tokenizer.from_str(member.vocabulary.json)
    tokenizer.enable_truncation(member.network.max_length)
    tokenizer.enable_padding(pad_id=member.network.encoder.shape.pad_token_id or 0)
    tokenizer.save(str(folder / place / TOKENIZER))
    try:
        write_graph(member.network, task.name, folder / place / f"{task.name}.onnx", fuses_attention)
    except (RuntimeError, AttributeError, TypeError, IndexError) as error:
        raise ExportFailed(f"The task {task.name} can't be traced: {' '.join(str(error).split())[:300]}") from error
    reads = "pairs" if task.paired and not member.network.head(task.name).pair.apart else "texts"
    entry = {"graph": f"{place}{task.name}.onnx", "tokenizer": place + TOKENIZER, "reads": reads}
    entry |= {"orders": "both"} if member.network.reads_both_orders(task.name) else {}
    way = "words" if task.per_word else member.network.config.long_text
    template = asdict(member.vocabulary.template)
    return entry | ({} if way == "start" else {"long_text": way, "template": template})


def _check(predictor: Predictor, task: Task, folder: Path) -> float:
    """The largest difference between ONNX and PyTorch on test batches. Raises `ExportFailed` above `TOLERANCE`."""
    exported, worst = onnx_predict.OnnxModel(folder), 0.0
    members = [predictor.members[index] for index in predictor.task_members[task.name]]
    for examples in probe_batches(members[0], task):
        tokens = (each.vocabulary.encode_for(task, list(map(task.texts_of, examples)), None) for each in members)
        expected = [
            flat(each.network.predict(task.name, own, "fp32")) for each, own in zip(members, tokens, strict=True)
        ]
        try:
            given = [text for (text,) in examples] if task.per_word else examples
            difference = np.abs(exported.outputs(given, task.name) - expected).max() / task.deviation
        except Exception as error:  # onnxruntime's errors share no base class
            raise ExportFailed(f"onnxruntime can't run the task {task.name}: {str(error)[:300]}") from error
        if not difference <= TOLERANCE:
            raise ExportFailed(f"On the task {task.name}, ONNX differs from PyTorch by {difference:.2g}.")
        worst = max(worst, float(difference))
    return worst
