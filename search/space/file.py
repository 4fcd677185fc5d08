"""Reads a space file, with the command line's changes."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from model.ensemble.choice import DEFAULT_RULE
from model.errors import InputError, suggest
from model.tasks.base import Task
from model.utils.user_code import import_code
from model.utils.yaml_file import parse_yaml, read_yaml
from search.space.distributions import Distribution, extremes, mapping, union, walk
from search.space.sections import ABLATION_SAMPLERS, EnsembleSettings, Resources, SearchSettings, name_of
from search.space.trial_space import TrialSpace

KEYS = ("imports", "tasks", "search", "resources", "trial", "first_trials", "rows", "ensemble")
AUTO = "auto"
_OTHER_LENGTH = {"steps": "epochs", "epochs": "steps"}


@dataclass(frozen=True)
class Space:
    path: Path
    content: dict[str, Any]
    """The file's keys, with the command line's changes."""
    tasks_file: Path
    search: SearchSettings
    resources: Resources
    trial: TrialSpace
    first_trials: list[TrialSpace]
    rows: dict[str, TrialSpace]
    """Each named row's own keys."""
    encoder_base: Path
    """What an encoder's folder is relative to."""
    imports: list[str]
    """The user's files and modules, which have been imported. A file's path is as seen from the working folder."""

    @property
    def has_auto_lr(self) -> bool:
        return bool((self.content.get("trial") or {}).get("lr") == AUTO)

    @property
    def sampler(self) -> str:
        return "grid" if self.rows else name_of(self.search.sampler)

    @property
    def pruner(self) -> str:
        """The name of the pruner in force, which is never `auto`."""
        search = self.search
        name = name_of(search.pruner) if search.early_stopping else "none"
        if name != "auto":
            return name
        return "none" if self.sampler in ABLATION_SAMPLERS or len(search.objectives) > 1 else "asha"

    def whole_ranges(self, tasks: list[Task]) -> dict[str, Distribution]:
        """Every value that any trial may draw, by `lr` or `<task>.pooling`, for the keys that have several."""
        spans = defaultdict(list)
        for variant, task in product(self.variants().values(), [None, *(task.name for task in tasks)]):
            for key, span in walk(variant.block(task)):
                spans[f"{task}.{key}" if task else key].append(span)
        ranges = {name: union(found) for name, found in spans.items()}
        return {name: span for name, span in ranges.items() if len(extremes(span)) > 1}

    def variants(self) -> dict[str, TrialSpace]:
        """What trials are drawn from: each row laid over `trial`, or `trial` alone under the name ""."""
        return {name: self.trial.under(row) for name, row in self.rows.items()} or {"": self.trial}


def load_space(path: Path, changes: Sequence[str] = (), tasks: Path | None = None, trials: int | None = None) -> Space:
    return parse_space(read_yaml(path), path, changes, tasks, trials)


def parse_space(
    content: dict[str, Any],
    path: Path,
    changes: Sequence[str],
    tasks: Path | None,
    trials: int | None,
    stored_base: Path | None = None,
) -> Space:
    """For a search's stored copy of its space, `stored_base` is what the original's encoder was relative to."""
    count = [] if trials is None else [f"search.trials={trials}"]
    changed = [_apply(content, change) for change in [*changes, *count]]
    place = f"{path} with --set" if changes else str(path)
    for key in content:
        if key not in KEYS:
            raise InputError(f"{place}: {key}: unknown key. {suggest(key, KEYS)}")

    def base(key: str) -> Path:
        return Path() if key in changed else stored_base or path.parent

    imports = _import_all(content.get("imports"), Path() if "imports" in changed else path.parent, f"{place}: imports")
    keys = mapping(content.get("trial"), f"{place}: trial")
    # `search.space.auto` fills the rate in, once the encoders are known.
    trial = TrialSpace.parse({key: keys[key] for key in keys if (key, keys[key]) != ("lr", AUTO)}, f"{place}: trial")
    first_trials = _first_trials(content.get("first_trials") or [], f"{place}: first_trials")
    if not stored_base and not any(key.startswith("trial") for key in changed):  # --set may narrow the space past them
        for first in first_trials:
            check_within(first, trial, unchecked={key for key in ("encoder", "lr") if keys.get(key) == AUTO})
    search = SearchSettings.parse(mapping(content.get("search"), f"{place}: search"), f"{place}: search")
    resources = Resources.parse(mapping(content.get("resources"), f"{place}: resources"), f"{place}: resources")
    ensemble_settings(content, place)  # checked before any training
    if tasks is None and not isinstance(content.get("tasks"), str):
        raise InputError(f"{place}: tasks: give the path of a tasks file here, or with --tasks.")
    tasks_file = tasks or base("tasks") / Path(content["tasks"]).expanduser()
    rows = {
        name: TrialSpace.parse(row, f"{place}: rows.{name}")
        for name, row in mapping(content.get("rows"), f"{place}: rows").items()
    }
    space = Space(
        path, content, tasks_file, search, resources, trial, first_trials, rows, base("trial.encoder"), imports
    )
    _check_sampler(space, place)
    return space


