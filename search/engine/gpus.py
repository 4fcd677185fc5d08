"""Tells a GPU that keeps failing from a trial that makes every GPU fail."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable

from search.engine.messages import Gpu

MOST_ERRORS = 3


class GpuHealth:
    """A device error counts against the GPU. It passes to its trial once that GPU has seen another trial through."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._errors: defaultdict[Gpu | None, list[int]] = defaultdict(list)
        """The trial behind each of a GPU's errors since it last completed one."""
        self._last_error: dict[Gpu | None, float] = {}
        self._blame: Counter[int] = Counter()
        self.given_up: dict[Gpu | None, str] = {}
        """The GPUs that get no more trials, each with the cause."""

    def take_error(self, gpu: Gpu | None, trial: int, cause: str, worker_started: float = math.inf) -> None:
        if "device-side assert" in cause:  # a kernel checked the trial's own indices or values
            self._blame[trial] += 1
            return
        if worker_started < self._last_error.get(gpu, -math.inf):  # one incident hits all who share the GPU
            return
        self._last_error[gpu] = self._clock()
        errors = self._errors[gpu]
        errors.append(trial)
        if len(errors) == MOST_ERRORS:
            self.given_up[gpu] = f"it failed {MOST_ERRORS} times in a row, last with {cause}"
            if set(errors) == {trial}:  # there was no other trial to test it with
                self._blame[trial] += 1

    def take_success(self, gpu: Gpu | None, trial: int) -> None:
        self._blame.update(other for other in self._errors.pop(gpu, []) if other != trial)

    def is_to_blame(self, trial: int) -> bool:
        return self._blame[trial] >= MOST_ERRORS - 1

    def should_avoid(self, gpu: Gpu | None, trial: int) -> bool:
        """Whether the GPU's last chance is better spent on another trial."""
        return self._errors[gpu].count(trial) >= MOST_ERRORS - 1
