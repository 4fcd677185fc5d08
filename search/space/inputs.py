"""Loads and checks everything that a search needs, before Ray starts."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from model.batching.tokens import MAX_TOKENS
from model.config import TaskConfig, TrialConfig, comparable, values_in_effect
from model.data.examples import RowHashes, hashes_of, text_hashes
from model.data.reading import FIRST_READING, LATEST_READING
from model.encoder.pretrained import Pretrained, find_encoder, is_model_folder, load_pretrained
from model.errors import InputError
from model.objectives import metrics
from model.tasks.base import Task
from model.tasks_file.files import files_digest, task_files
from model.tasks_file.loading import load_files
from model.tasks_file.one_task import check_class_sizes
from model.tasks_file.task_data import TaskData
from model.training.scoring import FULL_SCORING, Scoring
from model.utils.user_code import Requirement, requirements
from search.space import auto
from search.space.distributions import extremes, walk
from search.space.file import Space
from search.space.objectives import check_objectives, counting_objectives
from search.space.picks import WarmStart
from search.space.plan import Plan
from search.space.sections import ABLATION_SAMPLERS
from search.space.stored_rows import WARM_START, Origin, StoredRows, find_seen_rows
from search.space.trial_space import TrialSpace, check_supported, encoder_choice, narrowed_by_encoder

if TYPE_CHECKING:
    from optuna.pruners import BasePruner
    from optuna.samplers import BaseSampler

_EXAMPLE_CONFIGS = 64
_TIMING_SECONDS = 0.25  # for each task, where latency is an objective
_MOST_BASELINE_CLASSES = 1000
MAY_CHANGE = {
    *("trials", "time", "patience", "finalists", "finalist_seeds", "checkpoint_seconds", "hang_seconds"),
    *("baselines", "keep", "keep_per_task", "keep_probe", "upload_texts"),
    *("sampler", "portfolio", "pruner", "early_stopping", "grace", "reduction"),
}
"""The keys of `search` that may differ between two runs of one search."""


@dataclass(frozen=True)
class Inputs:
    space: Space
    plan: Plan
    data: list[TaskData]
    encoders: dict[str, Pretrained]
    example_configs: list[TrialConfig]
    origin: Origin
    data_dir: Path | None = None
    reading: int = LATEST_READING
    auto_encoders: Sequence[str] = ()
    """What `encoder: auto` stands for."""
    layers_per_frozen: int = auto.LAYERS_PER_FROZEN
    notes: Sequence[str] = ()
    warm_start_rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The hashes of the rows that an encoder from a model folder trained on. They are left out of dev and test."""
    own_sampler: "BaseSampler | None" = None
    """An object that a program gave, in place of the sampler that the space names."""
    own_pruner: "BasePruner | None" = None

    @property
    def has_baselines(self) -> bool:
        """A few-shot task has no fixed classes to learn, and very many would take a baseline as long as a trial."""
        unsuited = any(task.episodes or len(task.classes) > _MOST_BASELINE_CLASSES for task in self.tasks)
        return self.space.search.baselines and not unsuited

    @property
    def scoring(self) -> Scoring:
        """A search of the first release goes on as it began, and an ablation gives every row the same chances."""
        if self.reading == FIRST_READING:
            return FULL_SCORING
        return Scoring(
            skips_untrained=True,
            sample_rows=0 if self.plan.is_ablation or self.folds else self.space.search.early_dev_rows,
            serve_on=self.space.search.serve_on,
            timing_seconds=_TIMING_SECONDS if "latency" in self.space.search.objectives else 0.0,
        )

    @property
    def folds(self) -> int:
        """What `search.folds` comes to. It is 0 for a search that is not cross-validated."""
        return self.data[0].fold_count

    @property
    def keeps_per_task(self) -> bool:
        return self.space.search.keep_per_task and len(self.data) > 1 and self.reading != FIRST_READING

    @property
    def most_parameters(self) -> int:
        """The size of the largest encoder."""
        return max(encoder.parameters for encoder in self.encoders.values())

    @property
    def tasks(self) -> list[Task]:
        return [item.task for item in self.data]

    @property
    def baselines(self) -> dict[str, float]:
        return {item.task.name: metrics.baseline(item.task, item.dev.labels) for item in self.data}

    @property
    def code(self) -> list[Requirement]:
        """The user's own components that the tasks or the space name."""
        blocks = [block for part in self.space.variants().values() for block in part.blocks().values()]
        offered = [(key, value) for block in blocks for key, span in walk(block) for value in extremes(span)]
        return requirements([*(("metric", task.metric) for task in self.tasks), *offered])

    @property
    def tokens_read(self) -> int | None:
        """How many tokens of each text some trial may read. None for all."""
        parts = self.space.variants().values()
        if any(way != "start" for part in parts for way in part.offers("long_text")):
            return None
        return max([MAX_TOKENS, *(length for part in parts for length in part.offers("max_length"))])

    def varying_keys(self) -> set[str]:
        """The keys that differ between trials, as `lr` or `<task>.pooling`."""
        seen: defaultdict[str, set[object]] = defaultdict(set)
        for config in self.example_configs:
            for key, value in comparable(values_in_effect(config, self.tasks), config.task).items():
                seen[key].add(value)
        return {key for key, values in seen.items() if len(values) > 1 and key != "seed"}

    def seen_rows(self, trains_on_dev: bool = False) -> RowHashes:
        """Training rows include those of extra sources, and those that an encoder from a model folder trained on."""
        seen = {WARM_START: self.warm_start_rows}
        for item in self.data:
            texts = list(item.train.texts)
            if item.extra:
                texts += item.extra.texts
            if trains_on_dev:
                texts += item.task.in_pieces(item.dev).texts
            seen[f"train/{item.task.name}"] = np.union1d(text_hashes(texts), self.warm_start_rows)
            seen[f"dev/{item.task.name}"] = np.unique(text_hashes(item.dev.texts))
        return seen

    def fingerprint(self) -> dict[str, str]:
        """What must stay the same for a search's trials to be comparable. It holds no path that a move would change."""
        space = self.space
        may_change = MAY_CHANGE | {"seeds"} if space.sampler == "grid" else MAY_CHANGE
        settings = space.search.model_dump(exclude=may_change, exclude_defaults=True)
        facts = {f"search.{key}": str(value) for key, value in settings.items()}
        if space.sampler in ABLATION_SAMPLERS and not space.rows:  # their trials' names go by the count
            facts["search.sampler"] = space.sampler
        if space.rows:
            facts["the rows"] = ", ".join(space.rows)
        parts = {"trial": space.trial} | {f"first_trials[{n}]": first for n, first in enumerate(space.first_trials)}
        parts |= {f"rows.{name}": row for name, row in space.rows.items()}
        for name, part in parts.items():
            for path, block in part.blocks().items():
                facts |= {f"{name}.{path}{key}": str(distribution) for key, distribution in block.items()}
        facts["the tasks"] = ", ".join(f"{task.name} ({task.metric_name} x {task.importance:g})" for task in self.tasks)
        if any(order != "given" for part in space.variants().values() for order in part.offers("pair_order")):
            facts["the symmetric tasks"] = ", ".join(task.name for task in self.tasks if task.symmetric)
        for item in self.data:
            facts[f"the classes of {item.task.name}"] = ", ".join(item.task.classes)
            facts[f"the training data of {item.task.name}"] = item.train.digest()
            facts[f"the dev data of {item.task.name}"] = item.dev.digest()
            if item.task.episodes:
                facts[f"the episodes of {item.task.name}"] = str(item.task.episodes)
            if item.extra:
                facts[f"the extra data of {item.task.name}"] = item.extra.digest()
        return facts | {f"the weights of {name}": _checksum(encoder) for name, encoder in self.encoders.items()}


