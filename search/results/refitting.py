"""Trains an ensemble's trials again, with the dev rows among their training rows."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from model import bundle
from model.config import TrialConfig
from model.data.reading import WITHOUT_OVERLAP
from model.ensemble.estimates import Progress
from model.errors import InputError
from model.hardware.devices import is_out_of_memory
from model.tasks_file.overlap import HeldOut
from model.tasks_file.task_data import TaskData
from model.training.supervised import refit
from model.training.trainer import TrainingFailed
from search.space.inputs import Inputs
from search.storage.folder import SearchFolder
from search.storage.stored_space import load_stored_space, stored_inputs
from search.trials.candidates import Checkpoint

logger = logging.getLogger(__name__)


def wanted_refit(
    folder: SearchFolder, search_id: str, tracking_uri: str | None, asked: bool | None, is_planned: bool
) -> Inputs | None:
    """The inputs to refit on, if the caller `asked` for it or left it to a space that plans it.

    What prevents a refit is an error only if it was asked for.
    """
    if not (is_planned if asked is None else asked):
        return None
    if not asked and folder.is_running:
        logger.info("Nothing is refitted while the search is running.")
        return None
    try:
        folder.check_holds(search_id)
        inputs = inputs_to_refit(folder, tracking_uri)
    except InputError as error:
        if asked:
            raise
        logger.warning(f"Nothing is refitted. {error}")
        return None
    if inputs.folds:
        logger.info("Nothing is refitted: a cross-validated search's models have trained on every row.")
        return None
    return inputs


def inputs_to_refit(folder: SearchFolder, tracking_uri: str | None) -> Inputs:
    """The search's data and encoders, with every dev row. Raises `InputError` if they have changed since it ran."""
    inputs = stored_inputs(folder, *load_stored_space(folder, tracking_uri, [], None, None))
    before = folder.manifest["fingerprint"]
    now = inputs.fingerprint()
    if changed := [key for key in before if before[key] != now.get(key) and not key.startswith("search.")]:
        raise InputError(f"A refit needs the search's own data and encoders, and {changed[0]} changed since it ran.")
    data = [replace(item, dev=item.whole_dev or item.dev) for item in inputs.data]
    return replace(inputs, data=_without_test_rows(data) if inputs.reading >= WITHOUT_OVERLAP else data)


def _without_test_rows(data: list[TaskData]) -> list[TaskData]:
    """A refit trains on dev and is scored on test, so the dev rows that any task's test has must go."""
    in_test = HeldOut({item.task.name: item.test_texts for item in data})
    kept = [item if item.task.episodes else replace(item, dev=in_test.without(item.dev)[0]) for item in data]
    for item in kept:
        if not (item.dev and item.task.can_score(item.dev.labels)):
            raise InputError(
                f"A refit would train on the dev rows of {item.task.name}, and nearly all of them are test rows too."
            )
    return kept


def refit_member(inputs: Inputs, member: Checkpoint, folder: Path, progress: Progress) -> bool:
    """Train the member's trial again in this process, and write it over its model `folder`.

    Returns False, and writes nothing, if the new run went wrong. One that has trained on dev should score better there.
    """
    config = TrialConfig(**member.config)
    pretrained = inputs.encoders[config.encoder]
    on_step = partial(progress, f"Refitting {member.label}, steps")
    try:
        network, score = refit(
            config, pretrained, inputs.data, member.trial.steps, member.point.step, on_step, inputs.scoring
        )
    except (RuntimeError, MemoryError) as error:
        if not (isinstance(error, TrainingFailed) or is_out_of_memory(error)):
            raise
        logger.warning(f"Refitting {member.label} failed: {error}. It keeps the weights that it had.")
        return False
    if not score >= member.scores["mean"]:
        logger.warning(f"Refitted, {member.label} is worse even on the dev rows. It keeps the weights that it had.")
        return False
    bundle.save_model(folder, network, pretrained.vocabulary)
    return True
