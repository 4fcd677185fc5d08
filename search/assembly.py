"""Writes a chosen ensemble as one model folder, and takes the scores that need its weights."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from model import bundle
from model.combine import Combined, row_blocks
from model.data.tasks import Task
from model.encoder.pretrained import find_encoder
from model.errors import InputError
from model.files import atomic
from model.hardware import is_out_of_memory
from model.predictor import Predictor
from model.proto.embedder import Embedder, untrained
from model.proto.shots import accuracy_by_shots
from model.selection.estimates import Bootstrap, Estimate, Estimates, Progress, silent
from model.selection.pool import Pool
from model.selection.top_classes import is_large
from search.display.card import model_card, unseen_label_notes
from search.selection import Ensemble
from search.tracking import ScoredTrial, SearchResults, Unreadable


def write_ensemble(
    search: SearchResults, ensemble: Ensemble, folder: Path, score_test: bool, progress: Progress = silent
) -> Ensemble:
    """Returns the ensemble with the scores that come from the folder's own weights.

    Raises `Unreadable`, and writes nothing, if a member's weights are damaged.
    """
    names = [f"members/trial-{member.number}" for member in ensemble.members]
    with atomic(folder) as draft:
        for member, name in zip(ensemble.members, names, strict=True):
            _fetch_member(search, member, draft / name)
        bundle.write_ensemble_manifest(draft, names, ensemble.rule.combination, ensemble.summary(), ensemble.teams)
        predictor = bundle.read_model(draft)
        if not ensemble.is_exact:
            dev = ensemble.description.rows["dev"]
            rough = [pool.task for pool in ensemble.pools if not pool.is_exact(ensemble.teams[pool.task.name])]
            predicted = {task.name: _predict(predictor, task, dev[task.name].texts, progress) for task in rough}
            ensemble = ensemble.with_predictions(predicted, progress)
            bundle.write_ensemble_manifest(draft, names, ensemble.rule.combination, ensemble.summary(), ensemble.teams)
        splits = ["dev", "test"] if score_test else ["dev"]
        few_shot = [task for task in ensemble.tasks if task.episodes]
        by_shots = {task.name: _by_shots(predictor, ensemble, task, splits) for task in few_shot}
        ensemble = replace(ensemble, by_shots=by_shots)
        if score_test:
            ensemble = replace(ensemble, test=_test_scores(predictor, ensemble, progress))
            for note in unseen_label_notes(ensemble):
                print(note, file=sys.stderr)
        (draft / bundle.CARD).write_text(model_card(ensemble, predictor), encoding="utf-8")
    return ensemble


def _fetch_member(search: SearchResults, member: ScoredTrial, folder: Path) -> None:
    search.download_model(member, folder)
    try:
        bundle.read_model(folder, "cpu")
    except InputError as error:
        cause = error.__cause__
        if not isinstance(cause, Exception) or is_out_of_memory(cause):  # a newer format, or this machine's fault
            raise
        raise Unreadable(member.run, "model", cause) from error


def _predict(predictor: Predictor, task: Task, texts: Sequence[tuple[str, ...]], progress: Progress) -> Combined:
    """A large task is predicted a block at a time, and only its decisions are kept."""
    if not is_large(task, len(texts)):
        return predictor.combined(task, texts)
    decisions = np.empty(len(texts), np.intp)
    for block in row_blocks(len(texts), len(task.classes)):
        progress(f"Predicting {task.name}, rows", block.start, len(texts))
        decisions[block] = predictor.combined(task, texts[block]).decisions
    return Combined(decisions, None)


def _test_scores(predictor: Predictor, ensemble: Ensemble, progress: Progress) -> Estimates | None:
    labelled = ensemble.description.rows.get("test", {})
    tasks = [task for task in ensemble.tasks if task.name in labelled and not task.episodes]
    pools = []
    for task in tasks:
        rows = labelled[task.name]
        known = {ensemble.teams[task.name]: _predict(predictor, task, rows.texts, progress)}
        pools.append(replace(Pool.of(task, rows, []), known=known))
    scores = Bootstrap(pools, progress=progress).estimates(ensemble.teams, predictor.method) if pools else {}
    if tasks != ensemble.tasks:  # a mean over fewer tasks would not compare with dev's
        scores.pop("mean", None)
    for task in ensemble.tasks:
        if task.episodes and task.name in labelled:
            scores[task.name] = ensemble.by_shots[task.name]["ensemble, test"][task.episodes.shots]
    return scores or None


def _by_shots(
    predictor: Predictor, ensemble: Ensemble, task: Task, splits: list[str]
) -> dict[str, dict[int, Estimate]]:
    about, embedders = ensemble.description, {"ensemble": Embedder(predictor, task)}
    try:
        encoder = find_encoder(ensemble.members[0].run.data.params["encoder"], Path(str(about.paths["encoders"])))
        embedders["untrained"] = untrained(encoder, predictor.members[0].network.max_length)
    except InputError as error:
        print(f"The untrained encoder is not scored: {error}", file=sys.stderr)
    return {
        f"{name}, {split}": accuracy_by_shots(embedder, task, rows)
        for split in splits
        if (rows := about.rows.get(split, {}).get(task.name))
        for name, embedder in embedders.items()
    }
