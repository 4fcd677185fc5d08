"""Replaces an ensemble's members with ones that also trained on the dev rows."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from model import bundle
from model.config import TrialConfig
from model.ensemble.estimates import Progress
from model.errors import InputError
from model.tasks_file.loading import load_tasks
from model.training.refit import refit
from model.training.trainer import TrainingFailed
from search.space.inputs import Inputs
from search.storage.folder import SearchFolder
from search.storage.stored_space import load_stored_space, stored_inputs
from search.trials.record import TrialRecord
from search.utils.errors import SearchError


def inputs_to_refit(folder: SearchFolder, tracking_uri: str | None) -> Inputs:
    """The search's data and encoders, with every dev row. Raises `InputError` if they have changed since it ran."""
    if not folder.study.exists():
        raise InputError(f"--refit finds the training data through {folder.path}, which is not there. Give --runs-dir.")
    inputs = stored_inputs(folder, *load_stored_space(folder, tracking_uri, [], None, None))
    before, now = folder.manifest["fingerprint"], inputs.fingerprint()
    if changed := [key for key in before if before[key] != now.get(key)]:
        raise InputError(f"--refit needs the search's own data and encoders, and {changed[0]} changed since it ran.")
    if not inputs.space.search.max_dev_rows:
        return inputs
    has_extra = any(item.extra for item in inputs.data)
    return replace(inputs, data=load_tasks(inputs.space.tasks_file, inputs.data_dir, None, has_extra, inputs.reading))


def refit_member(inputs: Inputs, trial: TrialRecord, folder: Path, progress: Progress) -> None:
    """Train the trial again in this process, and write it over its model `folder`."""
    assert trial.best
    config = TrialConfig(**trial.config)
    pretrained, on_step = inputs.encoders[config.encoder], partial(progress, f"Refitting {trial.label}, steps")
    try:
        network = refit(config, pretrained, inputs.data, trial.steps, trial.best.step, on_step, inputs.scoring)
    except TrainingFailed as error:
        raise SearchError(f"Refitting {trial.label} failed: {error}. Nothing was written.") from error
    bundle.save_model(folder, network, pretrained.vocabulary)
