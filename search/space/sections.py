"""The `search`, `resources` and `ensemble` sections of a space."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from pydantic_core.core_schema import ValidationInfo

from model.config import Count
from model.ensemble.choice import RULE_METHODS, Rule
from model.errors import InputError
from model.training.fast_path import PATHS
from model.utils.settings import OneOf, Settings
from search.utils.formatting import parse_duration


def _auto_is_none(value: Any) -> Any:
    return None if value == "auto" else value


def _duration(value: Any) -> Any:
    try:
        if value is not None and not parse_duration(str(value)):
            raise ValueError("must be above 0")
    except InputError as error:
        raise ValueError(str(error)) from None
    return value


Auto = BeforeValidator(_auto_is_none)


SAMPLERS = {
    "tpe": "The tree-structured Parzen estimator.",
    "gp": "Bayesian optimisation with a Gaussian process.",
    "cmaes": "CMA-ES for ranges, with TPE for choices. It takes one objective.",
    "qmc": "A Sobol sequence, which covers the space evenly.",
    "nsga2": "A genetic algorithm, for many trials and several objectives.",
    "random": "Independent draws.",
    "grid": "Every combination of the space's choices.",
}
ABLATION_SAMPLERS = ("random", "grid")
PRUNERS = {
    "auto": "`asha`, or `none` for `random`, `grid`, `rows` and several objectives.",
    "asha": "Asynchronous successive halving.",
    "hyperband": "Several brackets of successive halving, some of which wait longer.",
    "median": "Stops a trial that is below the median of the finished ones.",
    "none": "Every trial trains to its end.",
}
Named = str | dict[str, Any]
"""A name, or a mapping with a `name` and the options of Optuna's class."""


class NameWithOptions(OneOf):
    """Marks a key that takes a name from `table`, or `{name: NAME, OPTION: VALUE}`."""

    def _check(self, value: object, info: ValidationInfo) -> object:
        if isinstance(value, dict) and "name" not in value:
            raise ValueError(f"add the key `name`, as in {{name: {next(iter(self.table))}}}.")
        name = value["name"] if isinstance(value, dict) else value
        if name == "local" and self.table is SAMPLERS:
            raise ValueError("`local` has been removed. Write `sampler: gp, portfolio: true`.")
        super()._check(name, info)
        return value


def name_of(named: Named) -> str:
    return named if isinstance(named, str) else named["name"]


def options_of(named: Named) -> dict[str, Any]:
    return {} if isinstance(named, str) else {key: value for key, value in named.items() if key != "name"}


class SearchSettings(Settings):
    trials: Annotated[int, Field(ge=1, le=100_000)] = 16
    """The number of trials in all. A grid or `rows` has as many as it needs, unless this is given and lower."""
    time: Annotated[str | None, BeforeValidator(_duration)] = None
    """The wall-clock time that one run of the search may take, such as `8m`. Trials are shortened to end within it."""
    patience: Count | None = None
    """The search ends once this many trials in a row have not improved on those before."""
    sampler: Annotated[Named, NameWithOptions(SAMPLERS)] = "tpe"
    """What proposes trials: a name, or `{name: tpe, n_startup_trials: 8}` with Optuna's options. `rows` are a grid."""
    pruner: Annotated[Named, NameWithOptions(PRUNERS)] = "auto"
    """What stops weak trials: a name, or a mapping as for `sampler`. Its steps are percentages of a trial."""
    portfolio: bool = False
    """Whether the search starts with a trial of each encoder, and four configurations that did well on other data."""
    objectives: list[str] = Field(default=["score"], min_length=1)
    """What trials compete on: `score` (the mean dev score), `latency`, `size` or the names of tasks."""
    serve_on: Literal["cpu", "cuda"] = "cpu"
    """Where the model will serve, and so where its latency is measured."""
    seeds: Annotated[int, Field(ge=1, le=1000)] = 1
    """How often each configuration of `grid`, `random` or `rows` runs, each time with another seed."""
    keep: Count = 5
    """How many of the best trials keep their weights."""
    keep_per_task: bool = True
    """Whether each of several tasks also keeps its `keep` best trials, at the checkpoints that were best for it."""
    baselines: bool = True
    """Whether TF-IDF and a frozen probe of the first encoder are fitted and scored beside the trials."""
    keep_probe: bool = True
    """Whether the frozen probe keeps its weights, which are a whole encoder's, and so can join an ensemble."""
    upload_texts: bool = False
    """Whether a tracking server, or a remote `--storage`, is sent the dev and test texts and the report's examples."""
    finalists: Annotated[int, Field(ge=0, le=100)] = 0
    """After the last trial, this many of the best configurations train again at full length, with new seeds."""
    finalist_seeds: Annotated[int, Field(ge=1, le=100)] = 2
    """The number of new seeds for each finalist."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the sampler and the trials."""
    early_stopping: bool = True
    """False turns off any pruner."""
    grace: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The share of its steps that every trial gets. The pruner first compares trials there."""
    reduction: Annotated[int, Field(ge=2)] = 2
    """Under `asha` and `hyperband`, one trial in this many goes on, and is next compared this many times later."""
    folds: Literal["auto"] | Annotated[int, Field(ge=2, le=20)] | None = None
    """Cross-validate in this many folds. `auto` is 4 if no task has a dev file or over 2,000 rows, and else none."""
    max_dev_rows: Annotated[int, Field(ge=2)] | None = None
    """Score only this many rows of each dev set, evenly spaced. Every reported score is then on those rows."""
    early_dev_rows: Annotated[int, Field(ge=0)] = 2000
    """Before a trial's last step, dev sets of over twice this size are first scored on this many rows. 0 is off."""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 300.0
    """The training time between a trial's checkpoints, and so about the most work that a crash can cost."""
    hang_seconds: Annotated[float, Field(ge=10)] = 240.0
    """A worker that shows no progress for this long is replaced. A pass through the network counts as progress."""

    @property
    def seconds(self) -> float | None:
        return parse_duration(self.time) if self.time else None


class Resources(Settings):
    gpus_per_trial: Annotated[Annotated[float, Field(ge=0, le=1)] | None, Auto] = None
    """0, a fraction of a GPU or 1. `auto` is 0 with no GPU, 0.25 for a small encoder and 1 for a large one."""
    cpus_per_trial: Annotated[Count | None, Auto] = None
    """Cores, and so threads. `auto` is 1 beside a GPU; otherwise it follows the encoder's size and the memory."""
    max_concurrent: Count | None = None
    """The most trials, or folds of trials, at once. Left out, it is as many as fit."""
    training_path: Annotated[str, OneOf(PATHS)] = "auto"
    """How a training step runs the encoder. Where a faster path can't run, or fails its check, it is `plain`."""


class EnsembleSettings(Settings):
    method: Annotated[str, OneOf(RULE_METHODS)] = "vote"
    """How members are chosen and combined, when `search.ensemble` is given no `--method`, `--top` or `--per-task`."""
    top: Count | None = None
    """The most members. Left out, it is 3, or no limit for `greedy` and `stack`."""
    per_task: bool = False
    """Whether each task's members are chosen separately."""
    refit: bool = False
    """Whether this rule's trials are trained again, on the training and dev rows together."""

    @property
    def rule(self) -> Rule:
        return Rule(self.method, self.top, self.per_task)
