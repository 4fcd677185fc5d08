"""Highlights the words and columns behind the mistakes that the report shows."""

import tempfile
import time
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from model import bundle
from model.errors import InputError
from model.explanation import highlighted
from model.predictor import Predictor
from model.tasks.capabilities import WordLevel
from search.results.chosen import Ensemble
from search.results.ensemble_folder import damage_in
from search.results.mistakes import MOST_CHARACTERS, Analysis
from search.storage.tracking import SearchResults, Unreadable
from search.utils.errors import SearchError

_SECONDS = 15


def highlighted_mistakes(
    search: SearchResults, ensemble: Ensemble, analyses: list[Analysis]
) -> dict[tuple[str, int], list[str]]:
    """By task and index into its dev rows, the row's cells as HTML. Those that there was no time for are left out."""
    by_task = [
        [(analysis, row) for row in analysis.mistakes_by_row]
        for analysis in analyses
        if not (isinstance(analysis.task, WordLevel) or analysis.task.episodes)
    ]
    wanted = [mistake for turn in zip_longest(*by_task) for mistake in turn if mistake]
    found: dict[tuple[str, int], list[str]] = {}
    with suppress(Unreadable, InputError, SearchError, OSError):  # the rest of the report needs no weights
        predictor = _loaded(search, ensemble) if wanted else None
        end = time.monotonic() + _SECONDS
        for analysis, row in wanted:
            if predictor is None or time.monotonic() > end:
                break
            task = predictor.task(analysis.task.name)
            cells = ensemble.description.rows["dev"][task.name].inputs[row]
            names = [*analysis.text_names, *task.side_names]
            reasons = predictor.reasons(task, names, cells, analysis.predicted[row])
            pairs = zip(names, cells, strict=True)
            found[task.name, row] = [highlighted(name, cell, reasons, MOST_CHARACTERS) for name, cell in pairs]
    return found


def _loaded(search: SearchResults, ensemble: Ensemble) -> Predictor:
    members = []
    with tempfile.TemporaryDirectory() as scratch:
        for index, member in enumerate(ensemble.members):
            folder = Path(scratch, str(index))
            search.download_model(member, folder, damage_in)
            members += bundle.read_contents(folder, "cpu").members
    task_members = ensemble.task_members | dict.fromkeys(ensemble.untrained, (0,))
    return Predictor(members, ensemble.rule.combination, task_members, tuning=ensemble.tuning)