@dataclass(frozen=True)
class Beginning:
    """What a search settles when it begins, and keeps when it is resumed. The defaults are a new search's."""

    reading: int = LATEST_READING
    auto_encoders: Sequence[str] = ()
    layers_per_frozen: int = auto.LAYERS_PER_FROZEN
    """`encoder: auto` freezes one layer in this many."""
    warm_starts: Sequence[WarmStart] = ()
    warm_start_rows: np.ndarray | None = None
    rows: StoredRows | None = None


def load_inputs(
    space: Space, data_dir: Path | None, runs_dir: Path = Path("runs"), beginning: Beginning | None = None
) -> Inputs:
    """`runs_dir` is where the search of an encoder that is a model folder is looked for."""
    if data_dir and not data_dir.is_dir():
        raise InputError(f"--data-dir {data_dir}: there is no such folder.")
    beginning = beginning or Beginning()
    files = task_files(space.tasks_file, data_dir, beginning.reading)
    with_extra = any(any(part.offers("extra_data")) for part in space.variants().values())
    origin = Origin(files_digest(files, with_extra), with_extra, space.search.max_dev_rows, space.search.folds)

    def load_data(seen: np.ndarray | None) -> list[TaskData]:
        if beginning.rows and beginning.rows.origin == origin:
            loaded = beginning.rows.data(files)
        else:  # if a stored search's files have changed, the fingerprint will tell whether its rows have
            loaded = load_files(files, origin.max_dev_rows, with_extra, seen, origin.folds)
        check_objectives(space, [item.task.name for item in loaded])
        return counting_objectives(loaded, space.search.objectives)

    load_encoder = partial(_load_encoder, base=space.encoder_base, runs_dir=runs_dir, beginning=beginning)
    load_shared_encoder = partial(load_encoder, place=space.trial.place)
    data = load_data(beginning.warm_start_rows)

    encoders: dict[str, Pretrained] = {}
    notes: list[str] = []
    if auto.is_auto(space):
        if beginning.auto_encoders:
            encoders = {name: load_shared_encoder(name) for name in beginning.auto_encoders}
        else:
            encoders, notes = auto.encoders_for(space, data, load_shared_encoder)
        space = auto.with_encoders(space, encoders, beginning.layers_per_frozen)
    auto_encoders = list(encoders)

    choice = encoder_choice(space.trial)
    compares_encoders = len(choice.options) > 1 and not space.rows
    if not encoders and (space.has_auto_lr or compares_encoders):
        encoders = {name: load_shared_encoder(name) for name in choice.options}
    if space.has_auto_lr:
        space = auto.with_learning_rates(space, choice, encoders)
    if compares_encoders:
        space = _narrowed(space, encoders)

    plan = Plan(space, [item.task for item in data], warm_starts=beginning.warm_starts)
    examples = plan.examples(_EXAMPLE_CONFIGS)  # drawing finds impossible spaces
    for part in space.variants().values():
        check_shots(part, data)
        for name in encoder_choice(part).options:
            if name not in encoders:
                encoders[name] = load_encoder(name, place=part.place)
            check_supported(part, name, encoders[name].shape)

    seen = beginning.warm_start_rows
    if seen is None:
        seen = np.unique(np.concatenate([encoder.trained_rows for encoder in encoders.values()]))
        if len(seen):  # the data had to come first, as `encoder: auto` goes by it
            data = load_data(seen)
    return Inputs(
        space=space,
        plan=plan,
        data=data,
        encoders=encoders,
        example_configs=examples,
        origin=origin,
        data_dir=data_dir,
        reading=beginning.reading,
        auto_encoders=auto_encoders,
        layers_per_frozen=beginning.layers_per_frozen,
        notes=notes,
        warm_start_rows=seen,
    )


