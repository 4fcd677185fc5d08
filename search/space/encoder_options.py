"""Fits a space's options to its encoders: not every encoder has a pooler, or layers that a trial can reach."""

from collections.abc import Mapping
from dataclasses import replace

from model.config import TrialConfig
from model.encoder.interface import BertShape
from model.errors import InputError
from model.network import unsupported
from search.space.distributions import Block, Choice, Distribution, constant, extremes, walk
from search.space.trial_space import TrialSpace


def encoder_choice(part: TrialSpace) -> Choice:
    choice = part.shared.get("encoder") or constant(TrialConfig().encoder)
    assert isinstance(choice, Choice)
    return choice


def narrowed_by_encoder(part: TrialSpace, shapes: Mapping[str, BertShape]) -> TrialSpace:
    """The space, with each task's option drawn only for the encoders that have it.

    An option that no encoder has stays, as do those of a key that would have none left. `check_supported` refuses both.
    """

    def usable(key: str, span: Distribution, shape: BertShape) -> Distribution:
        if not isinstance(span, Choice):
            return span
        options = {
            option: own
            for option, own in span.options.items()
            if not unsupported(key, option, shape) or all(unsupported(key, option, other) for other in shapes.values())
        }
        return Choice(options, span.rare.intersection(options)) if options else span

    def narrowed(block: Block, shape: BertShape) -> Block:
        return {key: usable(key, span, shape) for key, span in block.items()}

    by_encoder = {
        name: replace(
            part,
            each_task=narrowed(part.each_task, shape),
            task={task: narrowed(block, shape) for task, block in part.task.items()},
        )
        for name, shape in shapes.items()
    }
    return replace(part, by_encoder={name: own for name, own in by_encoder.items() if own != part})


def check_supported(part: TrialSpace, encoder: str, shape: BertShape) -> None:
    """Raise `InputError` if a trial of this encoder could draw a value that it can't take."""
    shared = part.shared | {"encoder": constant(encoder)} | encoder_choice(part).options[encoder]
    for path, block in (part.for_encoder(encoder).blocks() | {"": shared}).items():
        for key, distribution in walk(block):
            for value in extremes(distribution):
                if reason := unsupported(key, value, shape):
                    raise InputError(f"{part.place}.{path}{key}: {value} can't be used, as {encoder} {reason}.")
