"""Tells a GPU that keeps failing from a trial that makes every GPU fail."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable

from search.engine.messages import Gpu

MOST_ERRORS = 3


class GpuHealth:
    """Decides whether device errors are the fault of a GPU or of a trial.

    An error first counts against the GPU, which is given up on after `MOST_ERRORS` in a row. If the GPU then completes
    another trial, its errors count against the trials that had them instead.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._errors: defaultdict[Gpu | None, list[int]] = defaultdict(list)
        """The trial behind each of a GPU's errors since it last completed one."""
        self._last_error: dict[Gpu | None, float] = {}
        self._blame: Counter[int] = Counter()
        self.given_up: dict[Gpu | None, str] = {}
        """The GPUs that get no more trials, each with the cause."""

    @property
    def given_up_nodes(self) -> set[str]:
        """The ids of the nodes whose every GPU was given up."""
        gpus = [gpu for gpu in self.given_up if gpu]
        on_node = Counter(gpu.node_id for gpu in gpus)
        return {gpu.node_id for gpu in gpus if on_node[gpu.node_id] >= gpu.node_gpus}

    def take_error(self, gpu: Gpu | None, trial: int, cause: str, worker_started: float = math.inf) -> None:
        """Record a device error.

        It is ignored if its worker started before the GPU's last error, as the same incident.
        """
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
        """Record that the GPU completed `trial`.

        Its errors are cleared, and those of other trials count against them.
        """
        self._blame.update(other for other in self._errors.pop(gpu, []) if other != trial)

    def is_to_blame(self, trial: int) -> bool:
        """Whether enough errors count against the trial that its next one should end it."""
        return self._blame[trial] >= MOST_ERRORS - 1

    def should_avoid(self, gpu: Gpu | None, trial: int) -> bool:
        """Whether this trial has brought the GPU within one error of being given up on, so another should test it."""
        return self._errors[gpu].count(trial) >= MOST_ERRORS - 1
