"""How a search is asked to pause: by its caller, or by the clock."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class Pause:
    """A caller's switch for pausing a search.

    Set `is_requested`, from any thread, and the running trials save checkpoints and stop.
    """

    is_requested = False
    is_impatient = False
    """Set this too, and checkpoints that are still waiting for the disk are given up."""

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Wraps the work during which the engine polls `is_requested` and must not be interrupted.

        A subclass that handles signals overrides this, to set the flag there instead of raising `KeyboardInterrupt`.
        """
        yield


@dataclass(frozen=True)
class Deadline:
    """The time at which a search pauses itself."""

    at: float
    """On the clock of `time.monotonic`."""
    waits_for_score: bool = False
    """If true, the deadline does not pass until some trial has a score."""

    def has_passed(self, now: float, has_score: bool) -> bool:
        return now >= self.at and (has_score or not self.waits_for_score)
