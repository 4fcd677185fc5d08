"""Replaces an ensemble's members with ones that also trained on the dev rows."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from model import bundle
from model.config import TrialConfig
from model.data.reading import WITHOUT_OVERLAP
from model.ensemble.estimates import Progress
from model.errors import InputError
from model.tasks_file.overlap import HeldOut
from model.tasks_file.task_data import TaskData
from model.training.supervised import refit
from model.training.trainer import TrainingFailed
from search.space.inputs import Inputs
from search.storage.folder import SearchFolder
from search.storage.stored_space import load_stored_space, stored_inputs
from search.trials.candidates import Checkpoint
from search.utils.errors import SearchError


def inputs_to_refit(folder: SearchFolder, tracking_uri: str | None) -> Inputs:
    """The search's data and encoders, with every dev row. Raises `InputError` if they have changed since it ran."""
    if not folder.study.exists():
        raise InputError(f"--refit finds the training data through {folder.path}, which is not there. Give --runs-dir.")
    inputs = stored_inputs(folder, *load_stored_space(folder, tracking_uri, [], None, None))
    before = folder.manifest["fingerprint"]
    now = inputs.fingerprint()
    if changed := [key for key in before if before[key] != now.get(key)]:
        raise InputError(f"--refit needs the search's own data and encoders, and {changed[0]} changed since it ran.")
    data = [replace(item, dev=item.whole_dev or item.dev) for item in inputs.data]
    return replace(inputs, data=_without_test_rows(data) if inputs.reading >= WITHOUT_OVERLAP else data)


def _without_test_rows(data: list[TaskData]) -> list[TaskData]:
    """A refit trains on dev and is scored on test, so the dev rows that any task's test has must go."""
    in_test = HeldOut({item.task.name: item.test_texts for item in data})
    kept = [item if item.task.episodes else replace(item, dev=in_test.without(item.dev)[0]) for item in data]
    for item in kept:
        if not (item.dev and item.task.can_score(item.dev.labels)):
            raise InputError(
                f"--refit would train on the dev rows of {item.task.name}, and nearly all of them are test rows too. "
                "Leave --refit out."
            )
    return kept


def refit_member(inputs: Inputs, member: Checkpoint, folder: Path, progress: Progress) -> None:
    """Train the member's trial again in this process, and write it over its model `folder`."""
    config = TrialConfig(**member.config)
    pretrained = inputs.encoders[config.encoder]
    on_step = partial(progress, f"Refitting {member.label}, steps")
    try:
        network = refit(config, pretrained, inputs.data, member.trial.steps, member.point.step, on_step, inputs.scoring)
    except TrainingFailed as error:
        raise SearchError(f"Refitting {member.label} failed: {error}. Nothing was written.") from error
    bundle.save_model(folder, network, pretrained.vocabulary)
