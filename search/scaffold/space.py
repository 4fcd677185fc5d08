"""Sizes a first search for this machine, and writes its space."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2
import numpy as np
import torch

from model.encoder.pretrained import Pretrained, load_pretrained
from model.ensemble.choice import DEFAULT_TOP
from model.hardware import usable_cores
from model.tasks.base import Task
from model.tasks_file.task_data import TaskData, sampled_texts
from model.wording import counted
from search.scaffold.tasks import quoted, schema_line
from search.space.auto import choose_encoders, has_few_rows, machine_flops
from search.space.file import AUTO
from search.utils.formatting import as_duration

DEFAULT_SECONDS = 600
_BATCH_SIZE = 32
_EPOCHS = 4
_FEWEST_STEPS = 100
_FEWEST_CONTRASTIVE_STEPS = 30
_ALWAYS_FOLDED = 500  # rows
_FEWEST_TRIALS = 4
_MOST_TRIALS = 64
_DEV_ROWS_PER_TRIAL = 10
_FEW_DEV_ROWS = 200
_SHORT_TEXT = 128  # tokens
_MANY_CUT = 0.25
_MANY_CLASSES = 20
_LEAST_REFIT_GROWTH = 0.1
_MOST_REFIT_SHARE = 0.25
_SPACE = """\
{{ schema }}
# What to try. Sized for {{ sizing.hardware }}.
tasks: tasks.yaml
search:
  time: {{ sizing.search_time }} # by the wall clock; each run of the command takes this long
{% if sizing.is_limited_by_dev %}
  trials: {{ sizing.trials }} # dev has too few rows to choose among more
{% else %}
  trials: {{ sizing.trials }} # the time may end it sooner
{% endif %}
  sampler: gp
  portfolio: true # first, each encoder, and settings that did well on other data
  keep: 4 # the best trials keep their weights
{% if sizing.folds %}
  folds: auto # with so few rows, each is scored by a model that has not seen it
{% endif %}
trial:
{% if encoders %}
  encoder: {{ encoders }} # any Hub name or folder
{% else %}
  encoder: auto # here, {{ sizing.encoders | join(" and ") }}; or any Hub name or folder
{% endif %}
  lr: auto # a range for each encoder; or a number, or a range such as {log: [2e-5, 1e-4]}
  steps: {{ sizing.steps }} # the most; a trial is shortened to end in time
  evaluations: {{ sizing.evaluations }}
  batch_size: {{ sizing.batch_size }}
  max_length: {{ sizing.max_length }} # tokens; longer texts are cut
{% if sizing.cuts_many %}
  long_text: {choice: [start, ends]} # or windows, which reads it all
{% endif %}
{% if not sizing.is_contrastive_only %}
  head_lr_factor: {log: [1, {{ 3 * head_lr_factor }}]}
{% endif %}
{% if sizing.is_on_cpu %}
  momentum: 0.7 # suits a run of few steps; AdamW's usual value is 0.9
{% endif %}
  warmup: {uniform: [0.03, 0.15]}
  dropout: {choice: [0, 0.1]}
  scheduler: {choice: [linear, cosine]}
{% if is_multi_task %}
  sampling: {choice: [round_robin, proportional]}
{% endif %}
  each_task: # drawn for each task separately
{% if sizing.is_contrastive_only %}
    head: linear
    contrastive: true # SetFit's method; on so few rows, fine-tuning would beat it only by luck
{% else %}
    head: {choice: [linear, dense]}
{% if has_pooling %}
    pooling: {choice: [mean, cls]}
{% endif %}
{% if sizing.has_few_rows %}
    contrastive: {choice: [true, false]} # SetFit's method, which suits few rows a class
{% endif %}
{% endif %}
{% if is_lopsided %}
    class_balance: 1 # rare classes weigh as much as common ones
{% elif searches_balance %}
    class_balance: {uniform: [0, 0.6]} # how much more rare labels weigh
{% endif %}
first_trials: # a sound start, which is tried with each encoder
{% set sampling = ", sampling: round_robin" if is_multi_task %}
{% set own = "head: linear, class_balance: 0.3" if searches_balance else "head: linear" %}
{% for dropout in ([0, 0.1] if sizing.has_few_rows else []) %}
  - {dropout: {{ dropout }}{{ sampling }}, each_task: {{ "{" }}{{ own }}, contrastive: true}}
{% endfor %}
{% if not sizing.is_contrastive_only %}
  - {head_lr_factor: {{ head_lr_factor }}, dropout: 0{{ sampling }}, each_task: {{ "{" }}{{ own }}}}
{% endif %}
{% if sizing.refit_seconds %}
ensemble:
  refit: true # its trials train again with the dev rows, in about {{ as_duration(sizing.refit_seconds) }} more
{% endif %}
"""


@dataclass(frozen=True)
class Sizing:
    """The settings for a first space, with the hardware that they were sized for."""

    hardware: str
    seconds: float | None
    """None for a search that ends by its number of trials."""
    encoders: list[str]
    """The user's, or those that `auto` stands for on this machine."""
    trials: int
    is_limited_by_dev: bool
    """Whether dev has too few rows to choose among more trials."""
    steps: int
    """The most that a trial takes. The time may shorten it."""
    batch_size: int
    max_length: int
    cuts_many: bool
    """Whether many texts are longer than `max_length`."""
    evaluations: int
    folds: int
    has_few_rows: bool
    is_on_cpu: bool
    runs: float
    """How many networks of the largest encoder could train for `steps` in the time."""
    refit_seconds: int
    """The part of `seconds` that is kept for training the ensemble again with the dev rows. It may be 0."""

    @property
    def is_contrastive_only(self) -> bool:
        """Whether plain fine-tuning would be both worse and, on so few dev rows, often chosen."""
        return self.has_few_rows and self.is_limited_by_dev

    @property
    def search_time(self) -> str:
        return "null" if self.seconds is None else as_duration(self.seconds - self.refit_seconds)


