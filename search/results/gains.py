"""What a search gained over its first trial and over its best baseline."""

from dataclasses import dataclass

from model.ensemble.candidates import TaskPredictions
from model.ensemble.estimates import Estimate, corrected_gains
from search.storage.tracking import SearchResults
from search.trials.record import TrialRecord, ranked


@dataclass(frozen=True)
class Gain:
    """How the best trial compares with another trial, or with a baseline."""

    best: TrialRecord
    over: TrialRecord
    estimate: Estimate
    """The mean score of `best` minus that of `over`, corrected for the best having been chosen on dev."""


def search_gains(search: SearchResults) -> list[Gain]:
    """The gains over the first trial with a score, if it has rivals, and over the best baseline, if any."""
    trials, about = search.scored_trials(), search.description
    first = [min(trials, key=lambda trial: trial.number)] if len(trials) > 1 else []
    references = first + ranked(search.baselines)[:1]
    if not (trials and references):
        return []
    stored = search.dev_predictions | search.baseline_predictions
    by_task = [
        TaskPredictions.of(
            task, about.rows["dev"][task.name], [stored[each.number][task.name] for each in trials + references]
        )
        for task in about.tasks
    ]
    found = zip(references, corrected_gains(by_task, len(trials)), strict=True)
    return [Gain(trials[0], over, estimate) for over, estimate in found]
