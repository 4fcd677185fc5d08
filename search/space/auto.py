"""Fills in a space's `encoder: auto` and `lr: auto`, by the texts' language, the hardware and the time."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from model.config import TrialConfig
from model.encoder.pretrained import Pretrained
from model.errors import InputError
from model.hardware import usable_cores
from model.hardware.devices import core_flops
from model.tasks.capabilities import WordLevel
from model.tasks_file.folding import FEW_ROWS
from model.tasks_file.task_data import TaskData, sampled_texts
from search.space.distributions import Block, Choice, Range, constant
from search.space.file import AUTO, Space, check_within
from search.space.trial_space import TrialSpace


class Rung(NamedTuple):
    name: str
    layer_parameters: float


# Each ladder starts with a sentence encoder, which makes the best frozen probe and learns from the fewest steps.
ENGLISH = [
    Rung("sentence-transformers/all-MiniLM-L6-v2", 11e6),
    Rung("distilbert/distilroberta-base", 43e6),
    Rung("FacebookAI/roberta-base", 85e6),
    Rung("FacebookAI/roberta-large", 302e6),
]
MULTILINGUAL = [
    Rung("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 21e6),
    Rung("FacebookAI/xlm-roberta-base", 85e6),
    Rung("FacebookAI/xlm-roberta-large", 302e6),
]
FEW_ROWS_ENGLISH = [ENGLISH[0], Rung("sentence-transformers/all-mpnet-base-v2", 85e6)]
"""With few rows a class, only an encoder whose vectors already mean something can learn."""
LAST_RESORTS = ["google-bert/bert-base-uncased", "google/bert_uncased_L-2_H-128_A-2"]
"""Earlier releases' defaults, which a machine with no network may have in its cache."""
LAYERS_PER_FROZEN = 3

_GPU_FLOPS = 2e13  # an estimate, for a mid-range card
_SHARE_OF_PEAK = 0.6
_TOKENS_PER_WORD = 1.3
_CHARACTERS_PER_TOKEN = 6
_ENOUGH_EXAMPLES = 6000
_EXAMPLES_PER_CLASS = 200
_ENOUGH_EPOCHS = 2
_FEW_ROWS_PER_CLASS = 100
_FEWEST_EXAMPLES = 500
_LARGE_NEEDS_TRIALS = 8
_FEW_ROWS_NEED_TRIALS = 3
_UNTIMED_SECONDS = 3600
_LR_REACH = 2.5
_ENGLISH_SHARE = 0.12
_ENGLISH_WORDS = frozenset(
    "the and you that with this have what are was how not it my your from they she but can who which would there "  # noqa: SIM905
    "were been has his her its of to is be or if when about just".split()
)


def is_english(texts: Iterable[str]) -> bool:
    """Whether the commonest English words make up their usual share of the words.

    >>> is_english(["What is the capital of Peru?"]), is_english(["Filmen er vakker, men altfor lang."])
    (True, False)
    """
    words = [word for text in texts for word in re.findall(r"[^\W\d_]+", text[:2000].lower())]
    return sum(word in _ENGLISH_WORDS for word in words) >= _ENGLISH_SHARE * len(words)


def has_few_rows(data: Sequence[TaskData]) -> bool:
    """Whether every task classifies single texts from so few rows that contrastive tuning does best."""
    return all(
        "contrastive" in item.task.config_keys
        and not item.task.paired
        and len(item.train) <= min(_FEW_ROWS_PER_CLASS * len(item.task.classes), FEW_ROWS)
        for item in data
    )


def machine_flops(gpus: float | None = None) -> float:
    """The operations a second that training gets from this machine. `gpus` is `resources.gpus_per_trial`."""
    count = 0 if gpus == 0 else torch.cuda.device_count()
    if gpus and not count:  # they are on other nodes
        count = 1
    return count * _GPU_FLOPS if count else _SHARE_OF_PEAK * core_flops() * usable_cores()


def suitable_encoders(data: Sequence[TaskData], operations: float, max_length: int) -> list[list[str]]:
    """The encoders worth a trial within this many operations: the smallest, and the largest that can learn in time.

    Returns:
        For each of the one or two places, the encoder that suits it and then those to try if that can't be had.
    """
    samples = [sampled_texts(item) for item in data]
    english = all(is_english(text for texts in sample for text in texts) for sample in samples)
    is_few = has_few_rows(data)
    if is_few:
        smallest, *larger = FEW_ROWS_ENGLISH if english else MULTILINGUAL[:1]
    else:
        smallest, *larger = ENGLISH if english else MULTILINGUAL
    other_language = MULTILINGUAL[0] if english else ENGLISH[0]
    tokens = sum(
        _enough_examples(item) * _mean_tokens(sample, max_length) for item, sample in zip(data, samples, strict=True)
    )

    def fits(rung: Rung) -> bool:
        trials = 1
        if is_few:  # runs are so short already that none may be cut
            trials = _FEW_ROWS_NEED_TRIALS
        elif rung is larger[-1]:  # it is unstable in short runs, so it needs time for several tries
            trials = _LARGE_NEEDS_TRIALS
        return 6 * tokens * (smallest.layer_parameters + trials * rung.layer_parameters) <= operations

    first = [smallest.name, *(rung.name for rung in larger), other_language.name, *reversed(LAST_RESORTS)]
    second = [rung.name for rung in reversed(larger) if fits(rung)]
    return [first, second] if second else [first]


def _enough_examples(data: TaskData) -> int:
    """About how many examples a larger encoder must see before it overtakes a sentence encoder."""
    enough = max(_ENOUGH_EXAMPLES, _EXAMPLES_PER_CLASS * len(data.task.classes))
    # In tagging every word is a lesson, and a sentence encoder was never trained to tell its words apart.
    enough = enough // 2 if isinstance(data.task, WordLevel) else enough
    return min(enough, max(_ENOUGH_EPOCHS * len(data.train), _FEWEST_EXAMPLES)) * (data.fold_count + 1)


def _mean_tokens(examples: Sequence[tuple[str, ...]], max_length: int) -> float:
    """An estimate that needs no tokenizer."""
    texts = [" ".join(example) for example in examples]
    counts = [max(_TOKENS_PER_WORD * len(text.split()), len(text) / _CHARACTERS_PER_TOKEN) + 2 for text in texts]
    return float(np.minimum(counts, max_length).mean())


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
        if errors:
            notes.append(f"{names[0]} suits this search, but could not be downloaded and is not in the cache.")
    return found, notes


def encoders_for(
    space: Space, data: Sequence[TaskData], load: Callable[[str], Pretrained]
) -> tuple[dict[str, Pretrained], list[str]]:
    """`choose_encoders` for the space's time and hardware."""
    seconds = space.search.seconds or _UNTIMED_SECONDS
    max_length = max(space.trial.offers("max_length"), default=TrialConfig().max_length)
    return choose_encoders(data, seconds * machine_flops(space.resources.gpus_per_trial), max_length, load)


def with_encoders(space: Space, encoders: dict[str, Pretrained], layers_per_frozen: int) -> Space:
    """The space with these encoders as its choice. Unless it sets `freeze_layers`, their lowest layers are frozen.

    That freezes the embeddings too, which are most of a small encoder's weights and so most of the optimiser's work.
    """

    def own_keys(encoder: Pretrained) -> Block:
        count = encoder.shape.num_hidden_layers // layers_per_frozen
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
