"""Tries work again, in smaller parts, when memory runs out."""

import gc
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import torch

from model.hardware.devices import is_out_of_memory

Result = TypeVar("Result")


def release_memory() -> None:
    """Hand unused memory back to the driver. cuBLAS, cuDNN and other processes can't draw on PyTorch's cache."""
    gc.collect()
    torch.cuda.empty_cache()


def within_memory(work: Callable[[], Result], shrink: Callable[[], bool] = lambda: False) -> Result:
    """Return `work()`. Each time that it runs out of memory, call `shrink` and try again.

    `shrink` returns whether it made the work smaller. Once it can't, there is one last try with memory released.
    """
    can_retry = True
    while True:
        try:
            return work()
        except (RuntimeError, MemoryError) as error:
            if not (can_retry and is_out_of_memory(error)):
                raise
        # Outside the handler, because the error's traceback holds the failed attempt's tensors.
        can_retry = shrink()
        release_memory()


def in_parts(
    work: Callable[[slice], Result], count: int, budget: int, cost: Callable[[int], int] = lambda start: 1
) -> Iterator[Result]:
    """Yield `work(rows)` for consecutive slices of `count` rows. Running out of memory halves the slice size.

    A slice costs at most `budget`, where `cost` is that of each row in a slice that starts at the given row.

    >>> list(in_parts(lambda rows: "abcde"[rows], count=5, budget=2))
    ['ab', 'cd', 'e']
    """

    def rows_from(start: int) -> slice:
        return slice(start, min(start + max(budget // cost(start), 1), count))

    def attempt(start: int) -> Result:
        return work(rows_from(start))

    def halve(start: int) -> bool:
        nonlocal budget
        size = rows_from(start).stop - start
        budget = max(size // 2, 1) * cost(start)
        return size > 1

    done = 0
    while done < count:
        yield within_memory(partial(attempt, done), partial(halve, done))
        done = rows_from(done).stop
