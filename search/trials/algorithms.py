"""Makes the Optuna sampler and pruner that a space names, with defaults that suit a search of few, costly trials."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from optuna import pruners, samplers
from optuna.exceptions import ExperimentalWarning

from model.errors import InputError, suggest
from search.space.plan import Plan
from search.space.sections import name_of, options_of

Algorithm = TypeVar("Algorithm")
STATELESS_SAMPLERS = ("tpe", "gp", "random", "grid")
"""These go by the trials' results alone. The others also count or group their own draws."""
FEWEST_RIVALS = 3
"""No trial is stopped until this many others have got as far, so that enough finish to form an ensemble."""


def new_sampler(plan: Plan, trial_number: int = 0) -> samplers.BaseSampler:
    """The sampler of `search.sampler`. Each `trial_number` gives it another seed."""
    search = plan.space.search
    options = options_of(search.sampler)
    first_seed = options.pop("seed", search.seed)
    if not isinstance(first_seed, int) or first_seed < 0:
        raise InputError(f"{plan.space.path}: search.sampler.seed: give a whole number from 0 up.")
    seed = int(np.random.SeedSequence([first_seed, trial_number]).generate_state(1)[0])
    few = min(max(plan.trials // 4, 4), 10)
    defaults: dict[str, tuple[Callable[..., samplers.BaseSampler], dict[str, Any]]] = {
        "tpe": (samplers.TPESampler, {"n_startup_trials": few, "multivariate": True}),
        "gp": (samplers.GPSampler, {"n_startup_trials": few}),
        # CMA-ES models numbers alone, and leaves the choices to its independent sampler.
        "cmaes": (
            samplers.CmaEsSampler,
            {
                "independent_sampler": samplers.TPESampler(n_startup_trials=few, seed=seed),
                "warn_independent_sampling": False,
            },
        ),
        "qmc": (samplers.QMCSampler, {"scramble": True}),
        "nsga2": (samplers.NSGAIISampler, {"population_size": min(max(plan.trials // 4, 4), 50)}),
        "random": (samplers.RandomSampler, {}),
        "grid": (samplers.RandomSampler, {}),  # the plan picks every value
    }
    kind, settings = defaults[plan.space.sampler]
    return _made(kind, settings | options | {"seed": seed}, f"{plan.space.path}: search.sampler")


def new_pruner(plan: Plan) -> pruners.BasePruner:
    """The pruner of `search.pruner`. Its steps are percentages of a trial's training."""
    search = plan.space.search
    grace = max(round(100 * search.grace), 1)
    halving = {"min_resource": grace, "reduction_factor": search.reduction}
    defaults: dict[str, tuple[Callable[..., pruners.BasePruner], dict[str, Any]]] = {
        "asha": (pruners.SuccessiveHalvingPruner, halving),
        "hyperband": (pruners.HyperbandPruner, halving | {"max_resource": 100}),
        "median": (pruners.MedianPruner, {"n_startup_trials": FEWEST_RIVALS, "n_warmup_steps": grace}),
        "none": (pruners.NopPruner, {}),
    }
    kind, settings = defaults[plan.space.pruner]
    options = options_of(search.pruner) if name_of(search.pruner) == plan.space.pruner else {}
    return _made(kind, settings | options, f"{plan.space.path}: search.pruner")


@contextmanager
def explaining_failure(algorithm: object, key: str) -> Iterator[None]:
    """Optuna checks some options only when it first uses them."""
    try:
        yield
    except Exception as error:
        raise InputError(
            f"{key}: {type(algorithm).__name__} failed, with {error!r}. Check its options, and run the search again."
        ) from error


def _made(kind: Callable[..., Algorithm], settings: dict[str, Any], place: str) -> Algorithm:
    known = inspect.signature(kind).parameters
    for key, value in settings.items():
        if key not in known:
            raise InputError(f"{place}.{key}: Optuna's {kind.__name__} has no such option. {suggest(key, known)}")
        # Optuna would fail on these only once trials have run.
        default = known[key].default
        if isinstance(default, int) and not isinstance(value, int):
            wanted = "true or false" if isinstance(default, bool) else "a whole number"
            raise InputError(f"{place}.{key}: got {value!r}, but it should be {wanted}.")
    try:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            return kind(**settings)
    except (TypeError, ValueError) as error:
        raise InputError(f"{place}: {error}") from error
