"""Times the candidates for a latency budget, since trials may have shared a GPU or run on different machines."""

import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from model import bundle
from model.ensemble.estimates import Progress
from model.errors import InputError
from model.tfidf import Tfidf
from model.training.scoring import row_milliseconds, tfidf_milliseconds
from search.results.ensemble_folder import MISSING_TEXTS, damage_in
from search.storage.tracking import SearchResults
from search.trials.candidates import Candidate

_SECONDS_A_TASK = 0.5
_MOST_ROWS = 1000  # enough to find the median length

Architecture = tuple[object, ...]


def timed_here(
    candidates: Sequence[Candidate], search: SearchResults, device: str | None, progress: Progress
) -> list[Candidate]:
    """The candidates with their `milliseconds` on this machine, where each task's architecture is timed once.

    With no `device`, it is the one that the search's model will serve on.
    An architecture with no weights can't be chosen, and is only estimated, from how the others' figures changed.
    """
    if not search.description.has_texts:
        raise InputError(f"A latency budget times the models on dev rows. {MISSING_TEXTS}")
    kept = [candidate for candidate in candidates if candidate.has_weights and candidate.cost]
    if not kept:
        return list(candidates)
    times: dict[Architecture, float] = {}
    device = device or search.description.serve_on
    for done, candidate in enumerate(kept):
        progress("Timing models", done, len(kept))
        if untimed := [task for task in candidate.milliseconds if candidate.architecture(task) not in times]:
            times |= _time(candidate, untimed, search, device)
    ratio = statistics.median(
        times[candidate.architecture(task)] / before
        for candidate in kept
        for task, before in candidate.milliseconds.items()
    )

    def milliseconds(candidate: Candidate) -> dict[str, float]:
        return {
            task: times.get(candidate.architecture(task), ratio * own) for task, own in candidate.milliseconds.items()
        }

    return [candidate.changed(milliseconds=milliseconds(candidate)) for candidate in candidates]


def _time(
    candidate: Candidate, tasks: list[str], search: SearchResults, device: str | None
) -> dict[Architecture, float]:
    times = {}
    with tempfile.TemporaryDirectory() as scratch:
        search.download_model(candidate, Path(scratch, "model"), damage_in)
        [member] = bundle.read_contents(Path(scratch, "model"), device).members
        for task in (task for task in member.tasks if task.name in tasks):
            texts = search.description.rows["dev"][task.name].sample(_MOST_ROWS).inputs
            if isinstance(member, Tfidf):
                milliseconds = tfidf_milliseconds(member, task, texts, _SECONDS_A_TASK)
            else:
                rows = member.vocabulary.encode_for(task, texts, member.network.config.tokens_read)
                milliseconds = row_milliseconds(member.network, task.name, rows, _SECONDS_A_TASK)
            times[candidate.architecture(task.name)] = milliseconds
    return times
