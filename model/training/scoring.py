"""Measures a network on its tasks' dev rows: its scores as it trains, and the time that one row takes."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from model.batching.tokens import LabelledTokens, TokenTable
from model.data.episodes import Episodes, EpisodeShape, fixed_episodes
from model.data.examples import evenly_spaced
from model.encoder.pretrained import empty_encoder
from model.hardware.devices import one_thread
from model.network import Network
from model.objectives import metrics
from model.objectives.prototypes import query_probabilities
from model.tasks.base import Task
from model.tasks_file.task_data import TaskTokens
from model.tfidf import Tfidf
from model.training.trainer import DevResult

_TRAIN_ROWS_SCORED = 256
_TRAIN_EPISODES_SCORED = 4
_TIMING_REPEATS = 4


@dataclass(frozen=True)
class Scoring:
    """What an evaluation may leave out to save time, and how a row's prediction is timed."""

    skips_untrained: bool = False
    """A task of weight 0 gets one answer for every row, in place of the noise of a random head."""
    sample_rows: int = 0
    """Before the last step, a dev set of over twice this many rows is scored on this many, evenly spaced."""
    serve_on: str = "cpu"
    """With `cpu`, a network that trains on a GPU is timed on the host."""
    timing_seconds: float = 0.0
    """Each task is timed over and over for this long."""


FULL_SCORING = Scoring()


@dataclass(frozen=True)
class _TaskResult:
    task: Task
    """With any thresholds that were tuned on dev."""
    outputs: np.ndarray
    on_dev: float
    on_train: float
    on_sample: float | None = None
    train_outputs: np.ndarray | None = None
    """Only where `outputs` are other networks'."""


def evaluate(
    network: Network,
    data: Sequence[TaskTokens],
    sample_rows: int = 0,
    only_samples: bool = False,
    known: Mapping[str, np.ndarray] | None = None,
) -> DevResult:
    """Score the network on dev. Its `tasks` get any thresholds that were tuned there, and are stored with those.

    `known` has each task's dev outputs, where other networks gave them in a cross-validation.
    """
    found = {item.task.name: _evaluate_task(network, item, sample_rows, only_samples, known) for item in data}
    predictions = {name: result.outputs for name, result in found.items()}
    scores = {name: result.on_dev for name, result in found.items()}
    on_sample = {name: result.on_sample for name, result in found.items() if result.on_sample is not None}
    network.tasks = [found[task.name].task if task.name in found else task for task in network.tasks]
    tasks = [task for task in network.tasks if task.name in found]
    judged = [task for task in tasks if not _is_skipped(network, task)]
    has_samples = on_sample and all(map(math.isfinite, (scores | on_sample).values()))
    failure_reason = metrics.failure_reason(judged, predictions) or metrics.undefined_score(scores)
    if own := {name: result.train_outputs for name, result in found.items() if result.train_outputs is not None}:
        failure_reason = failure_reason or metrics.failure_reason(judged, own)
    return DevResult(
        scores=metrics.with_means(tasks, scores),
        predictions=predictions,
        failure_reason=failure_reason,
        train_scores=metrics.with_means(tasks, {name: result.on_train for name, result in found.items()}),
        sample_scores=metrics.with_means(tasks, scores | on_sample) if has_samples else {},
        sampled=frozenset(on_sample if only_samples else ()),
    )


def _evaluate_task(
    network: Network, item: TaskTokens, sample_rows: int, only_sample: bool, known: Mapping[str, np.ndarray] | None
) -> _TaskResult:
    name = item.task.name
    dev = item.dev
    if shape := item.task.episodes:
        few = shape.model_copy(update={"count": _TRAIN_EPISODES_SCORED})
        outputs, on_dev = score_episodes(network, item.task, dev, shape)
        return _TaskResult(item.task, outputs, on_dev, score_episodes(network, item.task, item.train, few)[1])
    has_sample = 0 < 2 * sample_rows < len(dev.labels) and not _is_skipped(network, item.task)
    sample = evenly_spaced(sample_rows, len(dev.labels))
    dev = dev.take(sample) if has_sample and only_sample else dev
    outputs = known[name] if known else network.predict(name, dev.tokens)
    task = item.task.tuned([outputs], dev.labels)
    train = item.train.take(evenly_spaced(min(_TRAIN_ROWS_SCORED, len(dev.labels)), item.own_rows))
    train_outputs = network.predict(name, train.tokens)
    on_train = _score_part(task, train_outputs, train.labels)
    if _is_skipped(network, task):
        on_dev = _score_part(task, outputs, dev.labels)
        return _TaskResult(task, outputs, float(np.nan_to_num(on_dev)), float(np.nan_to_num(on_train)))
    if has_sample and only_sample:
        on_dev = _score_part(task, outputs, dev.labels)
        return _TaskResult(task, outputs, on_dev, on_train, on_sample=on_dev)
    on_dev = metrics.score(task, task.combine([outputs], "mean"), dev.labels)
    if not has_sample:
        return _TaskResult(task, outputs, on_dev, on_train, train_outputs=train_outputs if known else None)
    # The sample has thresholds of its own, so that its score compares with those of evaluations that read no more.
    part = outputs[sample]
    labels = dev.labels[sample]
    return _TaskResult(task, outputs, on_dev, on_train, _score_part(item.task.tuned([part], labels), part, labels))


