"""The `trial` section of a space: which of its options each encoder can take, and how a config is drawn from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from model.config import TaskConfig, TrialConfig, trial_facts, values_in_effect
from model.encoder.interface import BertShape
from model.errors import InputError, suggest
from model.network import unsupported
from model.tasks.base import Task
from model.utils.settings import OneOf, Settings, Values
from search.space.distributions import (
    Block,
    Choice,
    Distribution,
    constant,
    extremes,
    mapping,
    parse_block,
    walk,
)

SECTIONS = ("each_task", "task")
RARE_SHARE = 0.03
"""The probability that a choice with rare options is drawn from those."""


@dataclass(frozen=True)
class Dimension:
    """One key that needs a value, with the distribution that is open to it in this draw."""

    task: str | None
    """None for a key that all tasks share."""
    key: str
    distribution: Distribution

    @property
    def name(self) -> str:
        """The key as users see it, such as `lr` or `<task>.pooling`."""
        return f"{self.task}.{self.key}" if self.task else self.key

    def tier(self, rare: bool) -> "Dimension":
        """This dimension, narrowed to its rare options or to its usual ones. A range is unchanged."""
        span = self.distribution
        return replace(self, distribution=span.tier(rare)) if isinstance(span, Choice) else self

    @property
    def default(self) -> Any:
        """The value that the key has when a space does not set it."""
        return (TaskConfig if self.task else TrialConfig).model_fields[self.key].default


Pick = Callable[[Dimension], Any]
"""Chooses a value for a dimension. Each kind of sampler supplies one."""


@dataclass(frozen=True)
class TrialSpace:
    """A parsed `trial` section: the keys shared by all tasks, those drawn for each task, and overrides by task name."""

    place: str
    """Where the section is in the user's file, for error messages."""
    shared: Block = field(default_factory=dict)
    each_task: Block = field(default_factory=dict)
    task: dict[str, Block] = field(default_factory=dict)
    by_encoder: dict[str, "TrialSpace"] = field(default_factory=dict)
    """For an encoder that lacks some of the tasks' options, this space without them."""

    @classmethod
    def parse(cls, content: object, place: str) -> "TrialSpace":
        shared = mapping(content, place)
        each_task, task = (mapping(shared.pop(section, None), f"{place}.{section}") for section in SECTIONS)
        if unknown := shared.keys() - TrialConfig.model_fields.keys():
            key = min(unknown, key=str)
            if key in TaskConfig.model_fields:
                raise InputError(f"{place}.{key}: this key is set per task. Put it under `each_task`.")
            raise InputError(f"{place}.{key}: unknown key. {suggest(key, [*TrialConfig.model_fields, 'each_task'])}")
        if shared.get("steps") is not None and "epochs" in shared:
            raise InputError(f"{place}: give `steps` or `epochs`, not both.")
        return cls(
            place,
            parse_block(TrialConfig, shared, place),
            parse_block(TaskConfig, each_task, f"{place}.each_task"),
            {name: parse_block(TaskConfig, block, f"{place}.task.{name}") for name, block in task.items()},
        )

    def under(self, row: "TrialSpace") -> "TrialSpace":
        """This space, overridden by the keys of an ablation's `row`."""
        shared = dict(self.shared)
        if "epochs" in row.shared:
            shared.pop("steps", None)
        task = {
            name: {key: value for key, value in self.task.get(name, {}).items() if key not in row.each_task}
            | row.task.get(name, {})
            for name in self.task | row.task
        }
        return TrialSpace(row.place, shared | row.shared, self.each_task | row.each_task, task)

    def for_encoder(self, encoder: str) -> "TrialSpace":
        return self.by_encoder.get(encoder, self)

    def offers(self, key: str) -> list[Any]:
        """Every option and range end that `key` has anywhere in the space. It is empty if the key is not set."""
        found = (span for block in self.blocks().values() for name, span in walk(block) if name == key)
        return [value for span in found for value in extremes(span)]

    def distributions(self, name: str) -> list[Distribution]:
        """Every distribution that the space gives `lr` or `<task>.pooling`, at any depth."""
        task, _, key = name.rpartition(".")
        return [span for found, span in walk(self.block(task or None)) if found == key]

    def block(self, task: str | None) -> Block:
        """The keys that are drawn for `task`, with its overrides applied. For None, the shared keys."""
        return self.shared if task is None else self.each_task | self.task.get(task, {})

    def blocks(self) -> dict[str, Block]:
        """Every block by its key prefix under `trial`: "", "each_task." or "task.NAME."."""
        named = {f"task.{name}.": block for name, block in self.task.items()}
        return {"": self.shared, "each_task.": self.each_task, **named}

    def check_task_names(self, tasks: list[Task]) -> None:
        """Raise `InputError` if the space overrides a task that is not among `tasks`."""
        names = [task.name for task in tasks]
        for name in self.task:
            if name not in names:
                raise InputError(f"{self.place}.task.{name}: the tasks file has no such task. {suggest(name, names)}")

    def draw(self, tasks: list[Task], pick: Pick, seed: int) -> TrialConfig:
        """Draw one trial's config, calling `pick` for each key that has more than one possible value.

        Options that would lead to an invalid combination are never offered, and at least one task gets a weight above
        0. `seed` becomes the trial's seed unless the space sets one.
        """
        shared = _draw(TrialConfig, {"seed": constant(seed)} | self.shared, trial_facts(tasks), pick, None, self.place)
        own = self.for_encoder(shared["encoder"])
        drawn: dict[str, TaskConfig] = {}
        for index, task in enumerate(tasks):
            block = own.block(task.name)
            others_train = any(config.weight for config in drawn.values()) or any(
                any(extremes(self.block(later.name).get("weight", constant(1)))) for later in tasks[index + 1 :]
            )
            if not others_train and isinstance(weights := block.get("weight"), Choice):
                block["weight"] = Choice({weight: nested for weight, nested in weights.options.items() if weight})
                if not extremes(block["weight"]):
                    raise InputError(f"{self.place}: every task has weight 0, so there is nothing to train on.")
            values = _draw(TaskConfig, block, shared | task.facts(), pick, task.name, self.place)
            drawn[task.name] = TaskConfig(**values)
        return TrialConfig(**shared, task=drawn)

    def picks_of(self, config: TrialConfig, tasks: list[Task]) -> list[tuple[Dimension, Any]] | None:
        """The picks with which `draw` gives `config`. None if it is outside this space."""
        picks = []

        def pick(dimension: Dimension) -> Any:
            value = getattr(config.task.get(dimension.task, TaskConfig()) if dimension.task else config, dimension.key)
            if value not in dimension.distribution:
                value = extremes(dimension.distribution)[0]
            picks.append((dimension, value))
            return value

        drawn = self.draw(tasks, pick, config.seed)
        return picks if values_in_effect(drawn, tasks) == values_in_effect(config, tasks) else None


