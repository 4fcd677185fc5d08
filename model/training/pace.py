"""Fits a run into a time limit."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SCORING_SHARE = 0.5
_MOST_ESTIMATED_SHARE = 0.4
_SCORING_SHARE_IF_SHORTENED = 0.2


class Pace:
    """Measures how long steps and evaluations take, and says how many more steps the time allows."""

    def __init__(self, seconds: float, scoring_steps: float = 0.0, clock: Callable[[], float] = time.monotonic) -> None:
        """Until an evaluation has been timed, it is expected to take as long as `scoring_steps` steps."""
        self._scoring_steps = scoring_steps
        self._per_step = 0.0
        self._clock = clock
        self._seconds = seconds
        self._end = clock() + seconds
        self._steps_begun = 0
        self._timed_from = 0.0
        self._evaluations: list[float] = []

    @property
    def seconds_left(self) -> float:
        return self._end - self._clock()

    @property
    def _per_evaluation(self) -> float:
        if self._evaluations:
            return self._evaluations[-1]
        # The estimate is far too high for a tiny network, whose steps are mostly overhead.
        return min(self._scoring_steps * self._per_step, _MOST_ESTIMATED_SHARE * self._seconds)

    def can_afford(self, evaluations: int, is_shortened: bool) -> bool:
        """Whether this many evaluations leave enough time for training. A shortened run is slower to begin on them."""
        share = _SCORING_SHARE_IF_SHORTENED if is_shortened and not self._evaluations else _SCORING_SHARE
        return evaluations * self._per_evaluation <= share * self._seconds

    def affordable_steps(self, evaluations_left: int) -> int | None:
        """Call this as each step begins. The count includes that step, and is None until the pace is known."""
        now = self._clock()
        timed_steps = self._steps_begun - 1
        self._steps_begun += 1
        if timed_steps <= 0:  # the first step also allocates memory and loads kernels
            self._timed_from = now
            return None
        self._per_step = (now - self._timed_from) / timed_steps
        return max(int((self._end - now - evaluations_left * self._per_evaluation) / max(self._per_step, 1e-9)), 1)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        started = self._clock()
        yield
        self._evaluations.append(self._clock() - started)
        self._timed_from += self._evaluations[-1]
