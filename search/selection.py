"""Ranks a search's trials, and writes the best as one model."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from model import bundle, metrics
from model.combine import combine
from model.data.tasks import Task
from model.errors import InputError
from model.files import atomic
from search.dev_predictions import read_dev_predictions
from search.tracking import KeptTrial, TrackedSearch


@dataclass(frozen=True)
class Ensemble:
    search: str
    tasks: list[Task]
    baselines: dict[str, float]
    members: list[KeptTrial]
    """Best first."""
    method: str
    scores: metrics.Scores
    folder: Path

    def summary(self) -> dict[str, Any]:
        def dev(scores: metrics.Scores) -> dict[str, float]:
            return {name: scores[name] for name in [*(task.name for task in self.tasks), "mean"]}

        members = [
            {"trial": member.number, "run_id": member.run_id, "dev": dev(member.scores)} for member in self.members
        ]
        gain = self.scores["mean"] - self.members[0].scores["mean"]
        return {
            "name": self.search,
            "method": self.method,
            "members": members,
            "dev": dev(self.scores),
            "gain_over_best_member": gain,
        }

    def verdict(self) -> str:
        best = self.members[0]
        gain = self.scores["mean"] - best.scores["mean"]
        if len(self.members) == 1:
            return f"The model is trial {best.number} alone."
        if abs(gain) < 1e-9:
            return f"The ensemble scores the same as its best member, trial {best.number}."
        if gain < 0:
            return (
                f"The ensemble is worse than its best member, trial {best.number}, by {-gain:.4f} on dev. "
                "Use --top 1 for that trial alone."
            )
        return f"The ensemble is {gain:.4f} above its best member, trial {best.number}, on dev."


def build_ensemble(search: TrackedSearch, top: int, method: str, folder: Path) -> Ensemble:
    bundle.check_replaceable(folder)
    members = search.kept_trials()[:top]
    if not members:
        raise InputError(f"The search {search.name!r} has no trial with weights yet. Run it until one has finished.")
    tasks, baselines = search.tasks_and_baselines()
    with tempfile.TemporaryDirectory() as scratch:
        stored = [search.download(member, "dev", Path(scratch) / str(member.number)) for member in members]
        scores = metrics.with_means(tasks, {task.name: _score(task, stored, method) for task in tasks})
    ensemble = Ensemble(search.name, tasks, baselines, members, method, scores, folder)
    names = [f"members/trial-{member.number}" for member in members]
    with atomic(folder) as draft:
        for member, name in zip(members, names, strict=True):
            search.download(member, "model", draft / name)
        bundle.write_ensemble_manifest(draft, names, method, ensemble.summary())
        bundle.read_model(draft, "cpu")  # a damaged download must not replace a good model
    return ensemble


def _score(task: Task, folders: list[Path], method: str) -> float:
    stored = [read_dev_predictions(folder, task) for folder in folders]
    combined = combine(task, [predictions for predictions, _ in stored], method)
    return metrics.score(task, combined, stored[0][1])
