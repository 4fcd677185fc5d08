"""Writes a chosen ensemble as one model folder, refitted if asked, and computes the scores that need its weights."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from model import bundle
from model.encoder.pretrained import find_encoder
from model.ensemble.candidates import TaskPredictions
from model.ensemble.confidence import Confidence
from model.ensemble.estimates import Bootstrap, Estimate, Progress
from model.ensemble.top_classes import TopClasses, predict_rows
from model.errors import InputError
from model.fewshot.embedder import Embedder, accuracy_by_shots, untrained
from model.hardware.devices import is_out_of_memory
from model.predictor import Predictor, load_predictor
from model.tasks.base import Task
from model.utils.files import atomic
from model.utils.model_files import CARD
from search.results.chosen import Ensemble
from search.results.confidence import Finishing, with_confidence
from search.results.model_data import shifts_from
from search.results.refitting import refit_member
from search.results.wording import model_card, unseen_label_notes
from search.space.inputs import Inputs
from search.storage.tracking import SearchResults
from search.trials.candidates import Checkpoint

MISSING_TEXTS = (
    "MLflow was not sent the dev and test texts, and the search's folder is not under --runs-dir. "
    "Copy it there, or run the search again with `--set search.upload_texts=true`."
)

logger = logging.getLogger(__name__)


def write_ensemble(
    search: SearchResults,
    ensemble: Ensemble,
    folder: Path,
    score_test: bool,
    progress: Progress,
    finishing: Finishing,
    refit_on: Inputs | None = None,
) -> Ensemble:
    """Download the members into `folder`, atomically, with a manifest and a model card.

    Returns the ensemble with what needs weights added: exact dev scores, calibration, few-shot accuracies and, with
    `score_test`, test scores. Raises `Unreadable`, and writes nothing, if a member's weights are damaged.
    """
    if not ensemble.description.has_texts:
        if any(stored.task.episodes or isinstance(stored.outputs[0], TopClasses) for stored in ensemble.by_task):
            raise InputError(f"A few-shot task, or one with very many classes, predicts dev again. {MISSING_TEXTS}")
        if score_test and ensemble.description.rows.get("test"):
            logger.warning(f"The test rows are not scored. {MISSING_TEXTS}")
        score_test = False
    names = [f"members/trial-{member.key}" for member in ensemble.members]
    thresholds = finishing.thresholds_for(ensemble.tasks)
    with atomic(folder) as draft:

        def loaded() -> Predictor:
            _write_manifest(draft, names, ensemble, search.search_id)
            return load_predictor(draft)

        for member, name in zip(ensemble.members, names, strict=True):
            search.download_model(member, draft / name, damage_in)
        ensemble = with_confidence(ensemble, loaded(), finishing, thresholds, progress)
        if refit_on and not any(isinstance(member, Checkpoint) for member in ensemble.members):
            logger.info("Nothing is refitted: the model has no trial among its members.")
        elif refit_on:
            refitted = [
                refit_member(refit_on, member, draft / name, progress)
                for member, name in zip(ensemble.members, names, strict=True)
                if isinstance(member, Checkpoint)  # a baseline needs dev rows to choose its penalty
            ]
            ensemble = replace(ensemble, is_refitted=any(refitted))
        predictor = loaded()
        splits = ["dev", "test"] if score_test else ["dev"]
        few_shot = [task for task in ensemble.tasks if task.episodes]
        by_shots = {task.name: _by_shots(predictor, ensemble, task, splits) for task in few_shot}
        ensemble = replace(ensemble, by_shots=by_shots)
        if score_test:
            ensemble = _with_test_scores(ensemble, predictor, progress)
            for text in [*unseen_label_notes(ensemble), *_shift_warnings(ensemble)]:
                logger.warning(text)
        _write_manifest(draft, names, ensemble, search.search_id)
        (draft / CARD).write_text(model_card(ensemble, predictor), encoding="utf-8")
    return ensemble


def _write_manifest(folder: Path, names: list[str], ensemble: Ensemble, search_id: str) -> None:
    method = ensemble.rule.combination
    about = ensemble.summary() | {"search_id": search_id}
    # The format lists members for every head. A loaded model refuses a task that its members never trained.
    task_members = ensemble.task_members | dict.fromkeys(ensemble.untrained, (0,))
    bundle.write_ensemble_manifest(folder, names, method, about, task_members, ensemble.tuning)


def damage_in(folder: Path) -> Exception | None:
    """The error that damaged files cause in loading a member's folder, or None if it loads. Other errors are raised."""
    try:
        bundle.read_contents(folder, "cpu")
    except InputError as error:
        cause = error.__cause__
        if not isinstance(cause, Exception) or is_out_of_memory(cause):  # a newer format, or this machine's fault
            raise
        return cause
    return None


def _with_test_scores(ensemble: Ensemble, predictor: Predictor, progress: Progress) -> Ensemble:
    """A copy with the scores of the tasks that have labelled test rows."""
    labelled = ensemble.description.rows.get("test", {})
    confidence = dict(ensemble.confidence)
    tasks = [task for task in predictor.tasks.values() if task.name in labelled and not task.episodes]
    by_task = []
    for task in tasks:
        rows = labelled[task.name]
        predicted = predict_rows(predictor, task, rows.inputs, progress)
        by_task.append(replace(TaskPredictions.of(task, rows, []), known={ensemble.task_members[task.name]: predicted}))
        if measured := Confidence.of(task, predicted, rows.labels):
            confidence[task.name] = confidence[task.name] | {"test": measured}
    scores = Bootstrap(by_task, progress=progress).estimates(ensemble.task_members, predictor.method) if by_task else {}
    if len(tasks) < len(ensemble.tasks):  # a mean over fewer tasks would not compare with dev's
        scores.pop("mean", None)
    for task in ensemble.tasks:
        if task.episodes and task.name in labelled:
            scores[task.name] = ensemble.by_shots[task.name]["ensemble, test"][task.episodes.shots]
    return replace(ensemble, test=scores or None, confidence=confidence)


def _shift_warnings(ensemble: Ensemble) -> Iterator[str]:
    """They quote the user's words, so they stay out of the model card."""
    rows = ensemble.description.rows
    for task in ensemble.tasks:
        test = None if task.episodes else rows.get("test", {}).get(task.name)
        if test:
            dev = rows["dev"][task.name]
            yield from shifts_from(dev, task, test.texts, test.labels, f"The test rows of {task.name}")


def _by_shots(
    predictor: Predictor, ensemble: Ensemble, task: Task, splits: list[str]
) -> dict[str, dict[int, Estimate]]:
    """A few-shot task's accuracy by number of shots, on each split, for the ensemble and its untrained encoder."""
    about = ensemble.description
    embedders = {"ensemble": Embedder(predictor, task)}
    try:
        encoder = find_encoder(ensemble.members[0].config["encoder"], Path(str(about.paths["encoders"])))
        embedders["untrained"] = untrained(encoder, predictor.networks()[0].network.max_length)
    except InputError as error:
        logger.warning(f"The untrained encoder is not scored: {error}")
    return {
        f"{name}, {split}": accuracy_by_shots(embedder, task, rows)
        for split in splits
        if (rows := about.rows.get(split, {}).get(task.name))
        for name, embedder in embedders.items()
    }