def scored_rows(item: TaskTokens) -> int:
    """How many rows a whole evaluation of the task reads."""
    return len(item.dev.labels) + min(_TRAIN_ROWS_SCORED, len(item.dev.labels))


def _is_skipped(network: Network, task: Task) -> bool:
    return not task.episodes and network.head(task.name).constant_scores is not None


def _score_part(task: Task, outputs: np.ndarray, labels: np.ndarray) -> float:
    return metrics.score_sample(task, task.combine([outputs], "mean"), labels)


def score_episodes(network: Network, task: Task, rows: LabelledTokens, shape: EpisodeShape) -> tuple[np.ndarray, float]:
    """The queries' probabilities, and their accuracy. Each text that occurs is embedded once."""
    episodes = fixed_episodes(rows.labels, shape)
    used = np.union1d(episodes.support, episodes.queries)
    vectors = network.predict(task.name, rows.tokens.take(used))
    within = Episodes(used.searchsorted(episodes.support), used.searchsorted(episodes.queries))
    given = query_probabilities(vectors, rows.labels[used], within, network.settings[task.name], len(task.classes))
    return given, metrics.score_outputs(task, given, rows.labels[episodes.queries.ravel()])


class PredictionCost(NamedTuple):
    milliseconds: dict[str, float]
    """By task, the time to predict one dev row of median length, from its tokens."""
    megabytes: float


def prediction_cost(network: Network, data: Sequence[TaskTokens], scoring: Scoring = FULL_SCORING) -> PredictionCost:
    if scoring.serve_on == "cpu" and network.device.type != "cpu":
        network = copy_on_cpu(network)
    size = sum(tensor.nbytes for tensor in network.state_dict().values())
    milliseconds = {
        item.task.name: row_milliseconds(network, item.task.name, item.dev.tokens, scoring.timing_seconds)
        for item in data
    }
    return PredictionCost(milliseconds, float(f"{size / 1e6:.4g}"))


def copy_on_cpu(network: Network) -> Network:
    """The network as a model folder would load it on a CPU. It takes no memory on the original's device."""
    copy = Network(empty_encoder(network.encoder.shape), network.tasks, network.config)
    copy.load_state_dict({name: tensor.cpu() for name, tensor in network.state_dict().items()}, assign=True)
    return copy


@one_thread()
def row_milliseconds(network: Network, task: str, rows: TokenTable, seconds: float = 0.0) -> float:
    """The time to predict the row of median length: the quickest of a few tries, or of as many as fill `seconds`.

    On a CPU it is one thread's processor time. Other work on the machine can make the wall-clock time many times that.
    """
    row = rows.take(np.argsort(rows.sequence_lengths)[[len(rows) // 2]])
    clock = time.thread_time if network.device.type == "cpu" else time.perf_counter
    return _quickest(partial(network.predict, task, row), seconds, clock)


@one_thread()
def tfidf_milliseconds(member: Tfidf, task: Task, rows: Sequence[tuple[str, ...]], seconds: float = 0.0) -> float:
    """As `row_milliseconds`, from the row's text."""
    row = sorted(rows, key=lambda texts: sum(map(len, texts)))[len(rows) // 2]
    return _quickest(partial(member.weights[task.name].predict, task, [row]), seconds, time.thread_time)


def _quickest(predict: Callable[[], object], seconds: float, clock: Callable[[], float]) -> float:
    times: list[float] = []
    while len(times) < _TIMING_REPEATS or sum(times) <= seconds:
        started = clock()
        predict()
        times.append(clock() - started)
    quickest = min(times) or sum(times) / len(times)  # some sandboxes count processor time in ticks of 10 ms
    return float(f"{1000 * quickest:.3g}")
