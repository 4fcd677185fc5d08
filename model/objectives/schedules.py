"""Learning-rate schedules. Each maps progress after warm-up, from 0 to 1, to a fraction of the peak rate."""

import math
from collections.abc import Callable

_EXPONENTIAL_END = 0.1


def constant(progress: float) -> float:
    """No decay."""
    return 1.0


def linear(progress: float) -> float:
    """A straight line to zero."""
    return 1 - progress


def cosine(progress: float) -> float:
    """Half a cosine wave to zero."""
    return (1 + math.cos(math.pi * progress)) / 2


def linear_cosine_exp(progress: float) -> float:
    """The product of `linear`, `cosine` and an exponential decay to a tenth: steep, then flat."""
    return linear(progress) * cosine(progress) * _EXPONENTIAL_END**progress


SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": constant,
    "linear": linear,
    "cosine": cosine,
    "linear_cosine_exp": linear_cosine_exp,
}


def warmup_steps(warmup: float, steps: int) -> int:
    """The number of warm-up steps, rounded up so that a small `warmup` share still gives one."""
    return math.ceil(round(warmup * steps, 9))


def lr_factor(scheduler: str, step: int, steps: int, warmup: float) -> float:
    """The share of the peak rate at `step`, counted from 0. No step has a rate of zero."""
    rising = warmup_steps(warmup, steps)
    if step < rising:
        return (step + 1) / (rising + 1)
    return SCHEDULES[scheduler]((step - rising) / (steps - rising))
