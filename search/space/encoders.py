"""Chooses the encoders that `encoder: auto` stands for, by the texts' language, the hardware and the time."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from model.hardware.cores import usable_cores
from model.hardware.devices import core_flops
from model.tasks_file.audit import sampled_texts
from model.tasks_file.task_data import TaskData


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
LAST_RESORTS = ["google-bert/bert-base-uncased", "google/bert_uncased_L-2_H-128_A-2"]
"""Earlier releases' defaults, which a machine with no network may have in its cache."""

_GPU_FLOPS, _SHARE_OF_PEAK = 2e13, 0.6  # the first is an estimate, for a mid-range card
_TOKENS_PER_WORD, _CHARACTERS_PER_TOKEN = 1.3, 6
_ENOUGH_EXAMPLES, _EXAMPLES_PER_CLASS, _ENOUGH_EPOCHS = 6000, 200, 2
_LARGE_NEEDS_TRIALS = 8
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


def machine_flops(gpus: float | None = None) -> float:
    """The operations a second that training gets from this machine. `gpus` is `resources.gpus_per_trial`."""
    count = 0 if gpus == 0 else max(torch.cuda.device_count(), bool(gpus))
    return count * _GPU_FLOPS if count else _SHARE_OF_PEAK * core_flops() * usable_cores()


def suitable_encoders(data: Sequence[TaskData], operations: float, max_length: int) -> list[list[str]]:
    """The encoders worth a trial within this many operations: the smallest, and the largest that can learn in time.

    Returns:
        For each of the one or two places, the encoder that suits it and then those to try if that can't be had.
    """
    samples = [sampled_texts(item) for item in data]
    english = all(is_english(text for texts in sample for text in texts) for sample in samples)
    (smallest, *larger), others = (ENGLISH, MULTILINGUAL) if english else (MULTILINGUAL, ENGLISH)
    tokens = sum(
        _enough_examples(item) * _mean_tokens(sample, max_length) for item, sample in zip(data, samples, strict=True)
    )

    def fits(rung: Rung) -> bool:
        # The largest rung is unstable in short runs, so it needs time for several tries.
        trials = _LARGE_NEEDS_TRIALS if rung is larger[-1] else 1
        return 6 * tokens * (smallest.layer_parameters + trials * rung.layer_parameters) <= operations

    first = [smallest.name, *(rung.name for rung in larger), others[0].name, *reversed(LAST_RESORTS)]
    second = [rung.name for rung in reversed(larger) if fits(rung)]
    return [first, second] if second else [first]


def _enough_examples(data: TaskData) -> int:
    """About how many examples a larger encoder must see before it overtakes a sentence encoder."""
    enough = max(_ENOUGH_EXAMPLES, _EXAMPLES_PER_CLASS * len(data.task.classes))
    # In tagging every word is a lesson, and a sentence encoder was never trained to tell its words apart.
    return min(enough // 2 if data.task.per_word else enough, _ENOUGH_EPOCHS * len(data.train))


def _mean_tokens(examples: Sequence[tuple[str, ...]], max_length: int) -> float:
    """An estimate that needs no tokenizer."""
    texts = [" ".join(example) for example in examples]
    counts = [max(_TOKENS_PER_WORD * len(text.split()), len(text) / _CHARACTERS_PER_TOKEN) + 2 for text in texts]
    return float(np.minimum(counts, max_length).mean())