def named_encoders(given: Sequence[str]) -> list[str]:
    """The encoders that the user gave, each once. It is empty for `auto`."""
    return [name for name in dict.fromkeys(given) if name != AUTO or Path(name).is_dir()]


def load_and_size(
    load: Callable[[str | None], list[TaskData]], names: Sequence[str], seconds: float | None
) -> tuple[list[TaskData], Sizing]:
    """The data as the search will read it, and `size_search` for that. `load` is given `search.folds`.

    Folds multiply a trial's cost, so all but the smallest data get them only if that leaves the encoders time to learn.
    """
    data = load(AUTO)
    if data[0].fold_count and max(len(item.dev) for item in data) > _ALWAYS_FOLDED:
        split = load(None)
        sizing = size_search(split, names, seconds)
        if sizing.runs < data[0].fold_count + 1:
            return split, sizing
    return data, size_search(data, names, seconds)


def size_search(data: Sequence[TaskData], names: Sequence[str], seconds: float | None) -> Sizing:
    """Choose the sizes that make good use of `seconds` on this machine. With no `names`, the encoder is `auto`.

    With no `seconds`, nothing will shorten a trial, so a few of them are made to fit `DEFAULT_SECONDS`.
    """
    gpus = torch.cuda.device_count()
    operations = machine_flops() * (DEFAULT_SECONDS / _FEWEST_TRIALS if seconds is None else seconds)
    load = cache(load_pretrained)
    encoders = {name: load(name) for name in names} or choose_encoders(data, 0, _SHORT_TEXT, load)[0]  # the smallest
    first = next(iter(encoders.values()))
    lengths = [first.vocabulary.encode(sampled_texts(item), first.shape.max_tokens).sequence_lengths for item in data]
    rows = [len(item.train) for item in data]
    most_tokens = min(encoder.shape.max_tokens for encoder in encoders.values())
    max_length = min(_max_length(lengths, rows, first, operations / (data[0].fold_count + 1)), most_tokens)
    if not names:  # which larger encoder has time to learn depends on how much it reads
        encoders = choose_encoders(data, operations, max_length, load)[0]
    read = [item.task.lengths_read(whole, max_length) for item, whole in zip(data, lengths, strict=True)]
    tokens = np.average([kept.mean() for kept in read], weights=rows)
    is_few = has_few_rows(data)
    folds = data[0].fold_count
    # On a CPU a row costs about the same in a small batch as in a large one, so small ones buy more steps.
    batch_size = _BATCH_SIZE if gpus and tokens < 64 and not (is_few or folds) else _BATCH_SIZE // 2
    if not gpus and not is_few and tokens > _SHORT_TEXT:
        batch_size //= 2
    fewest_steps = _FEWEST_CONTRASTIVE_STEPS * len(data) if is_few else _FEWEST_STEPS
    steps = max(fewest_steps, int(round(_EPOCHS * sum(rows) / batch_size, -1)))
    largest = max(encoder.layer_parameters for encoder in encoders.values())
    affordable = int(operations / (6 * largest * tokens * batch_size * (folds + 1)))  # steps, over all trials
    dev_rows = min(len(item.dev) for item in data)
    trials = min(max(dev_rows // _DEV_ROWS_PER_TRIAL, _FEWEST_TRIALS), _MOST_TRIALS)
    runs = affordable * (folds + 1) / steps
    return Sizing(
        hardware=counted(gpus, "GPU") if gpus else counted(usable_cores(), "CPU core"),
        seconds=seconds,
        encoders=list(encoders),
        trials=trials,
        is_limited_by_dev=dev_rows < _FEW_DEV_ROWS,
        steps=max(min(steps, affordable), fewest_steps) if seconds is None else steps,
        batch_size=batch_size,
        max_length=max_length,
        cuts_many=any((kept < whole).mean() > _MANY_CUT for kept, whole in zip(read, lengths, strict=True)),
        evaluations=4 if affordable >= _FEWEST_TRIALS * steps else 2,  # with few trials, none is stopped early
        folds=folds,
        has_few_rows=is_few,
        is_on_cpu=not gpus,
        runs=runs,
        refit_seconds=_refit_seconds(data, seconds, runs / max(gpus, 1)) if seconds else 0,  # it uses one GPU
    )


def _refit_seconds(data: Sequence[TaskData], seconds: float, runs: float) -> int:
    """What it takes to refit an ensemble, if `seconds` buy this many `runs`. It is 0 where that would not pay."""
    if data[0].fold_count or any(item.task.episodes for item in data):
        return 0
    growth = sum(len(item.dev) for item in data) / sum(len(item.train) for item in data)
    refit_runs = DEFAULT_TOP * (1 + growth)
    if growth < _LEAST_REFIT_GROWTH or refit_runs > _MOST_REFIT_SHARE * runs:
        return 0
    unit = 60 if seconds >= DEFAULT_SECONDS else 1
    return unit * math.ceil(seconds * refit_runs / runs / unit)


def _max_length(lengths: list[np.ndarray], rows: list[int], encoder: Pretrained, operations: float) -> int:
    """Enough for 95% of the rows, unless shorter texts would give a trial its fewest steps and each row twice."""
    wanted = max(64, 32 * math.ceil(max(np.percentile(of_task, 95) for of_task in lengths) / 32))
    examples = max(2 * sum(rows), _FEWEST_CONTRASTIVE_STEPS * _BATCH_SIZE)
    affordable = operations / (examples * 6 * encoder.layer_parameters)
    return min(wanted, max(_SHORT_TEXT, 32 * int(affordable / 32)))


def space_text(encoders: Sequence[str], sizing: Sizing, tasks: Sequence[Task]) -> str:
    """The text of a first space, which reads its tasks from `tasks.yaml` beside it. No `encoders` means `auto`."""
    choice = f"{{choice: {quoted(list(encoders))}}}" if len(encoders) > 1 else "".join(map(quoted, encoders))
    # Without balancing, a model of a lopsided task learns to predict the commonest class every time.
    is_lopsided = any(task.is_lopsided for task in tasks)
    has_rare_labels = any(task.suggested_metric.endswith("f1") for task in tasks)
    # Few of a batch's rows teach each of many classes, so their output weights need a higher rate.
    has_many_classes = any(len(task.classes) >= _MANY_CLASSES for task in tasks)
    return jinja2.Template(_SPACE, trim_blocks=True, keep_trailing_newline=True).render(
        schema=schema_line("space.json"),
        sizing=sizing,
        as_duration=as_duration,
        encoders=choice,
        is_multi_task=len(tasks) > 1,
        has_pooling=any("pooling" in task.config_keys for task in tasks),
        head_lr_factor=50 if has_many_classes else 10,
        is_lopsided=is_lopsided,
        searches_balance=has_rare_labels and not is_lopsided,
    )
