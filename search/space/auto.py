"""Fills in a space's `encoder: auto` and `lr: auto`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from model.config import TrialConfig
from model.encoder.pretrained import Pretrained
from model.errors import InputError
from model.tasks_file.task_data import TaskData
from search.space.distributions import Block, Choice, Range, constant
from search.space.encoders import machine_flops, suitable_encoders
from search.space.file import AUTO, Space, check_within
from search.space.trial_space import TrialSpace

_UNTIMED_SECONDS = 3600
_LR_REACH, _LAYERS_PER_FROZEN = 2.5, 6


def is_auto(space: Space) -> bool:
    """A folder called `auto` is still an encoder."""
    return space.trial.shared.get("encoder") == constant(AUTO) and not (space.encoder_base / AUTO).is_dir()


def choose_encoders(
    data: Sequence[TaskData], operations: float, max_length: int, load: Callable[[str], Pretrained]
) -> tuple[dict[str, Pretrained], list[str]]:
    """The encoders to try by name, and a note for each that suited but could not be downloaded."""
    found: dict[str, Pretrained] = {}
    notes: list[str] = []
    for names in suitable_encoders(data, operations, max_length):
        errors = []
        for name in names:
            try:
                found[name] = found.get(name) or load(name)
                break
            except InputError as error:
                errors.append(error)
        if not found:
            raise errors[0]
        notes += [f"{names[0]} suits this search, but could not be downloaded and is not in the cache."] * bool(errors)
    return found, notes


def encoders_for(
    space: Space, data: Sequence[TaskData], load: Callable[[str], Pretrained]
) -> tuple[dict[str, Pretrained], list[str]]:
    """`choose_encoders` for the space's time and hardware."""
    operations = machine_flops(space.resources.gpus_per_trial) * (space.search.seconds or _UNTIMED_SECONDS)
    return choose_encoders(data, operations, max(space.trial.offers("max_length") or [TrialConfig().max_length]), load)


def with_encoders(space: Space, encoders: dict[str, Pretrained]) -> Space:
    """The space with these encoders as its choice. Unless it sets `freeze_layers`, their lowest sixth is frozen.

    That freezes the embeddings too, which are most of a small encoder's weights and so most of the optimiser's work.
    """

    def own_keys(encoder: Pretrained) -> Block:
        count = encoder.shape.num_hidden_layers // _LAYERS_PER_FROZEN
        return {} if space.trial.offers("freeze_layers") else {"freeze_layers": constant(count)}

    options = {name: own_keys(encoder) for name, encoder in encoders.items()}
    return replace(space, trial=replace(space.trial, shared=space.trial.shared | {"encoder": Choice(options)}))


def with_learning_rates(space: Space, choice: Choice, encoders: dict[str, Pretrained]) -> Space:
    """The space with a range of rates for each encoder of `choice` that has none of its own."""

    def rates(encoder: Pretrained) -> Range:
        middle = encoder.short_run_lr
        return Range(float(f"{middle / _LR_REACH:.2g}"), float(f"{middle * _LR_REACH:.2g}"), log=True)

    options = {name: {"lr": rates(encoders[name])} | own for name, own in choice.options.items()}
    trial = replace(space.trial, shared=space.trial.shared | {"encoder": replace(choice, options=options)})
    for first in space.first_trials:
        check_within(TrialSpace(first.place, {key: first.shared[key] for key in first.shared.keys() & {"lr"}}), trial)
    return replace(space, trial=trial)
