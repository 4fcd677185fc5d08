"""Finds the ranges of a space at whose end the best trials sit, so that better values may lie beyond it."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from scipy.stats import mannwhitneyu

from model.config import TaskConfig, TrialConfig
from model.encoder.interface import BertShape
from model.errors import InputError
from search.space.distributions import Block, Range
from search.space.inputs import Inputs
from search.trials.record import TrialRecord, ranked
from search.utils.formatting import shown_setting

_FEWEST_TRIALS = 8
_BEST = 3
_NEAR = 0.2  # of a range's width
_CHANCE = 0.05
_LAYER_COUNTS = "freeze_layers", "top_layers", "max_layers"


@dataclass(frozen=True)
class SearchedRange:
    """A range that a space gives a setting such as `lr` or `<task>.weight`."""

    name: str
    low: float
    high: float
    log: bool
    when: dict[str, Any]
    """The options that it is nested under, by setting."""
    open_ends: list[str]
    """Those of `low` and `high` that the setting's own bounds leave room to move."""

    def applies_to(self, record: TrialRecord) -> bool:
        is_within = record.values.get(self.name) in Range(self.low, self.high, self.log)
        return is_within and self.when.items() <= record.values.items()

    def is_near(self, end: str, record: TrialRecord) -> bool:
        scale = math.log if self.log else float
        distance = abs(scale(record.values[self.name]) - scale(getattr(self, end)))
        return distance <= _NEAR * (scale(self.high) - scale(self.low))


def searched_ranges(inputs: Inputs) -> list[SearchedRange]:
    """Every range of the space. One that is nested under an option comes after any that it overrides."""
    if inputs.space.rows:
        return []
    found = []
    for task in [None, *(task.name for task in inputs.tasks)]:
        prefix = f"{task}." if task else ""
        for key, span, when in _ranges(inputs.space.trial.block(task), prefix, {}):
            shapes = [encoder.shape for name, encoder in inputs.encoders.items() if when.get("encoder", name) == name]
            beyond = {"low": _next(span.low, -1), "high": _next(span.high, 1)}
            open_ends = [end for end, value in beyond.items() if _has_effect(task, key, value, shapes)]
            found.append(SearchedRange(prefix + key, span.low, span.high, span.log, when, open_ends))
    return sorted(found, key=lambda searched: len(searched.when))


def _ranges(block: Block, prefix: str, when: dict[str, Any]) -> Iterator[tuple[str, Range, dict[str, Any]]]:
    for key, span in block.items():
        if isinstance(span, Range):
            yield key, span, when
        else:
            for option, own in span.options.items():
                yield from _ranges(own, prefix, when | {prefix + key: option})


def _next(value: float, direction: int) -> float:
    return value + direction if isinstance(value, int) else math.nextafter(value, direction * math.inf)


def _has_effect(task: str | None, key: str, value: float, shapes: Sequence[BertShape]) -> bool:
    """Whether the key can take this value, and some encoder has the layers or the tokens for it."""
    try:
        (TaskConfig if task else TrialConfig).check(key, value, key)
    except InputError:
        return False
    if key in _LAYER_COUNTS:
        return any(value <= shape.num_hidden_layers for shape in shapes)
    if key == "max_length":
        return any(value <= shape.max_tokens for shape in shapes)
    return key != "seed"


def range_advice(ranges: Sequence[SearchedRange], records: Collection[TrialRecord]) -> list[str]:
    """A sentence for each range at whose end the best trials sit, and then one on what to do."""
    by_range = defaultdict(list)
    trials = ranked(record for record in records if record.is_over and not record.error and record.finalist_of is None)
    for record in trials:
        drawn_from = {searched.name: index for index, searched in enumerate(ranges) if searched.applies_to(record)}
        for index in drawn_from.values():
            by_range[index].append(record)
    sentences = []
    for index, own in sorted(by_range.items()):
        if own[:_BEST] == trials[:_BEST]:  # a range under a losing option is not worth widening
            searched = ranges[index]
            sentences += [_sentence(searched, end) for end in searched.open_ends if _is_best(searched, end, own)]
    if sentences:
        which = "that range" if len(sentences) == 1 else "those ranges"
        sentences.append(f"Widen {which} and run the same name again with more --trials. The trials so far are kept.")
    return sentences


def _is_best(searched: SearchedRange, end: str, trials: list[TrialRecord]) -> bool:
    """Whether the first `trials` are near this end, and those near it beat the others by more than chance.

    The first alone would mislead, as a sampler stays close to its best trial on settings that make no difference.
    """
    if len(trials) < _FEWEST_TRIALS or not all(searched.is_near(end, record) for record in trials[:_BEST]):
        return False
    near = [record.objective for record in trials if searched.is_near(end, record)]
    others = [record.objective for record in trials if not searched.is_near(end, record)]
    return bool(others) and bool(mannwhitneyu(near, others, alternative="greater").pvalue < _CHANCE)


def _sentence(searched: SearchedRange, end: str) -> str:
    options = ", ".join(f"{name}={shown_setting(option)}" for name, option in searched.when.items())
    condition = f" with {options}" if options else ""
    span = f"{shown_setting(searched.low)} to {shown_setting(searched.high)}"
    return f"The best trials sit at the {end} end of the range of {searched.name}{condition}, {span}."
