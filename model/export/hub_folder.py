"""Writes one task of a model as a folder that transformers loads with no code of ours."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from model.batching.packing import pack
from model.batching.tokens import word_starts
from model.bundle import Member
from model.data.examples import Examples
from model.data.ragged import ragged
from model.ensemble.top_classes import predict_rows
from model.errors import InputError
from model.export import ExportFailed, check_exportable, listed_export
from model.export.differences import pipeline_differences, probe_batches, require_accepted, why_distilled
from model.export.hub_card import classifier_card
from model.export.hub_model import converted, hub_tokenizer, put_in_users_terms
from model.export.standard_head import obstacle
from model.export.student import StandardNetwork, distilled
from model.objectives import metrics
from model.objectives.metrics import normalised_score, score_or_zero
from model.predictor import Predictor
from model.tasks.base import Task
from model.tasks.capabilities import SingleLabel, WordLevel
from model.tasks.predictions import Combined
from model.tasks_file.task_data import TaskData
from model.training.distillation import as_model
from model.training.trainer import Evaluation

_TOLERANCE = 0.1  # of a logit or a z-score. It catches a wrong conversion; a right one is far closer.

_BATCH_SIZE = 16


@dataclass(frozen=True)
class HubExport:
    method: str
    """A sentence on how the folder's weights came from the model's."""
    scores: dict[str, float]
    """Dev scores, of the `model`, any `best member` and the `export`. Empty without dev rows."""


def export_transformers(
    predictor: Predictor,
    task: Task,
    folder: Path,
    data: TaskData | None,
    steps: int | None = None,
    watch: Callable[[Evaluation, int], None] = lambda evaluation, steps: None,
    accepted: Collection[str] = (),
) -> HubExport:
    """Convert the task if that can be done, or else distil it, which needs its `data`.

    `steps` and `watch` are for `distilled`. `accepted` must name each of the `pipeline_differences`.
    """
    differences = pipeline_differences(predictor, task)
    require_accepted(differences, accepted)
    check_exportable(folder)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    member = predictor.networks(task)[0]
    own = task
    method = "It was converted directly."
    scores = {"model": _dev_score(predictor, data)} if data else {}
    if reason := why_distilled(predictor, task):
        if data is None:
            raise InputError(f"The model {reason}, so it must be distilled, which needs its training data.")
        chosen = distilled(predictor, data, steps, watch)
        outcome = "it was distilled"
        if len(set(predictor.task_members[task.name])) > 1 and not predictor.has_seen_dev:
            best = as_model(member, predictor, [data])
            scores["best member"] = _dev_score(best, data)
            rival = _dev_score(chosen, data)
            is_better = normalised_score(task, scores["best member"]) > normalised_score(task, rival)
            if is_better and not obstacle(member.network, task):
                chosen = best
                outcome = "its best member was converted, as that beat a distilled student"
        member = chosen.networks()[0]
        own = chosen.task(task.name)
        method = f"The model {reason}, so {outcome}."
    with listed_export(folder, "transformers") as draft:
        _write(member, own, draft)
        if data:
            scores["export"] = pipeline_score(draft, task, data.dev)
        card = classifier_card(member, own, method, differences, {} if predictor.has_seen_dev else scores)
        (draft / "README.md").write_text(card, encoding="utf-8")
    return HubExport(method, scores)


def _dev_score(predictor: Predictor, data: TaskData) -> float:
    task = predictor.task(data.task.name)
    return score_or_zero(task, predict_rows(predictor, task, data.dev.texts), data.dev.labels)


def _write(member: Member, task: Task, folder: Path) -> None:
    network = member.network.cpu().eval()
    shape = member.network.encoder.shape
    standard = network.standard if isinstance(network, StandardNetwork) else converted(network, task)
    # We tag a long text in windows. A pipeline would cut it, so it is given all the room that the encoder has.
    tokenizer = hub_tokenizer(
        member.vocabulary, shape, shape.max_tokens if isinstance(task, WordLevel) else network.max_length
    )
    _check(member, task, standard, tokenizer)
    put_in_users_terms(standard, task)
    standard.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@torch.no_grad()
def _check(member: Member, task: Task, standard: Any, tokenizer: Any) -> None:
    network = member.network
    for texts in (task.texts_of(row) for batch in probe_batches(member, task) for row in batch):
        ours = network.read(task.name, pack(member.vocabulary.encode([texts]), network.max_length, network.device))
        theirs = standard(**tokenizer(*texts, truncation=True, max_length=network.max_length, return_tensors="pt"))
        logits = theirs.logits.reshape(-1, ours.scores.shape[1])
        expected = ours.scores
        if not task.classes and not isinstance(network, StandardNetwork):
            expected = (task.outputs(expected)[:, None] - task.mean) / task.deviation  # clamped
        if logits.shape != expected.shape or not (logits - expected).abs().max() <= _TOLERANCE:
            raise ExportFailed(f"On the task {task.name}, transformers' answers differ from the model's own.")


def pipeline_score(folder: Path, task: Task, rows: Examples) -> float:
    """Score an exported folder as its users will run it: through `transformers.pipeline`."""
    examples = rows.take(np.argsort([sum(map(len, texts)) for texts in rows.texts], kind="stable"))  # pads less
    predict = _tag if isinstance(task, WordLevel) else _classify
    return metrics.score(task, predict(folder, task, examples.texts), examples.labels)


def _classify(folder: Path, task: Task, texts: Sequence[tuple[str, ...]]) -> Combined:
    classify: Any = transformers.pipeline("text-classification", str(folder), device="cpu")
    inputs = [dict(zip(("text", "text_pair"), row, strict=False)) for row in texts]
    answers = classify(inputs, top_k=None, truncation=True, batch_size=_BATCH_SIZE)
    by_label = ({entry["label"]: entry["score"] for entry in answer} for answer in answers)
    scores = np.array([[row[label] for label in task.classes or [task.name]] for row in by_label])
    if not task.classes:
        return Combined(scores[:, 0], None)
    return Combined(scores.argmax(axis=1) if isinstance(task, SingleLabel) else scores >= 0.5, scores)


def _tag(folder: Path, task: Task, texts: Sequence[tuple[str, ...]]) -> Combined:
    """A word has the tag of its first token. An inner tag that follows no part of its entity begins one."""
    tag: Any = transformers.pipeline("token-classification", str(folder), device="cpu", ignore_labels=[])
    numbers = tag.model.config.label2id
    rows = []
    for (text,), tokens in zip(texts, tag([text for (text,) in texts], batch_size=_BATCH_SIZE), strict=True):
        firsts = np.searchsorted([token["end"] for token in tokens], word_starts(text), "right")
        tags = np.array([*(numbers[token["entity"]] for token in tokens), 0])[firsts]  # a word that was cut is outside
        before = np.append(0, tags[:-1])
        is_stray = (tags > 0) & (tags % 2 == 0) & (before != tags) & (before != tags - 1)
        rows.append(np.where(is_stray, tags - 1, tags))
    return Combined(ragged(rows), None)