def _narrowed(space: Space, encoders: dict[str, Pretrained]) -> Space:
    """The space, with each option drawn only for the encoders that have it."""
    shapes = {name: encoder.shape for name, encoder in encoders.items()}
    for first in space.first_trials:
        for name in shapes.keys() & first.offers("encoder"):
            check_supported(first, name, shapes[name])
    return replace(space, trial=narrowed_by_encoder(space.trial, shapes))


def check_shots(part: TrialSpace, data: Sequence[TaskData]) -> None:
    shots = max(part.offers("shots"), default=TaskConfig().shots)
    for item in data:
        if item.task.episodes:
            place = f"{part.place}: shots of {item.task.name}"
            check_class_sizes(item.task.classes, item.train.labels, shots, 1, place)


def _load_encoder(name: str, base: Path, place: str, runs_dir: Path, beginning: Beginning) -> Pretrained:
    vocabulary = beginning.rows.vocabulary(name) if beginning.rows else None
    try:
        folder = find_encoder(name, base)
        encoder = load_pretrained(folder, beginning.reading, vocabulary)
        if not is_model_folder(folder):
            return encoder
        if seen := find_seen_rows(folder, runs_dir):
            return replace(encoder, trained_rows=hashes_of(seen, "train"))
        note = (
            f"no search under {runs_dir} records what the encoder {name} trained on, so dev and test are not checked "
            "for those rows. Copy its search's folder there."
        )
        return replace(encoder, notes=(note,))
    except InputError as error:
        raise InputError(f"{place}.encoder: {error}") from error


def _checksum(encoder: Pretrained) -> str:
    checksum = 0
    for name in sorted(encoder.weights):
        checksum = zlib.crc32(np.ascontiguousarray(encoder.weights[name]).data, checksum)
    return f"crc32 {checksum:08x}"
