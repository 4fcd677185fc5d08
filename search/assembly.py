"""Writes a chosen ensemble as one model folder, and takes the scores that need its weights."""

import sys
from dataclasses import replace
from pathlib import Path

from model import bundle
from model.combine import combine
from model.data.examples import Examples
from model.data.labels import UNSEEN_CLASS, wrong_where_unseen
from model.data.tasks import Task
from model.encoder.pretrained import find_encoder
from model.errors import InputError
from model.files import atomic
from model.predictor import Predictor
from model.proto.embedder import Embedder, untrained
from model.proto.shots import accuracy_by_shots
from model.selection.estimates import Bootstrap, Estimate, Estimates
from model.selection.pool import Pool
from search.display.card import model_card, unseen_label_notes
from search.selection import Ensemble
from search.tracking import SearchResults


def write_ensemble(search: SearchResults, ensemble: Ensemble, folder: Path, score_test: bool) -> Ensemble:
    """Returns the ensemble with its test scores, which come from the folder's own weights."""
    names = [f"members/trial-{member.number}" for member in ensemble.members]
    with atomic(folder) as draft:
        for member, name in zip(ensemble.members, names, strict=True):
            search.download_model(member, draft / name)
        bundle.write_ensemble_manifest(draft, names, ensemble.rule.combination, ensemble.summary(), ensemble.teams)
        predictor = bundle.read_model(draft)  # a damaged download must not replace a good model
        splits = ["dev", "test"] if score_test else ["dev"]
        few_shot = [task for task in ensemble.tasks if task.episodes]
        by_shots = {task.name: _by_shots(predictor, ensemble, task, splits) for task in few_shot}
        ensemble = replace(ensemble, by_shots=by_shots)
        if score_test:
            ensemble = replace(ensemble, test=_test_scores(predictor, ensemble))
            for note in unseen_label_notes(ensemble):
                print(note, file=sys.stderr)
        (draft / bundle.CARD).write_text(model_card(ensemble, predictor), encoding="utf-8")
    return ensemble


def _test_scores(predictor: Predictor, ensemble: Ensemble) -> Estimates | None:
    labelled = ensemble.description.rows.get("test", {})
    tasks = [task for task in ensemble.tasks if task.name in labelled and not task.episodes]
    pools = [_test_pool(predictor, task, labelled[task.name]) for task in tasks]
    teams = {pool.task.name: tuple(range(len(pool.outputs))) for pool in pools}
    scores = Bootstrap(pools).estimates(teams, predictor.method) if pools else {}
    if tasks != ensemble.tasks:  # a mean over fewer tasks would not compare with dev's
        scores.pop("mean", None)
    for task in ensemble.tasks:
        if task.episodes and task.name in labelled:
            scores[task.name] = ensemble.by_shots[task.name]["ensemble, test"][task.episodes.shots]
    return scores or None


def _test_pool(predictor: Predictor, task: Task, rows: Examples) -> Pool:
    outputs = predictor.outputs(task, rows.texts)
    if task.classifies and UNSEEN_CLASS in rows.labels:
        given = combine(task, outputs, predictor.method)
        rows = replace(rows, labels=wrong_where_unseen(rows.labels, given.decisions, given.probabilities))
    return Pool.of(task, rows, outputs)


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
