"""The values that a key of a space may take (a constant, a choice or a range), and how they are parsed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args

from model.errors import InputError, suggest
from model.utils.settings import OneOf, Settings

KINDS = ("choice", "uniform", "log")


@dataclass(frozen=True)
class Range:
    """A numeric range that includes both ends. If the ends are integers, so are the values drawn from it."""

    low: float
    high: float
    log: bool

    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high

    def at(self, place: float) -> float:
        """The value that lies this share of the way from `low` to `high`.

        >>> Range(1, 100, log=True).at(0.5), Range(0.0, 2.0, log=False).at(0.25)
        (10, 0.5)
        """
        value = self.low * (self.high / self.low) ** place if self.log else self.low + (self.high - self.low) * place
        return min(max(round(value) if isinstance(self.low, int) else value, self.low), self.high)

    def place_of(self, value: float) -> float:
        """The reverse of `at`."""
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def __str__(self) -> str:
        return f"{'log' if self.log else 'uniform'} {self.low} to {self.high}"


@dataclass(frozen=True)
class Choice:
    """A categorical distribution. A constant is a choice with one option."""

    options: dict[Any, "Block"]
    """Each option, with the nested keys that are drawn only when it is chosen."""
    rare: frozenset[Any] = frozenset()
    """The options listed under `rarely`, which get a small share of the trials."""

    def __contains__(self, value: object) -> bool:
        return value in self.options

    def __str__(self) -> str:
        shown = []
        for option, own in self.options.items():
            name = f"rarely {option}" if option in self.rare else str(option)
            shown.append(f"{name} ({describe(own)})" if own else name)
        return " | ".join(shown)

    def tier(self, rare: bool) -> "Choice":
        """Only the rare options, or only the usual ones. If there are none of that kind, all the options."""
        return Choice(
            {option: own for option, own in self.options.items() if (option in self.rare) == rare} or self.options
        )


Distribution = Range | Choice
Block = dict[str, Distribution]
"""A group of keys, such as those under `each_task`, with the distribution of each."""


def constant(value: Any) -> Choice:
    return Choice({value: {}})


def describe(block: Block) -> str:
    """The block on one line, for display."""
    return "; ".join(f"{key}: {distribution}" for key, distribution in block.items())


def walk(block: Block) -> Iterator[tuple[str, Distribution]]:
    """Yield each key of a block with its distribution, including the keys nested under options."""
    for key, distribution in block.items():
        yield key, distribution
        if isinstance(distribution, Choice):
            for own in distribution.options.values():
                yield from walk(own)


def extremes(distribution: Distribution) -> list[Any]:
    """All the options of a choice, or the two ends of a range."""
    return list(distribution.options) if isinstance(distribution, Choice) else [distribution.low, distribution.high]


def union(distributions: list[Distribution]) -> Distribution:
    """One distribution that covers all of these. If any is a range, so is the result, which then leaves out None."""
    values = [value for span in distributions for value in extremes(span)]
    if ranges := [span for span in distributions if isinstance(span, Range)]:
        numbers = [value for value in values if value is not None]
        return Range(min(numbers), max(numbers), log=min(numbers) > 0 and all(span.log for span in ranges))
    return Choice({value: {} for value in values})


def parse_block(settings: type[Settings], content: object, place: str) -> Block:
    """Parse YAML keys into distributions, and validate their values against the fields of `settings`.

    `place` says where `content` is in the user's file. Error messages start with it.
    """
    return {key: _parse(settings, key, value, f"{place}.{key}") for key, value in mapping(content, place).items()}


def mapping(content: object, place: str) -> dict[str, Any]:
    """A copy of `content`, which must be a YAML mapping. An empty section gives an empty dict."""
    if content is not None and not isinstance(content, dict):
        raise InputError(f"{place}: expected `key: value` lines, and got {str(content)[:60]!r}.")
    return dict(content or {})


def _parse(settings: type[Settings], key: str, content: Any, place: str) -> Distribution:
    if key not in settings.model_fields or not isinstance(content, dict | list):
        return constant(settings.check(key, content, place))
    if isinstance(content, dict) and content.keys() == {"choice", "rarely"}:
        usual, rare = (_parse_choice(settings, key, content[part], place).options for part in ("choice", "rarely"))
        if repeated := usual.keys() & rare.keys():
            raise InputError(f"{place}: the option {repeated.pop()!r} is listed twice.")
        return Choice(usual | rare, frozenset(rare))
    if isinstance(content, list) or len(content) != 1:
        raise InputError(
            f"{place}: give one value, or one of {{choice: [a, b]}}, {{uniform: [low, high]}} and {{log: [low, high]}}."
        )
    [(kind, arguments)] = content.items()
    if kind == "choice":
        return _parse_choice(settings, key, arguments, place)
    if kind in KINDS:
        return _parse_range(settings, key, arguments, kind == "log", place)
    # A constant option with nested keys, as in `adapter: {pal: {...}}`.
    if settings.marker(key, OneOf) and isinstance(arguments, dict | None):
        return _parse_choice(settings, key, content, place)
    raise InputError(f"{place}: {kind!r} is not a distribution. {suggest(kind, KINDS)}")


def _parse_range(settings: type[Settings], key: str, ends: object, log: bool, place: str) -> Distribution:
    if not isinstance(ends, list) or len(ends) != 2:
        raise InputError(f"{place}: a range is a list of two numbers, [low, high].")
    kind = settings.model_fields[key].annotation
    if kind not in (int, float) and type(None) not in get_args(kind):
        raise InputError(f"{place}: this key is not a number, so it takes {{choice: [...]}} and no range.")
    low, high = (settings.check(key, end, place) for end in ends)
    if low is None or high is None or low > high:
        raise InputError(f"{place}: a range goes from low to high, and this one is {ends}.")
    if log and low <= 0:
        raise InputError(f"{place}: a log range must start above 0. Use `uniform` to include 0.")
    return constant(low) if low == high else Range(low, high, log)


def _parse_choice(settings: type[Settings], key: str, options: object, place: str) -> Choice:
    if not isinstance(options, dict | list) or not options:
        raise InputError(f"{place}: `choice` takes a list of options, or options with their own keys.")
    parsed: dict[Any, Block] = {}
    for option, own in options.items() if isinstance(options, dict) else [(option, None) for option in options]:
        value = settings.check(key, option, place)
        if value in parsed:
            raise InputError(f"{place}: the option {value!r} is listed twice.")
        parsed[value] = _parse_own_keys(settings, key, own, f"{place}.{option}")
    return Choice(parsed)


def _parse_own_keys(settings: type[Settings], parent: str, content: object, place: str) -> Block:
    """Parse the keys nested under one option of `parent`.

    Only fields declared after `parent` may be nested, because keys are drawn in that order. The parent's prefix is
    optional: under an option of `adapter`, `size` is short for `adapter_size`.
    """
    keys = list(settings.model_fields)
    names = {key.removeprefix(f"{parent}_"): key for key in keys[keys.index(parent) + 1 :] if key != "task"}
    block = {}
    for name, value in mapping(content, place).items():
        key = names.get(name, name)
        if key not in names.values():
            cause = f"can't depend on `{parent}`; nest them the other way round." if key in keys else "unknown key."
            raise InputError(f"{place}.{name}: {cause} {suggest(name, names)}")
        block[key] = _parse(settings, key, value, f"{place}.{name}")
    return block
