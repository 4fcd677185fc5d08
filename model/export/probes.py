"""Made-up texts on which an export is checked against the model that it came from."""

from collections.abc import Iterator
from random import Random

import numpy as np

from model.bundle import Member
from model.tasks import Task

_LONGEST_PROBE = 1024


def probe_batches(member: Member, task: Task) -> Iterator[list[tuple[str, ...]]]:
    """Test batches whose shapes differ from the traced batch's, including one text past the length limit."""
    words, chance = sorted(filter(str.isalpha, member.vocabulary.tokenizer.get_vocab())), Random(0)

    def example(*lengths: int) -> tuple[str, ...]:
        return tuple(" ".join(chance.choices(words, k=length)) for length in np.resize(lengths, len(task.text)))

    yield [example(1, 1)]
    yield [example(chance.randint(1, 24), chance.randint(1, 24)) for _ in range(7)]
    yield [example(min(member.network.max_length, _LONGEST_PROBE), 9), example(2, 12)]
