"""Times the candidates for a latency budget, since trials may have shared a GPU or run on different machines."""

import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from model import bundle
from model.ensemble.estimates import Progress
from model.errors import InputError
from model.training.prediction_cost import row_milliseconds
from search.results.ensemble_folder import MISSING_TEXTS, damage_in
from search.storage.tracking import SearchResults
from search.trials.record import TrialRecord

_SHARED_KEYS = "encoder", "adapter", "adapter_size", "max_length", "long_text", "precision"
_TASK_KEYS = "pair", "pair_order", "head", "features", "pooling", "projection_size", "max_layers"
_SECONDS_A_TASK = 0.5
_MOST_ROWS = 1000  # enough to find the median length

Architecture = tuple[object, ...]


def timed_here(
    trials: Sequence[TrialRecord], search: SearchResults, device: str | None, progress: Progress
) -> list[TrialRecord]:
    """The trials with their `milliseconds` on this machine, where each task's architecture is timed once.

    An architecture with no weights can't be chosen, and is only estimated, from how the others' figures changed.
    """
    if not search.description.has_texts:
        raise InputError(f"A latency budget times the models on dev rows. {MISSING_TEXTS}")
    kept = [trial for trial in trials if trial.has_weights and trial.cost]
    if not kept:
        return list(trials)
    times: dict[Architecture, float] = {}
    for done, trial in enumerate(kept):
        progress("Timing models", done, len(kept))
        if untimed := [task for task in trial.milliseconds if _architecture(trial, task) not in times]:
            times |= _time(trial, untimed, search, device)
    ratio = statistics.median(
        times[_architecture(trial, task)] / before for trial in kept for task, before in trial.milliseconds.items()
    )

    def milliseconds(trial: TrialRecord) -> dict[str, float]:
        return {task: times.get(_architecture(trial, task), ratio * own) for task, own in trial.milliseconds.items()}

    return [trial.changed(milliseconds=milliseconds(trial)) for trial in trials]


def _architecture(trial: TrialRecord, task: str) -> Architecture:
    """All that decides how long the trial's model takes for a row of the task."""
    keys = [*_SHARED_KEYS, *(f"{task}.{key}" for key in _TASK_KEYS)]
    return task, trial.trains(task), *map(trial.values.get, keys)


def _time(trial: TrialRecord, tasks: list[str], search: SearchResults, device: str | None) -> dict[Architecture, float]:
    times = {}
    with tempfile.TemporaryDirectory() as scratch:
        search.download_model(trial, Path(scratch, "model"), damage_in)
        [member] = bundle.read_contents(Path(scratch, "model"), device).members
        network = member.network
        for task in tasks:
            texts = search.description.rows["dev"][task].sample(_MOST_ROWS).texts
            rows = member.vocabulary.encode_for(network.head(task).task, texts, network.config.tokens_read)
            times[_architecture(trial, task)] = row_milliseconds(network, task, rows, _SECONDS_A_TASK)
    return times
