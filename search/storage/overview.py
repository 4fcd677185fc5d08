"""The state of a search: read from its folder without disturbing it, or as a run of it ended."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from model.errors import InputError, suggest
from search.storage import legacy
from search.storage.folder import SearchFolder
from search.trials.candidates import Baseline, ranked_baselines
from search.trials.record import TrialRecord, ranked
from search.trials.study import DamagedStudy, read_records
from search.trials.usage import Usage, usage_of

if TYPE_CHECKING:
    from search.space.inputs import Inputs


class ScoredTask(NamedTuple):
    name: str
    metric_name: str


@dataclass(frozen=True)
class Overview:
    """What a search's folder says of it."""

    folder: SearchFolder
    state: str
    """`running`, `finished`, `paused`, `failed`, `interrupted` (it was killed) or `damaged`."""
    disk_bytes: int
    tasks: list[ScoredTask] = field(default_factory=list)
    records: list[TrialRecord] = field(default_factory=list)
    baselines: list[Baseline] = field(default_factory=list)
    planned: int | None = None
    """The most trials that it will have. Earlier releases did not store it."""

    @property
    def done(self) -> int:
        return sum(record.is_over for record in self.records)

    @property
    def best(self) -> TrialRecord | None:
        return next(iter(ranked(self.records)), None)

    @property
    def usage(self) -> Usage:
        return usage_of(self.records)

    def state_of(self, record: TrialRecord) -> str:
        if record.is_over:
            return record.status
        return "running" if self.state == "running" else "paused"

    def summary(self, with_trials: bool = False) -> dict[str, Any]:
        """As plain data, for `status --json`."""

        def of_trial(record: TrialRecord) -> dict[str, Any]:
            progress = {"state": self.state_of(record), "step": record.step, "steps": record.steps}
            return {"trial": record.number, **progress, "dev": record.scores}

        summary: dict[str, Any] = {
            "name": self.folder.name,
            "state": self.state,
            "trials_done": self.done,
            "trials_planned": self.planned,
            "metrics": dict(self.tasks),
            "best": of_trial(self.best) if self.best else None,
            "cost": asdict(self.usage),
            "disk_bytes": self.disk_bytes,
            "folder": str(self.folder.path),
        }
        if with_trials:
            summary["trials"] = [of_trial(record) for record in self.records]
        return summary


@dataclass(frozen=True, repr=False)
class Outcome:
    """The state in which one call of the engine left a search, whether complete or paused."""

    inputs: "Inputs"
    records: list[TrialRecord]
    """Every stored trial. `best` is None for one whose MLflow run was deleted or is damaged."""
    is_complete: bool
    """False if the search was paused, with trials still to run."""
    timed_out: bool
    """Whether the time limit is what paused it."""
    unsent: str | None
    """The error that kept some records from reaching MLflow, if any. They are safe in the search's folder."""
    baselines: Sequence[Baseline] = ()
    """TF-IDF and the frozen probe, best first."""
    time_is_up: bool = False
    """Whether it is complete because `search.time` ran out, and not because it has all its trials."""
    is_out_of_patience: bool = False
    """Whether it is complete, and its last `search.patience` trials gained nothing."""


def search_folders(runs_dir: Path) -> dict[str, SearchFolder]:
    """The searches in `runs_dir` by name, from the one that ran longest ago."""
    folders = {}
    for manifest in sorted(runs_dir.glob("*/search.json"), key=lambda path: path.stat().st_mtime):
        with suppress(InputError):  # no search can have that name
            folders[manifest.parent.name] = SearchFolder(runs_dir, manifest.parent.name)
    return folders


def find_folder(runs_dir: Path, name: str) -> SearchFolder:
    if name not in (folders := search_folders(runs_dir)):
        advice = suggest(name, folders) if folders else "Run this where the search ran, or give --runs-dir."
        raise InputError(f"{runs_dir} holds no search called {name!r}. {advice}")
    return folders[name]


def read_overview(folder: SearchFolder) -> Overview:
    size = _disk_bytes(folder.path)
    try:
        manifest = folder.manifest
        records = read_records(folder.study) if folder.study.exists() else []
        metrics = manifest.get("metrics") or legacy.metrics_of(manifest)
    except (InputError, DamagedStudy, KeyError):
        return Overview(folder, "damaged", size)
    state = manifest.get("state") or legacy.state_of(records)
    return Overview(
        folder,
        state="running" if folder.is_running else state,
        disk_bytes=size,
        tasks=[ScoredTask(name, metric) for name, metric in metrics.items()],
        records=records,
        baselines=ranked_baselines(folder.read_baselines().values()),
        planned=manifest.get("trials"),
    )


def _disk_bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # a running search replaces its files
                total += Path(parent, name).lstat().st_size
    return total
