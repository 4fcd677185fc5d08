"""Fits a run into a time limit by shortening it, so that its learning rate still decays to the end."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Pace:
    """Measures how long steps and evaluations take, and says how many more steps the time allows."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._seconds, self._end = clock, seconds, clock() + seconds
        self._steps_begun, self._timed_from = 0, 0.0
        self._evaluations: list[float] = []

    @property
    def seconds_left(self) -> float:
        return self._end - self._clock()

    def can_afford(self, evaluations: int) -> bool:
        """Whether this many evaluations would leave at least half of the time for training, as far as is known."""
        return not self._evaluations or evaluations * self._evaluations[-1] <= self._seconds / 2

    def affordable_steps(self, evaluations_left: int) -> int | None:
        """Call this as each step begins. The count includes that step, and is None until the pace is known."""
        now, timed_steps = self._clock(), self._steps_begun - 1
        self._steps_begun += 1
        if timed_steps <= 0:  # the first step also allocates memory and loads kernels
            self._timed_from = now
            return None
        per_step = (now - self._timed_from) / timed_steps
        per_evaluation = self._evaluations[-1] if self._evaluations else 0.0
        return max(int((self._end - now - evaluations_left * per_evaluation) / max(per_step, 1e-9)), 1)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        started = self._clock()
        yield
        self._evaluations.append(self._clock() - started)
        self._timed_from += self._evaluations[-1]
