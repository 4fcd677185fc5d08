"""What `search.status` prints."""

import shlex
from collections.abc import Sequence

from rich.console import Group

from search.cli.tables import new_table
from search.storage.overview import Overview
from search.trials.record import Trained, ranked
from search.utils.formatting import format_size, overall_score, score_headers, shown_scores

_BEST_SHOWN = 10


def list_searches(searches: Sequence[Overview]) -> Group:
    rows = []
    for search in searches:
        costs = [search.usage.used, search.usage.saved, format_size(search.disk_bytes)]
        rows.append([search.folder.name, search.state, _progress(search), _best_score(search), *costs])
    return Group(new_table(["search", "state", "trials done", "best dev score", "cost", "saved", "disk"], rows))


def show_search(search: Overview) -> Group:
    """A search's best trials and those under way, with what to do next."""
    name = search.folder.name
    headline = (
        f"Search {name}: {search.state}. Trials done: {_progress(search)}. Disk: {format_size(search.disk_bytes)}."
    )
    if not search.records:
        return Group(headline)
    shown = ranked(search.records)[:_BEST_SHOWN]
    shown += [record for record in search.records if not record.is_over and record not in shown]
    failed = [record for record in search.records if record.status == "failed"][-_BEST_SHOWN:]
    headers = score_headers(search.tasks)

    def score_cells(trained: Trained) -> list[str]:
        scores = shown_scores(trained.scores, trained.untrained)
        return [scores.get(key, "") for key in headers]

    rows = []
    for record in shown:
        steps = f"{record.step}/{record.steps}" if record.steps else ""
        rows.append([str(record.number), search.state_of(record), steps, *score_cells(record)])
    rows += [[baseline.label, "baseline", "", *score_cells(baseline)] for baseline in search.baselines]
    table = new_table(["trial", "state", "last scored step", *headers.values()], rows, numeric_from=3)
    notes = [str(search.usage), *(f"Trial {record.number} failed: {record.error}" for record in failed)]
    if search.state in ("paused", "interrupted"):
        notes.append(f"`python -m search.run --name {shlex.quote(name)}` resumes it.")
    return Group(headline, "", table, "", *notes)


def _progress(search: Overview) -> str:
    is_open = search.planned and search.state != "finished"
    return f"{search.done} of up to {search.planned}" if is_open else str(search.done)


def _best_score(search: Overview) -> str:
    if search.best is None:
        return ""
    key, metric = overall_score(search.tasks)
    return f"{search.best.scores[key]:.4f} {metric}"
