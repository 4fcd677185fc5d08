"""The results table of an ablation: each configuration's mean and spread over its seeds."""

import statistics
from collections.abc import Iterable, Mapping, Sequence

from rich.table import Table

from model.objectives.metrics import with_means
from model.tasks import Task
from model.tasks.base import OVERALL_SCORES
from search.cli.tables import new_table
from search.trials.record import TrialRecord
from search.utils.formatting import score_headers


def ablation_table(records: Iterable[TrialRecord], tasks: Sequence[Task], baselines: Mapping[str, float]) -> Table:
    """A row per configuration, with its scores over the seeds that have ended, and a last row for the baseline."""
    names = score_headers(tasks) | ({name: name for name in OVERALL_SCORES} if tasks[1:] else {})
    rows: dict[str, list[TrialRecord]] = {}
    for record in records:
        rows.setdefault(str(record.row), []).append(record)
    cells = []
    for row, trials in rows.items():
        scores = [trial.best.scores for trial in trials if trial.is_over and trial.best]
        seeds = str(len(scores)) if len(scores) == len(trials) else f"{len(scores)} of {len(trials)}"
        spreads = {name: _spread([each[name] for each in scores]) for name in names}
        spreads |= {name: f"{spreads[name]} untrained" for name in trials[0].untrained if scores}
        cells.append([row, seeds, *spreads.values()])
    floor = with_means(tasks, baselines)
    return new_table(
        ["row", "seeds", *names.values()], [*cells, ["baseline", "", *(_spread([floor[name]]) for name in names)]]
    )


def _spread(values: list[float]) -> str:
    """The mean and the sample standard deviation.

    >>> _spread([0.5, 0.6, 0.7]), _spread([0.5])
    ('0.6000 ± 0.1000', '0.5000')
    """
    if len(values) < 2:
        return "".join(f"{value:.4f}" for value in values)
    return f"{statistics.mean(values):.4f} ± {statistics.stdev(values):.4f}"
