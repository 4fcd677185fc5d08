"""Adds, clones and stops a search's trials from outside its driver, through the study that the driver watches."""

from collections.abc import Mapping
from typing import Any

import optuna

from model.config import TrialConfig, values_in_effect
from model.errors import InputError
from search.space.inputs import Inputs
from search.space.picks import random_pick
from search.space.queued import by_full_name, queued_space
from search.storage.folder import SearchFolder
from search.storage.resuming import explaining_damage
from search.storage.stored_space import load_stored_space, stored_inputs
from search.trials.study import open_study, read_records, request_stop


def study_of(folder: SearchFolder) -> optuna.Study:
    if not folder.study.exists():
        raise InputError(f"There is no study in {folder.path}. Give the runs folder of a search that has begun.")
    with explaining_damage(folder):
        return open_study(folder.study)


def add_trial(
    folder: SearchFolder, values: Mapping[str, Any], tracking_uri: str | None, like: int | None = None
) -> int:
    """Queue a trial with these values, and return its number. The rest are trial `like`'s, or else the sampler's."""
    study = study_of(folder)
    space, data_dir = load_stored_space(folder, tracking_uri, changes=(), tasks=None, trials=None)
    inputs = stored_inputs(folder, space, data_dir)
    named = by_full_name(values, [task.name for task in inputs.tasks])
    if like is None:
        queued_space(inputs, named)
    else:
        named = _cloned(folder, like, named, inputs)
    study.enqueue_trial(named)
    trials = study.get_trials(deepcopy=False)
    return max(trial.number for trial in trials if trial.system_attrs.get("fixed_params") == named)


def stop_trial(folder: SearchFolder, number: int) -> None:
    """Have the trial stop at its next report, with the best checkpoint that it has by then."""
    if not request_stop(study_of(folder), number):
        raise InputError(f"The search {folder.name!r} has no running, paused or queued trial {number}.")


def _cloned(folder: SearchFolder, number: int, changes: dict[str, Any], inputs: Inputs) -> dict[str, Any]:
    """Every value of the trial, its seed included, with the changes."""
    records = {record.number: record for record in read_records(folder.study)}
    if number not in records:
        raise InputError(f"The search {folder.name!r} has no trial {number}.")
    values = TrialConfig.stored(records[number].config).model_dump()
    for task, own in values.pop("task").items():
        values |= {f"{task}.{key}": value for key, value in own.items()}
    values |= changes
    config = queued_space(inputs, values).draw(inputs.tasks, random_pick(0), 0)
    used = {name.rpartition(".")[2] for name in values_in_effect(config, inputs.tasks).keys() & changes.keys()}
    for name, value in changes.items():
        if value is not None and name.rpartition(".")[2] not in used:
            raise InputError(f"{name} has no effect beside the other values of trial {number}. See docs/reference.md.")
    return values
