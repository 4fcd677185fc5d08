"""The device-hours that a search's trials used, and an estimate of those that early stopping saved."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from search.trials.record import TrialRecord


@dataclass(frozen=True)
class Usage:
    """A trial on a GPU counts its share of that, and any other its cores. Start-up and idle workers don't count."""

    gpu_hours: float
    core_hours: float
    saved_gpu_hours: float
    saved_core_hours: float

    @property
    def used(self) -> str:
        return _shown(self.gpu_hours, self.core_hours)

    @property
    def saved(self) -> str:
        """It is empty if no trial was stopped."""
        return _shown(self.saved_gpu_hours, self.saved_core_hours)

    def __str__(self) -> str:
        """
        >>> print(Usage(gpu_hours=1.5, core_hours=0, saved_gpu_hours=0.5, saved_core_hours=0))
        Trials used 1.5 GPU-hours. Early stopping saved an estimated 0.5 GPU-hours, or 25%.
        """
        text = f"Trials used {self.used or 'no time'}."
        if not self.saved:
            return text
        if self.saved_gpu_hours:
            share = self.saved_gpu_hours / (self.gpu_hours + self.saved_gpu_hours)
        else:
            share = self.saved_core_hours / (self.core_hours + self.saved_core_hours)
        return f"{text} Early stopping saved an estimated {self.saved}, or {share:.0%}."


def usage_of(records: Iterable[TrialRecord]) -> Usage:
    """The saving is the steps that pruned trials did not take, at the pace of those that they did."""
    used = {"gpu": 0.0, "core": 0.0}
    saved = {"gpu": 0.0, "core": 0.0}
    for record in records:
        device = "gpu" if record.values.get("device") == "cuda" else "core"
        count = record.values.get("gpus" if device == "gpu" else "threads", 1)  # earlier releases did not store `gpus`
        hours = count * record.seconds / 3600
        used[device] += hours
        if record.status == "stopped early" and not (record.error or record.is_void) and record.step:
            saved[device] += hours * (record.steps / record.step - 1)
    return Usage(used["gpu"], used["core"], saved["gpu"], saved["core"])


def _shown(gpu_hours: float, core_hours: float) -> str:
    """
    >>> _shown(1234.5, 0.0000456)
    '1230 GPU-hours and 0.0000456 core-hours'
    """
    return " and ".join(
        f"{np.format_float_positional(hours, precision=3, fractional=False, trim='-')} {unit}"
        for unit, hours in (("GPU-hours", gpu_hours), ("core-hours", core_hours))
        if hours
    )
