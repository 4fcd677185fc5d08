"""Chooses an ensemble from a search's stored predictions."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from model.combine import Combined
from model.data.tasks import Task
from model.errors import InputError
from model.selection.choice import GREEDY_ROUNDS, Reruns, Rule, Team, Trains, best_first, choose
from model.selection.estimates import Bootstrap, Estimate, Estimates, Progress, corrected, silent
from model.selection.pool import Pool
from search.description import Description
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
    is_exact: bool = True
    """False while `dev` and `gain` rest on top classes, and not on the members' weights."""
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
        rescored = self if self.is_exact else self._with_dev_of(summary)
        return replace(rescored, test=test or None, by_shots=by_shots)

    def _with_dev_of(self, summary: dict[str, Any]) -> "Ensemble":
        ends, gain = summary["intervals"], "gain_over_best_member"
        dev = {name: Estimate(value, *ends["dev"][name]) for name, value in summary["dev"].items()}
        return replace(self, dev=dev, gain=Estimate(summary[gain], *ends[gain]), is_exact=True)

    def with_predictions(self, predicted: Mapping[str, Combined], progress: Progress = silent) -> "Ensemble":
        """Scores dev again, with what the members' weights predict for the tasks that top classes only approximate."""
        pools = [
            replace(pool, known={self.teams[name]: predicted[name]}) if (name := pool.task.name) in predicted else pool
            for pool in self.pools
        ]
        dev = Bootstrap(pools, progress=progress).estimates(self.teams, self.rule.combination)
        gain = Bootstrap(pools, by_text=True, progress=progress).gain(self.teams, self.rule.combination, over=0)
        return replace(self, pools=pools, dev=dev, gain=gain, is_exact=True)


def select(search: SearchResults, rule: Rule, progress: Progress = silent) -> Ensemble:
    about, stored = search.description, search.dev_predictions
    scored = search.scored_trials()
    order = best_first(range(len(scored)), lambda index: scored[index].scores["mean"], _reruns(scored))
    trials = [scored[index] for index in order]
    kept = [index for index, trial in enumerate(trials) if trial.has_weights]
    with_weights = [trials[index] for index in kept]
    if not kept and search.left_out:
        raise InputError(
            f"The search {search.name!r} has no trial left with weights. Restore the files of those that were left "
            "out, or run it with more --trials."
        )
    if not kept:
        raise InputError(f"The search {search.name!r} has no trial with weights yet. Run it until one has finished.")
    every_trial = [
        Pool.of(task, about.rows["dev"][task.name], [stored[trial.number][task.name] for trial in trials])
        for task in about.tasks
    ]

    def judge(task: Task, team: Team) -> float:
        if len(team) == 1:
            return with_weights[team[0]].scores[task.name]
        progress("Choosing, members", len(team) - 1, max(len(team), GREEDY_ROUNDS))
        return every_trial[about.tasks.index(task)].score(tuple(kept[index] for index in team), rule.combination)

    chosen = choose(rule, about.tasks, len(kept), len(kept), judge, _reruns(with_weights), _trains(with_weights))
    used = sorted({index for team in chosen.values() for index in team})
    teams = {task: tuple(map(used.index, team)) for task, team in chosen.items()}
    pools = [replace(pool, outputs=[pool.outputs[kept[index]] for index in used]) for pool in every_trial]
    gain = Bootstrap(pools, by_text=True, progress=progress).gain(teams, rule.combination, over=0)
    expected = corrected(every_trial, rule, len(kept), _reruns(trials), _trains(trials), progress)
    bootstrap = Bootstrap(pools, progress=progress)  # last, so that only one set of resamples is held at a time
    return Ensemble(
        search=search.name,
        description=about,
        rule=rule,
        members=[with_weights[index] for index in used],
        teams=teams,
        pools=pools,
        dev=bootstrap.estimates(teams, rule.combination),
        member_dev=[bootstrap.estimates(dict.fromkeys(teams, (index,))) for index in range(len(used))],
        gain=gain,
        corrected=expected,
        candidates=len(trials),
        is_exact=all(pool.is_exact(teams[pool.task.name]) for pool in pools),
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
