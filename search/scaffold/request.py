"""From the arguments of `search.tune` to a search's checked inputs, with a guess for whatever they leave out."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from model.errors import InputError
from model.tasks_file.loading import load_tasks
from model.tasks_file.spec import read_tasks_file
from model.utils.files import remove
from model.utils.yaml_file import parse_yaml
from search.scaffold.frames import as_plain_data, store_tasks
from search.scaffold.space import DEFAULT_SECONDS, load_and_size, named_encoders, space_text
from search.space.file import AUTO, Space, load_space, parse_space
from search.space.inputs import Beginning, Inputs, load_inputs
from search.space.picks import WARM_TRIALS, WarmStart
from search.storage.folder import SearchFolder
from search.storage.stored_space import load_stored_space, stored_inputs
from search.trials.algorithms import new_pruner, new_sampler
from search.trials.finalists import searched
from search.trials.record import ranked
from search.utils.process_state import quiet_loggers
from search.utils.shipped import here_or_shipped


@dataclass(frozen=True, kw_only=True)
class Location:
    """Where a search is kept."""

    name: str | None
    """None for a new search, which is then given a name."""
    runs_dir: Path
    tracking_uri: str | None = None


@dataclass(frozen=True, kw_only=True)
class Changes:
    """What the caller sets on top of the space."""

    trials: int | None = None
    seconds: float | None = None
    encoder: str | Path | None = None
    overrides: Mapping[str, Any] | Sequence[str] = ()
    sampler: str | Mapping[str, Any] | BaseSampler | None = None
    pruner: str | Mapping[str, Any] | BasePruner | None = None

    def assignments(self) -> list[str]:
        """The overrides, and the encoder, sampler and pruner by name, as `KEY=VALUE`, which is `--set`'s form."""
        values: dict[str, Any] = {}
        written: list[str] = []
        if isinstance(self.overrides, Mapping):
            values.update(self.overrides)
        else:
            written.extend(self.overrides)
        if self.encoder:
            values["trial.encoder"] = self.encoder
        if self.sampler is not None and not isinstance(self.sampler, BaseSampler):
            values["search.sampler"] = self.sampler
        if self.pruner is not None and not isinstance(self.pruner, BasePruner):
            values["search.pruner"] = self.pruner
        return written + [f"{key}={json.dumps(value)}" for key, value in as_plain_data(values, "overrides").items()]