def _draw(
    settings: type[Settings], block: Block, context: Values, pick: Pick, task: str | None, place: str
) -> dict[str, Any]:
    """Draw the fields of `settings` that apply, in the order in which they are declared.

    `context` has what their rules may depend on: facts about the tasks, and the values drawn so far.
    """
    keys = [key for key in settings.model_fields if key != "task"]
    if conflict := _unavoidable_conflict(settings, keys, block, dict(context)):
        raise InputError(f"{place}: for the task {task}, {conflict}, which the space or the task rules out.")
    values: dict[str, Any] = {}
    for index, key in enumerate(keys):
        known = {**context, **values}
        if not settings.applies(key, known):
            continue
        distribution = _distribution(settings, key, block)
        if (
            isinstance(distribution, Choice)
            and len(distribution.options) > 1
            and _may_conflict(settings, key, distribution.options)
        ):
            possible = {
                option: own
                for option, own in distribution.options.items()
                if not _unavoidable_conflict(settings, keys[index + 1 :], block | own, known | {key: option})
            }
            distribution = Choice(possible, distribution.rare)
        if isinstance(distribution, Choice) and len(distribution.options) == 1:
            [values[key]] = distribution.options
        else:
            values[key] = pick(Dimension(task, key, distribution))
        if isinstance(distribution, Choice):
            block = block | distribution.options[values[key]]
    return values


def _distribution(settings: type[Settings], key: str, block: Block) -> Distribution:
    return block.get(key) or constant(settings.model_fields[key].default)


def _unavoidable_conflict(
    settings: type[Settings], keys: list[str], block: Block, values: dict[str, Any]
) -> str | None:
    """Describe a rule that is broken however the remaining `keys` are drawn. None if some draw is valid."""
    if not _constrained_keys(settings):
        return None
    if not keys:
        return settings.conflict(values)
    key, *rest = keys
    if not settings.applies(key, values):
        return _unavoidable_conflict(settings, rest, block, values)
    distribution = _distribution(settings, key, block)
    options = distribution.options if isinstance(distribution, Choice) else {distribution.low: {}}
    conflict = None
    for option, own in options.items():
        conflict = _unavoidable_conflict(settings, rest, block | own, values | {key: option})
        if conflict is None or not _may_conflict(settings, key, options):
            break
    return conflict


def _may_conflict(settings: type[Settings], key: str, options: dict[Any, Block]) -> bool:
    """Whether the option picked for `key` can decide if a rule holds, directly or through its nested keys."""
    return key in _constrained_keys(settings) or any(options.values())


@cache
def _constrained_keys(settings: type[Settings]) -> frozenset[str]:
    """The keys that appear in a compatibility rule (`OneOf.needs`), on either side of it."""
    keys: set[str] = set()
    for key in settings.model_fields:
        if (options := settings.marker(key, OneOf)) and options.needs:
            keys |= {key, *(other for needs in options.needs.values() for other in needs)}
    return frozenset(keys)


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
