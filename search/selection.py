"""Chooses an ensemble from a search's stored predictions."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from model.data.tasks import Task
from model.errors import InputError
from model.selection.choice import Reruns, Rule, Team, Trains, best_first, choose
from model.selection.estimates import Bootstrap, Estimate, Estimates, corrected
from model.selection.pool import Pool
from search.description import Description
from search.dev_predictions import read_dev_predictions
from search.tracking import ScoredTrial, SearchResults


@dataclass(frozen=True)
class Ensemble:
    search: str
    description: Description
    rule: Rule
    members: list[ScoredTrial]
    """Best first."""
    teams: dict[str, Team]
    """Each task's members, by their place in `members`."""
    pools: list[Pool]
    """The members' dev predictions."""
    dev: Estimates
    member_dev: list[Estimates]
    gain: Estimate
    """Of `mean`, over the best member."""
    corrected: Estimates
    candidates: int
    test: Estimates | None = None
    by_shots: dict[str, dict[str, dict[int, Estimate]]] = field(default_factory=dict)
    """For each few-shot task, by model and split, the accuracy at each number of shots."""

    @property
    def tasks(self) -> list[Task]:
        return self.description.tasks

    def trials_of(self, task: str) -> list[int]:
        return [self.members[index].number for index in self.teams[task]]

    def summary(self) -> dict[str, Any]:
        names = list(self.dev)
        members = [
            {"trial": member.number, "run_id": member.run_id, "dev": {name: member.scores[name] for name in names}}
            for member in self.members
        ]
        estimates = {"dev": self.dev, "corrected": self.corrected} | ({"test": self.test} if self.test else {})
        values = {kind: {name: each.value for name, each in found.items()} for kind, found in estimates.items()}
        ends = {
            kind: {name: [each.low, each.high] for name, each in found.items()} for kind, found in estimates.items()
        }
        by_shots = {
            task: {name: {str(shots): asdict(each) for shots, each in found.items()} for name, found in models.items()}
            for task, models in self.by_shots.items()
        }
        return {
            "name": self.search,
            **asdict(self.rule),
            "members": members,
            "trials_by_task": {task: self.trials_of(task) for task in self.teams},
            **values,
            "test_digest": self.description.test_digest,
            "gain_over_best_member": self.gain.value,
            **({"by_shots": by_shots} if by_shots else {}),
            "intervals": ends | {"gain_over_best_member": [self.gain.low, self.gain.high]},
        }

    def with_scores_of(self, summary: dict[str, Any]) -> "Ensemble":
        """Takes the scores that need weights from an earlier summary, if it has the same members and test rows."""
        now = self.summary()
        if any(summary[key] != now[key] for key in ("members", "trials_by_task", "test_digest")):
            return self
        test = {
            name: Estimate(value, *summary["intervals"]["test"][name])
            for name, value in summary.get("test", {}).items()
        }
        by_shots = {
            task: {
                name: {int(shots): Estimate(**each) for shots, each in found.items()} for name, found in models.items()
            }
            for task, models in summary.get("by_shots", {}).items()
        }
        return replace(self, test=test or None, by_shots=by_shots)


def select(search: SearchResults, rule: Rule) -> Ensemble:
    scored, about = search.scored_trials(), search.description
    order = best_first(range(len(scored)), lambda index: scored[index].scores["mean"], _reruns(scored))
    trials = [scored[index] for index in order]
    kept = [index for index, trial in enumerate(trials) if trial.has_weights]
    with_weights = [trials[index] for index in kept]
    if not kept:
        raise InputError(f"The search {search.name!r} has no trial with weights yet. Run it until one has finished.")
    stored = search.read_dev(trials, lambda folder: [read_dev_predictions(folder, task) for task in about.tasks])
    every_trial = [
        Pool.of(task, about.rows["dev"][task.name], outputs)
        for task, outputs in zip(about.tasks, zip(*stored, strict=True), strict=True)
    ]

    def judge(task: Task, team: Team) -> float:
        if len(team) == 1:
            return with_weights[team[0]].scores[task.name]
        return every_trial[about.tasks.index(task)].score(tuple(kept[index] for index in team), rule.combination)

    chosen = choose(rule, about.tasks, len(kept), len(kept), judge, _reruns(with_weights), _trains(with_weights))
    used = sorted({index for team in chosen.values() for index in team})
    teams = {task: tuple(map(used.index, team)) for task, team in chosen.items()}
    pools = [replace(pool, outputs=[pool.outputs[kept[index]] for index in used]) for pool in every_trial]
    bootstrap = Bootstrap(pools)
    return Ensemble(
        search=search.name,
        description=about,
        rule=rule,
        members=[with_weights[index] for index in used],
        teams=teams,
        pools=pools,
        dev=bootstrap.estimates(teams, rule.combination),
        member_dev=[bootstrap.estimates(dict.fromkeys(teams, (index,))) for index in range(len(used))],
        gain=Bootstrap(pools, by_text=True).gain(teams, rule.combination, over=0),
        corrected=corrected(every_trial, rule, len(kept), _reruns(trials), _trains(trials)),
        candidates=len(trials),
    )


def _trains(trials: list[ScoredTrial]) -> Trains:
    return lambda index, task: trials[index].trains(task.name)


def _reruns(trials: list[ScoredTrial]) -> Reruns:
    by_source: dict[int, list[int]] = {}
    for index, trial in enumerate(trials):
        if trial.finalist_of is not None and trial.status == "finished":
            by_source.setdefault(trial.finalist_of, []).append(index)
    sources = (trial.number if trial.finalist_of is None else trial.finalist_of for trial in trials)
    return {
        index: by_source[source]
        for index, source in enumerate(sources)
        if source in by_source and trials[index].status == "finished"
    }