@dataclass(kw_only=True)
class Request:
    """What to search, as `search.tune` takes it."""

    location: Location
    tasks: Mapping[str, Any] | str | Path | None = None
    space: Mapping[str, Any] | str | Path | None = None
    data_dir: Path | None = None
    changes: Changes = Changes()
    warm_start: str | None = None

    def __post_init__(self) -> None:
        for argument, value in (("tasks", self.tasks), ("space", self.space)):
            if not isinstance(value, Mapping | str | os.PathLike | None):
                raise InputError(
                    f"`{argument}` is a mapping or the path of a YAML file, and not a {type(value).__name__}. "
                    "A table goes under a task's `train` key: see docs/python.md."
                )
        if self.changes.seconds is not None and not self.changes.seconds >= 0:
            raise InputError('`time` can\'t be negative. Give a number of seconds, or a duration such as "10m".')
        if self.tasks is None and self.space is None and self.location.name is None:
            raise InputError("Give the tasks to learn, a space, or the name of a search to resume.")
        self.name = self._new_name() if self.location.name is None else self.location.name
        self._folder = SearchFolder(self.location.runs_dir, self.name)
        self.sizes_itself = self.space is None and self.tasks is not None and not self._folder.study.exists()
        """Whether the space is the one that `init` would write."""

    def load(self) -> Inputs:
        with self._leaving_no_files_on_error():
            return self._with_algorithms(self._inputs())

    def _inputs(self) -> Inputs:
        space, stored_data_dir = self._space()
        data_dir = self._data_dir or stored_data_dir
        if not self._folder.study.exists():
            return load_inputs(space, data_dir, self.location.runs_dir, Beginning(warm_starts=self._warm_starts()))
        if self.warm_start and "warm_starts" not in self._folder.manifest:
            raise InputError(f"--warm-start is for a new search, and {self.name!r} has begun. Give another --name.")
        return stored_inputs(self._folder, space, data_dir)

    def _with_algorithms(self, inputs: Inputs) -> Inputs:
        """Add the caller's own sampler and pruner. Making those of the space checks their options."""
        new_sampler(inputs.plan)
        new_pruner(inputs.plan)
        if isinstance(self.changes.sampler, BaseSampler):
            if inputs.plan.is_ablation:
                raise InputError("`sampler` is an object, and the space has `rows`, `grid` or `random`. Remove either.")
            inputs = replace(inputs, own_sampler=self.changes.sampler)
        if isinstance(self.changes.pruner, BasePruner):
            if len(inputs.space.search.objectives) > 1:
                raise InputError("`pruner` compares one score, so it can't serve several objectives. Remove it.")
            if not inputs.space.search.early_stopping:
                raise InputError("`pruner` is an object, and the space has `early_stopping: false`. Remove either.")
            inputs = replace(inputs, own_pruner=self.changes.pruner)
        return inputs

    def _warm_starts(self) -> list[WarmStart]:
        """The values of the earlier search's best trials."""
        if self.warm_start is None:
            return []
        from search.storage.tracking import Tracking, mlflow_settings

        with mlflow_settings(), quiet_loggers("search.storage"):  # its damaged trials are no news about this search
            records = Tracking(self.location.tracking_uri, create=False).find_search(self.warm_start).records()
        if not (best := ranked(searched(records))[:WARM_TRIALS]):
            raise InputError(f"--warm-start {self.warm_start}: that search has no trial with a score.")
        return [record.values for record in best]

    def _space(self) -> tuple[Space, Path | None]:
        """The space, and what a stored one's data paths are relative to."""
        changes = self.changes.assignments()
        tasks = self._tasks_file
        trials = self.changes.trials
        if isinstance(self.space, Mapping):
            return parse_space(as_plain_data(self.space, "space"), Path("space"), changes, tasks, trials), None
        if self.space is not None:
            return load_space(here_or_shipped(self.space), changes, tasks, trials), None
        if tasks and self.sizes_itself:
            return parse_space(self._guessed_space(tasks), Path("space"), changes, tasks, trials), None
        return load_stored_space(self._folder, self.location.tracking_uri, changes, tasks, trials)

    def _guessed_space(self, tasks: Path) -> dict[str, Any]:
        encoders = named_encoders([str(self.changes.encoder or AUTO)])
        seconds = self.changes.seconds
        if seconds is None and self.changes.trials is None:
            seconds = DEFAULT_SECONDS
        data, sizing = load_and_size(lambda folds: load_tasks(tasks, self._data_dir, folds=folds), encoders, seconds)
        if seconds is None:  # `auto` would plan for an hour
            encoders = sizing.encoders
        return dict(parse_yaml(space_text(encoders, sizing, [item.task for item in data]), "space"))

    @property
    def _data_dir(self) -> Path | None:
        return self.data_dir or (Path() if isinstance(self.tasks, Mapping) else None)

    @cached_property
    def _tasks_file(self) -> Path | None:
        if isinstance(self.tasks, Mapping):
            return store_tasks(self.tasks, self._folder.data, self.data_dir or Path())
        return None if self.tasks is None else here_or_shipped(self.tasks)

    def _new_name(self) -> str:
        """With the time in it, since a shared MLflow server holds the names of other people's searches."""
        tasks = self.tasks if isinstance(self.tasks, Mapping | None) else read_tasks_file(here_or_shipped(self.tasks))
        first = str(next(iter(tasks or ()), ""))
        stem = f"{first if first.isidentifier() else 'search'}-{time.strftime('%Y%m%d-%H%M%S')}"
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        return next(name for name in names if not (self.location.runs_dir / name).exists())

    @contextmanager
    def _leaving_no_files_on_error(self) -> Iterator[None]:
        before = set(self._folder.data.glob("*"))
        try:
            yield
        except InputError:
            for file in set(self._folder.data.glob("*")) - before:
                remove(file)
            for folder in (self._folder.data, self._folder.path):
                with suppress(OSError):  # it is not there, or holds a search
                    folder.rmdir()
            raise