def ensemble_settings(content: dict[str, Any], place: str = "the space") -> EnsembleSettings:
    """What is under a space's `ensemble` key. Where that has no key of a rule, it is the default rule."""
    keys = mapping(content.get("ensemble"), f"{place}: ensemble")
    if keys.keys() <= {"refit"}:
        keys = keys | {"method": DEFAULT_RULE.method, "top": DEFAULT_RULE.top}
    return EnsembleSettings.parse(keys, f"{place}: ensemble")


def _import_all(listed: object, base: Path, place: str) -> list[str]:
    """They register the names that the rest of the space may use, so they come first."""
    names = [listed] if isinstance(listed, str) else listed or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{place}: expected a list of .py files or module names.")
    found = [os.path.normpath(base / Path(name).expanduser()) if name.endswith(".py") else name for name in names]
    for name in found:
        try:
            import_code(name)
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
    return found


def _check_sampler(space: Space, place: str) -> None:
    search = space.search
    if space.rows and "sampler" in search.model_fields_set and name_of(search.sampler) != "grid":
        raise InputError(f"{place}: search.sampler: `rows` are fixed, so they take no sampler. Remove either.")
    if search.seeds > 1 and space.sampler not in ABLATION_SAMPLERS:
        raise InputError(f"{place}: search.seeds needs `rows`, or `sampler` set to grid or random.")
    if search.seeds > 1 and any(variant.offers("seed") for variant in space.variants().values()):
        raise InputError(f"{place}: search.seeds gives each trial its seed. Remove `seed` from the trial.")
    if space.has_auto_lr and space.sampler == "grid":
        raise InputError(f"{place}: trial.lr: `auto` is a range, which a grid or `rows` can't take. Give a number.")
    if search.time and space.sampler == "grid":
        raise InputError(
            f"{place}: search.time shortens trials, so those of a grid or `rows` would not compare. Remove it, and "
            "pause the search with --time-limit instead."
        )
    of_samplers = {
        "first_trials": space.first_trials,
        "search.portfolio": search.portfolio,
        "search.patience": search.patience,
    }
    for key, value in of_samplers.items():
        if value and space.sampler == "grid":
            raise InputError(f"{place}: {key} has no place in a grid or beside `rows`. Remove it.")
    if len(search.objectives) > 1 and space.sampler == "cmaes":
        raise InputError(f"{place}: search.sampler: `cmaes` takes one objective. Use `gp`, `tpe` or `nsga2`.")
    if len(search.objectives) > 1 and space.pruner != "none":
        raise InputError(f"{place}: search.pruner compares one score, so it can't serve several objectives. Remove it.")


def _apply(content: dict[str, Any], change: str) -> str:
    """Make one `--set` change, and return its key."""
    key, equals, text = (part.strip() for part in change.partition("="))
    if not equals or not all(key.split(".")):
        raise InputError(f"--set {change}: write KEY=VALUE, such as trial.lr=1e-4.")
    *parents, last = key.split(".")
    for parent in parents:
        content[parent] = mapping(content.get(parent), f"--set {key}: {parent}")
        content = content[parent]
    content[last] = parse_yaml(text, f"--set {key}")
    if last in _OTHER_LENGTH:
        content.pop(_OTHER_LENGTH[last], None)
    return key


def _first_trials(content: object, place: str) -> list[TrialSpace]:
    if not isinstance(content, list):
        raise InputError(f"{place}: expected a list, with each trial's values under a `-`.")
    trials = [TrialSpace.parse(entry, f"{place}[{index}]") for index, entry in enumerate(content)]
    for trial in trials:
        for path, block in trial.blocks().items():
            for key, distribution in walk(block):
                if len(extremes(distribution)) > 1:
                    raise InputError(f"{trial.place}.{path}{key}: a first trial takes one value, not a distribution.")
    return trials


def check_within(first: TrialSpace, space: TrialSpace, unchecked: Collection[str] = ()) -> None:
    """Raise `InputError` if the space doesn't offer one of a first trial's values."""
    for path, block in first.blocks().items():
        sources = [space.each_task, *space.task.values()] if path else [space.shared]
        for key, pinned in walk(block):
            offered = [distribution for source in sources for name, distribution in walk(source) if name == key]
            [value] = extremes(pinned)
            if key not in unchecked and not any(value in distribution for distribution in offered):
                has = f"has {offered[0]}" if offered else "does not search this key"
                raise InputError(
                    f"{first.place}.{path}{key}: {value} is outside the space, which {has}. Change either."
                )
