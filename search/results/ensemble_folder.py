"""Writes a chosen ensemble as one model folder, and computes the scores that need its weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from model import bundle
from model.encoder.pretrained import find_encoder
from model.ensemble.candidates import TaskPredictions
from model.ensemble.estimates import Bootstrap, Estimate, Estimates, Progress
from model.ensemble.top_classes import is_large
from model.errors import InputError
from model.fewshot.embedder import Embedder, untrained
from model.fewshot.shots import accuracy_by_shots
from model.hardware.devices import is_out_of_memory
from model.predictor import Predictor, load_predictor
from model.tasks import Task
from model.tasks.predictions import Combined, row_blocks
from model.utils.files import atomic
from search.results.model_card import model_card, unseen_label_notes
from search.results.selection import Ensemble
from search.storage.tracking import SearchResults


def write_ensemble(
    search: SearchResults,
    ensemble: Ensemble,
    folder: Path,
    score_test: bool,
    progress: Progress,
    note: Callable[[str], None],
) -> Ensemble:
    """Download the members into `folder`, atomically, with a manifest and a model card.

    Returns the ensemble with the scores that need weights added: exact dev scores, few-shot accuracies and, with
    `score_test`, test scores. Raises `Unreadable`, and writes nothing, if a member's weights are damaged.
    """
    names = [f"members/{member.name}" for member in ensemble.members]
    with atomic(folder) as draft:
        for member, name in zip(ensemble.members, names, strict=True):
            search.download_model(member, draft / name, _damage)
        _write_manifest(draft, names, ensemble)
        predictor = load_predictor(draft)
        if not ensemble.is_exact:
            dev = ensemble.description.rows["dev"]
            rough = [
                predictions.task
                for predictions in ensemble.by_task
                if not predictions.is_exact(ensemble.task_members[predictions.task.name])
            ]
            predicted = {task.name: _predict(predictor, task, dev[task.name].texts, progress) for task in rough}
            ensemble = ensemble.with_predictions(predicted, progress)
            _write_manifest(draft, names, ensemble)
        splits = ["dev", "test"] if score_test else ["dev"]
        few_shot = [task for task in ensemble.tasks if task.needs_support]
        by_shots = {task.name: _by_shots(predictor, ensemble, task, splits, note) for task in few_shot}
        ensemble = replace(ensemble, by_shots=by_shots)
        if score_test:
            ensemble = replace(ensemble, test=_test_scores(predictor, ensemble, progress))
            for text in unseen_label_notes(ensemble):
                note(text)
        (draft / bundle.CARD).write_text(model_card(ensemble, predictor), encoding="utf-8")
    return ensemble


def _write_manifest(folder: Path, names: list[str], ensemble: Ensemble) -> None:
    members, tuned = ensemble.task_members, [each for each in ensemble.by_task if each.task.tuned_fields]
    tuning = {each.task.name: each.tuned_task(members[each.task.name]).tuning for each in tuned}
    bundle.write_ensemble_manifest(folder, names, ensemble.rule.combination, ensemble.summary(), members, tuning)


def _damage(folder: Path) -> Exception | None:
    """The error that damaged files cause in loading a member's folder, or None if it loads. Other errors are raised."""
    try:
        bundle.read_contents(folder, "cpu")
    except InputError as error:
        cause = error.__cause__
        if not isinstance(cause, Exception) or is_out_of_memory(cause):  # a newer format, or this machine's fault
            raise
        return cause
    return None


def _predict(predictor: Predictor, task: Task, texts: Sequence[tuple[str, ...]], progress: Progress) -> Combined:
    """The ensemble's predictions. With very many classes, it works in blocks of rows and keeps no probabilities."""
    if not is_large(task, len(texts)):
        return predictor.combined(predictor.task(task.name), texts)
    decisions = np.empty(len(texts), np.intp)
    for block in row_blocks(len(texts), len(task.classes)):
        progress(f"Predicting {task.name}, rows", block.start, len(texts))
        decisions[block] = predictor.combined(task, texts[block]).decisions
    return Combined(decisions, None)


def _test_scores(predictor: Predictor, ensemble: Ensemble, progress: Progress) -> Estimates | None:
    """The scores of the tasks that have labelled test rows, or None if no task has."""
    labelled = ensemble.description.rows.get("test", {})
    tasks = [task for task in ensemble.tasks if task.name in labelled and not task.needs_support]
    by_task = []
    for task in tasks:
        rows = labelled[task.name]
        known = {ensemble.task_members[task.name]: _predict(predictor, task, rows.texts, progress)}
        by_task.append(replace(TaskPredictions.of(task, rows, []), known=known))
    scores = Bootstrap(by_task, progress=progress).estimates(ensemble.task_members, predictor.method) if by_task else {}
    if tasks != ensemble.tasks:  # a mean over fewer tasks would not compare with dev's
        scores.pop("mean", None)
    for task in ensemble.tasks:
        if task.episodes and task.name in labelled:
            scores[task.name] = ensemble.by_shots[task.name]["ensemble, test"][task.episodes.shots]
    return scores or None


def _by_shots(
    predictor: Predictor, ensemble: Ensemble, task: Task, splits: list[str], note: Callable[[str], None]
) -> dict[str, dict[int, Estimate]]:
    """A few-shot task's accuracy by number of shots, on each split, for the ensemble and its untrained encoder."""
    about, embedders = ensemble.description, {"ensemble": Embedder(predictor, task)}
    try:
        encoder = find_encoder(ensemble.members[0].config["encoder"], Path(str(about.paths["encoders"])))
        embedders["untrained"] = untrained(encoder, predictor.members[0].network.max_length)
    except InputError as error:
        note(f"The untrained encoder is not scored: {error}")
    return {
        f"{name}, {split}": accuracy_by_shots(embedder, task, rows)
        for split in splits
        if (rows := about.rows.get(split, {}).get(task.name))
        for name, embedder in embedders.items()
    }
