"""The space of a trial that a user queues: the search's own, with some keys fixed, within its ranges or not."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from model.config import TaskConfig, TrialConfig
from model.errors import InputError, suggest
from model.utils.user_code import requirements
from search.space.distributions import Block, Choice, constant
from search.space.inputs import Inputs, check_shots
from search.space.picks import random_pick
from search.space.trial_space import TrialSpace, check_supported, encoder_choice

_PLACE = "the queued trial"


def queued_space(inputs: Inputs, values: Mapping[str, Any]) -> TrialSpace:
    """Raises `InputError` if the values are not valid, or need something that the search has not loaded."""
    named = by_full_name(values, [task.name for task in inputs.tasks])
    base = inputs.space.trial
    space = _fixed(base, named, inputs)
    space = replace(space, by_encoder={name: _fixed(own, named, inputs) for name, own in base.by_encoder.items()})
    for encoder in encoder_choice(space).options:
        if encoder not in inputs.encoders:
            raise InputError(
                f"{_PLACE}: this search has not loaded the encoder {encoder}. Give one of: "
                f"{', '.join(inputs.encoders)}. To try another, add it to the space and run the search again."
            )
        check_supported(space, encoder, inputs.encoders[encoder].shape)
    check_shots(space, inputs.data)
    for name, value in named.items():
        if not _is_loaded(name.rpartition(".")[2], value, inputs):
            raise InputError(
                f"{_PLACE}: this search has not loaded what `{name}: {value}` needs. Add that value to the space, and "
                "run the search again."
            )
    space.draw(inputs.tasks, random_pick(0), 0)  # drawing finds impossible combinations
    return space


def by_full_name(values: Mapping[str, Any], tasks: list[str]) -> dict[str, Any]:
    """The checked values, by names such as `lr` or `<task>.pooling`. A task's key with no task is for every task.

    The names that `--set` takes for a space, such as `trial.each_task.pooling`, are accepted too.
    """
    named = {}
    for name, value in values.items():
        place = f"{_PLACE}: {name}"
        task, _, key = str(name).rpartition(".")
        if task not in tasks or key not in TaskConfig.model_fields:
            task, _, key = str(name).removeprefix("trial.").rpartition(".")
            task = task if task in tasks else task.removeprefix("task.")
        shared_keys = [shared for shared in TrialConfig.model_fields if shared != "task"]
        if not task and key in shared_keys:
            named[key] = TrialConfig.check(key, value, place)
        elif not task and key not in TaskConfig.model_fields:
            raise InputError(f"{place}: unknown key. {suggest(key, [*shared_keys, *TaskConfig.model_fields])}")
        elif task in ("", "each_task", *tasks):
            checked = TaskConfig.check(key, value, place)
            named |= {f"{owner}.{key}": checked for owner in ([task] if task in tasks else tasks)}
        else:
            raise InputError(f"{place}: the search has no task {task!r}. {suggest(task, tasks)}")
    if "epochs" in named:
        named.setdefault("steps", None)
    return named


def _fixed(space: TrialSpace, named: Mapping[str, Any], inputs: Inputs) -> TrialSpace:
    def block(task: str | None) -> Block:
        parts = ((*name.rpartition(".")[::2], value) for name, value in named.items())
        values = {key: value for owner, key, value in parts if owner == (task or "")}
        return {key: constant(value) for key, value in values.items()} | _narrowed(space.block(task), values)

    return TrialSpace(_PLACE, block(None), task={task.name: block(task.name) for task in inputs.tasks})


def _narrowed(block: Block, values: Mapping[str, Any]) -> Block:
    """The block with these values at every depth. An option that is fixed keeps its own keys."""
    narrowed: Block = {}
    for key, span in block.items():
        if key in values:
            own = span.options.get(values[key], {}) if isinstance(span, Choice) else {}
            span = Choice({values[key]: own})
        if isinstance(span, Choice):
            span = replace(span, options={option: _narrowed(own, values) for option, own in span.options.items()})
        narrowed[key] = span
    return narrowed


def _is_loaded(key: str, value: Any, inputs: Inputs) -> bool:
    """Workers get only the rows, tokens and components that some trial of the space could use."""
    if key == "extra_data":
        return inputs.origin.with_extra or not value
    if key == "max_length" and inputs.tokens_read:
        return bool(value <= inputs.tokens_read)
    if key == "long_text" and inputs.tokens_read:
        return bool(value == "start")
    return all(needed in inputs.code for needed in requirements([(key, value)]))
