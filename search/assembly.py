"""Writes a chosen ensemble as one model folder, and scores that folder on the test rows."""

from dataclasses import replace
from pathlib import Path

from model import bundle
from model.files import atomic
from model.predictor import Predictor
from model.selection.estimates import Bootstrap, Estimates
from model.selection.pool import Pool
from search.description import Description
from search.display.card import model_card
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
        if score_test:
            ensemble = replace(ensemble, test=_test_scores(predictor, ensemble.description))
        (draft / bundle.CARD).write_text(model_card(ensemble, predictor), encoding="utf-8")
    return ensemble


def _test_scores(predictor: Predictor, about: Description) -> Estimates | None:
    labelled = about.rows.get("test", {})
    tasks = [task for task in about.tasks if task.name in labelled]
    pools = [Pool.of(task, labelled[task.name], predictor.outputs(task, labelled[task.name].texts)) for task in tasks]
    if not pools:
        return None
    teams = {pool.task.name: tuple(range(len(pool.outputs))) for pool in pools}
    scores = Bootstrap(pools).estimates(teams, predictor.method)
    if tasks != about.tasks:  # a mean over fewer tasks would not compare with dev's
        del scores["mean"]
    return scores
