"""Adds, clones and stops a search's trials from outside its driver, through the study that the driver watches."""

import time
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
from search.trials.study import open_study, read_records, record_numbers, request_stop, rewriting_lock

_DRAWS_CHECKED = 32
_NOTICE_SECONDS = 1.5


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
    fixed = named if like is None else _values_of(folder, like) | named
    _check_in_effect(named, fixed, inputs)
    with rewriting_lock(folder.study):
        study.enqueue_trial(fixed)
    if folder.is_running:  # until the driver has seen the request, a trial that it draws takes the next number
        time.sleep(_NOTICE_SECONDS)
    trials = study.get_trials(deepcopy=False)
    place = max(trial.number for trial in trials if trial.system_attrs.get("fixed_params") == fixed)
    return record_numbers(trials)[place]


def stop_trial(folder: SearchFolder, number: int) -> None:
    """Have the trial stop at its next report, with the best checkpoint that it has by then."""
    study = study_of(folder)
    with rewriting_lock(folder.study):
        if not request_stop(study, number):
            raise InputError(f"The search {folder.name!r} has no running, paused or queued trial {number}.")


def _values_of(folder: SearchFolder, number: int) -> dict[str, Any]:
    """Every value of the trial, its seed included."""
    records = {record.number: record for record in read_records(folder.study)}
    if number not in records:
        raise InputError(f"The search {folder.name!r} has no trial {number}.")
    values = TrialConfig.stored(records[number].config).model_dump()
    for task, own in values.pop("task").items():
        values |= {f"{task}.{key}": value for key, value in own.items()}
    return values


def _check_in_effect(given: dict[str, Any], fixed: dict[str, Any], inputs: Inputs) -> None:
    """Refuse a `given` value that a trial with the `fixed` ones might ignore, as `adapter_size` with no adapter."""
    space = queued_space(inputs, fixed)
    for seed in range(_DRAWS_CHECKED):
        in_effect = values_in_effect(space.draw(inputs.tasks, random_pick(seed), seed), inputs.tasks)
        used = {name.rpartition(".")[2] for name in in_effect.keys() & given.keys()}
        for name, value in given.items():
            if value is not None and name.rpartition(".")[2] not in used:
                raise InputError(
                    f"{name} has no effect beside other values that this trial could have. Set those too: "
                    "docs/reference.md says when each key applies."
                )
