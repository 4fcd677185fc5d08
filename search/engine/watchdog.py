"""Times how long each worker has gone without a sign of progress."""

from collections.abc import Callable

_LONGEST_TICK_SECONDS = 5.0


class Watchdog:
    """Knows how long each watched worker has been silent, counting only the time in which the driver was listening."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._last_tick = clock()
        self._heard_at: dict[str, float] = {}
        self.awake_seconds = 0.0
        """The time so far, less any for which the driver was suspended."""

    def tick(self) -> None:
        """Let time pass. A long gap since the last call means that the driver itself stood still, as after Ctrl-Z."""
        now = self._clock()
        self.awake_seconds += min(now - self._last_tick, _LONGEST_TICK_SECONDS)
        self._last_tick = now

    def watch(self, tune_id: str) -> None:
        """Start timing a worker, unless it is being timed already."""
        self._heard_at.setdefault(tune_id, self.awake_seconds)

    def hear(self, tune_id: str) -> None:
        """Note a sign of progress. One from a worker that is no longer watched is ignored."""
        if tune_id in self._heard_at:
            self._heard_at[tune_id] = self.awake_seconds

    def forget(self, tune_id: str) -> None:
        self._heard_at.pop(tune_id, None)

    def silent_for(self, seconds: float) -> list[str]:
        """The workers that have been silent for longer than this."""
        return [tune_id for tune_id, heard_at in self._heard_at.items() if self.awake_seconds - heard_at > seconds]
