"""Finalists: the best configurations of a search, which train again with new seeds so that a lucky seed can't win."""

import statistics
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from random import Random

from search.space.inputs import Inputs
from search.space.sections import SearchSettings
from search.trials.record import TrialRecord, ranked


def searched(records: Collection[TrialRecord]) -> list[TrialRecord]:
    """The trials that compete, which is all but the finalists' reruns."""
    return [record for record in records if record.finalist_of is None]


def proposed(records: Collection[TrialRecord]) -> list[TrialRecord]:
    """The trials that count toward `search.trials`, which is all that compete but those that the user queued."""
    return [record for record in searched(records) if not record.is_queued]


def due(records: Collection[TrialRecord], settings: SearchSettings) -> list[TrialRecord]:
    """The reruns still to start: each of the best trials so far, repeated once for every new seed that it lacks."""
    if not settings.finalists:
        return []
    done = Counter(record.finalist_of for record in records)
    best = ranked(searched(records))[: settings.finalists]
    return [record for record in best for _ in range(settings.finalist_seeds - done[record.number])]


def total_trials(records: Collection[TrialRecord], inputs: Inputs) -> int:
    """The number of trials that the search will end with, finalists included, as far as can be told now."""
    count = len(proposed(records))
    if count < inputs.plan.trials:
        return len(records) - count + inputs.plan.total
    return len(records) + len(due(records, inputs.space.search))


def new_seed(source: TrialRecord, records: Collection[TrialRecord]) -> int:
    """The seed for the next rerun of `source`. It is deterministic, so a resumed search picks the same one."""
    earlier = sum(record.finalist_of == source.number for record in records)
    return Random(f"{source.config['seed']} {earlier}").randrange(2**31)


@dataclass(frozen=True)
class Finalist:
    """One of the best proposed trials, `source`, with the results of its reruns."""

    source: TrialRecord
    reruns: list[dict[str, float]]
    """The scores with each new seed. The source's own score is left out, as it was picked for being high."""

    @property
    def scores(self) -> dict[str, float]:
        """Each score, averaged over the reruns."""
        return {name: statistics.fmean(scores[name] for scores in self.reruns) for name in self.reruns[0]}


def standings(records: Collection[TrialRecord]) -> list[Finalist]:
    """The finalists that have an ended rerun with a score, ranked by their reruns' mean score, best first."""
    by_number = {record.number: record for record in records}
    reruns: dict[int, list[dict[str, float]]] = {}
    for record in records:
        if record.finalist_of in by_number and record.is_over and record.best and not record.is_void:
            reruns.setdefault(record.finalist_of, []).append(record.best.scores)
    finalists = [Finalist(by_number[number], scores) for number, scores in reruns.items()]
    return sorted(finalists, key=lambda finalist: -finalist.scores["mean"])
