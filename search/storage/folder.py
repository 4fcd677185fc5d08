"""A search's folder, `runs/NAME`. docs/storage.md describes its layout."""

import fcntl
import json
import os
import re
import shlex
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from model.data.reading import FIRST_READING, LATEST_READING
from model.errors import InputError
from model.utils.files import atomic, read_json, remove, write_json, write_tensors
from search.trials.candidates import BASELINE_LABELS, Baseline, BaselineName, checkpoints_of
from search.trials.record import Point, TrialRecord
from search.utils.shipped import in_this_installation

FORMAT = 3
RECORD = "record.json"
"""The file with a trial's or a baseline's record."""
_GLANCE_SECONDS = 0.5  # `is_running` takes the lock for an instant
_NAME = re.compile(r"\w([\w\-.+ ]{0,98}[\w\-+])?")


class SearchFolder:
    """The paths in one search's folder, with its lock, its manifest and its trials' working files.

    Making this object creates nothing on disk.
    """

    def __init__(self, runs_dir: Path, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise InputError(f"The search name {name!r} can't be a folder's. Give --name letters, digits, - and _.")
        self.name = name
        self.path = runs_dir / name
        self.study = self.path / "study.db"
        self.artifacts = self.path / "artifacts"
        self.baselines = self.path / "baselines"
        self.data = self.path / "data"
        """Copies of the tables that `search.tune` was given in memory."""
        self.rows = self.path / "rows"
        self.ray_log = self.path / "ray.log"
        self.published = self.path / "published"
        """A marker file, which exists once MLflow has the search's experiment."""
        self.space = self.path / "space.yaml"
        self.tasks = self.path / "tasks.yaml"
        self._manifest = self.path / "search.json"
        self._trials = self.path / "trials"
        self._lock = self.path / "lock"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and hold its lock. Raises `InputError` if it is read-only or already locked.

        The operating system releases the lock even if the driver is killed.
        """
        if self.path.exists() and not os.access(self.path, os.W_OK):
            raise InputError(
                f"{self.path} is read-only. To resume the search, copy it and its MLflow database to a writable place. "
                "`python -m search.ensemble` and `python -m search.report` work here, with --out elsewhere."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._lock)
        try:
            lock.acquire(timeout=_GLANCE_SECONDS)
        except Timeout:
            raise InputError(
                f"The search {self.name!r} is already running. Wait for it, or give another --name."
            ) from None
        try:
            yield
        finally:
            lock.release()

    @property
    def manifest(self) -> dict[str, Any]:
        """The content of `search.json`, read again on each access. It is empty for a new search."""
        return read_json(self._manifest, "search", FORMAT) if self._manifest.exists() else {}

    @property
    def reading(self) -> int:
        """The version of the data-reading rules that the search started with, or the latest for a new search."""
        return int(self.manifest.get("reading", FIRST_READING)) if self.study.exists() else LATEST_READING

    def base_of(self, key: str) -> Path:
        """What the stored space's `data_dir` or `encoders` paths are relative to. The first release stored neither."""
        return in_this_installation(Path(os.path.normpath(self.path / self.manifest["paths"][key])))

    @property
    def is_running(self) -> bool:
        """Whether a driver holds the lock."""
        try:
            with self._lock.open("rb") as file:  # so that it works for a user who may only read
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @property
    def lost_study_advice(self) -> str:
        """The end of an error message about a missing or damaged study or manifest."""
        return (
            "The search can't go on without the record of what it tried. Restore that file, or start a new search with "
            f"--name. Its results are untouched: `python -m search.ensemble --name {shlex.quote(self.name)}` works."
        )

    def stored_id(self) -> str | None:
        """The id of the search stored here, or None if there is none. Raises `InputError` if a file is missing."""
        manifest = self.manifest
        if not manifest and self.study.exists():
            raise InputError(f"{self._manifest} is missing. {self.lost_study_advice}")
        if not manifest:
            return None
        if not self.study.exists() and self.published.exists():
            raise InputError(f"{self.study} is missing. {self.lost_study_advice}")
        return str(manifest["id"])

    def check_holds(self, search_id: str) -> None:
        """A search on a tracking server may have the name of another in this `--runs-dir`."""
        if self.manifest.get("id") != search_id:
            raise InputError(
                f"{self.path} is not this search's folder, which says where its files are. Give --runs-dir."
            )

    def create(self, fingerprint: dict[str, str], search_id: str | None, reading: int = LATEST_READING) -> str:
        """Write a new manifest, and return the search's id: `search_id`, or a new one if that is None."""
        search_id = search_id or uuid.uuid4().hex
        write_json(self._manifest, FORMAT, {"id": search_id, "fingerprint": fingerprint, "reading": reading})
        return search_id

    def upgrade(self) -> None:
        """Mark an older folder with the current format. Call this before opening the study, which migrates it."""
        if self.manifest["format"] < FORMAT:
            self.remember()

    def remember(self, **facts: Any) -> None:
        """Add or replace these keys in the manifest."""
        write_json(self._manifest, FORMAT, self.manifest | facts | {"format": FORMAT})

    def evaluation(self, number: int, point: Point) -> Path:
        """Where the `dev` and `model` folders of one of a trial's evaluations wait to be sent to MLflow."""
        return self._trial(number) / f"best-{point.step}-{point.time:.3f}"

    def best(self, record: TrialRecord) -> Path:
        """That place for the trial's best evaluation."""
        assert record.best
        return self.evaluation(record.number, record.best)

    def read_baselines(self) -> dict[BaselineName, Baseline]:
        """The stored baselines. One that is missing or damaged is left out, to be fitted again."""
        baselines = {}
        for name in BASELINE_LABELS:
            with suppress(FileNotFoundError, ValueError):
                baselines[name] = Baseline.from_stored(name, json.loads((self.baselines / name / RECORD).read_bytes()))
        return baselines

    def checkpoint(self, number: int) -> Path:
        """The file with the training state that the trial resumes from. It may not exist."""
        return self._trial(number) / "checkpoint.safetensors"

    def write_checkpoint(self, number: int, state: Mapping[str, np.ndarray]) -> None:
        with atomic(self.checkpoint(number)) as draft:
            write_tensors(draft, state)

    def tidy(self, record: TrialRecord) -> None:
        """Delete the trial's files that `record` no longer needs: older bests, and the checkpoint once it has ended."""
        needed = [self.evaluation(record.number, checkpoint.point) for checkpoint in checkpoints_of(record)]
        if not record.is_over:
            needed.append(self.checkpoint(record.number))
        for path in self._trial(record.number).glob("*"):
            if path not in needed:
                with suppress(FileNotFoundError):  # the publisher may be clearing the same trial
                    remove(path)

    def remove_trial(self, number: int) -> None:
        remove(self._trial(number))

    def _trial(self, number: int) -> Path:
        return self._trials / str(number)
