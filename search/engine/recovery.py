"""Reconciles a stored search with MLflow before it resumes, since either may have lost something in the meantime."""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from model.errors import InputError
from model.utils.files import atomic
from search.engine.ledger import Ledger
from search.space.sections import SearchSettings
from search.storage.description import Description
from search.storage.folder import RECORD, SearchFolder
from search.storage.legacy import first_release_copy
from search.storage.tracking import TrackedSearch, is_damaged
from search.storage.tracking.runs import artifact_of
from search.trials.candidates import checkpoints_of
from search.trials.record import TrialRecord
from search.utils.errors import SearchError


def check_against(tracked: TrackedSearch, ledger: Ledger, folder: SearchFolder, about: Description) -> None:
    """Find the trials whose runs or weights MLflow has lost or holds damaged, and note them in the manifest.

    `apply_findings` then keeps those trials from holding one of the `keep` places. Raises `InputError` if MLflow has a
    trial that the study lacks.
    """
    if unknown := tracked.numbers - ledger.records.keys():
        raise InputError(
            f"{folder.study} is older than MLflow's records: it lacks trial {min(unknown)}. {folder.lost_study_advice}"
        )
    scored = [record for record in ledger.records.values() if record.is_over and record.best]
    sent = [record for record in scored if not folder.best(record).is_dir()]
    numbers = {record.number for record in sent}
    kept = {number for number in numbers if tracked.has_weights(number)}
    left_out = {
        number
        for number in numbers
        if tracked.is_gone(number) or (number in kept and is_damaged(tracked.run_of(number), about))
    }
    left_out |= {number for number in tracked.numbers if tracked.is_gone(number)}  # paused ones too
    # A task's damaged checkpoint keeps its place, or the publisher would delete files that may yet be restored.
    gone = [checkpoint.id for record in sent for checkpoint in checkpoints_of(record) if not tracked.holds(checkpoint)]
    folder.remember(left_out=sorted(left_out), without_weights=gone)  # the server may be down next time


def apply_findings(ledger: Ledger, folder: SearchFolder) -> None:
    """Give the ledger what the last `check_against` found."""
    manifest = folder.manifest
    ledger.left_out = set(manifest.get("left_out", ()))
    ledger.forget_weights(set(manifest.get("without_weights", ())))


def earlier_keep(folder: SearchFolder, tracking_uri: str | None) -> int | None:
    """The value of `search.keep` that the search last ran with, or None if it can't be read now."""
    if "keep" in folder.manifest:
        return int(folder.manifest["keep"])
    with suppress(InputError, SearchError):
        space, _ = first_release_copy(folder, tracking_uri)
        return int((space.get("search") or {}).get("keep", SearchSettings().keep))
    return None


def stage_artifacts(folder: SearchFolder, records: Mapping[int, TrialRecord], storage: str | None) -> int:
    """Copy the artifacts of a lost MLflow store back into the search's folder, for the publisher to send again.

    Returns the number of trials whose files are now there.
    """
    place = Path(storage, folder.manifest["id"]).expanduser() if storage else folder.artifacts
    found = sorted(place.glob(f"*/artifacts/{RECORD}"), key=lambda path: not (path.parent / "model").is_dir())
    for path in found:
        with suppress(ValueError):  # a damaged record
            old = TrialRecord(**json.loads(path.read_bytes()))
            record = records.get(old.number)
            is_current = record and record.best and old.best and old.best.time == record.best.time
            if record and is_current and (path.parent / "dev").is_dir() and not folder.best(record).exists():
                for checkpoint in reversed(checkpoints_of(record)):  # the best last, since it marks this as done
                    if (source := path.parent / artifact_of(checkpoint)).is_dir():
                        with atomic(folder.evaluation(record.number, checkpoint.point)) as draft:
                            shutil.copytree(source, draft, ignore=shutil.ignore_patterns("steps"))
    return sum(bool(record.best) and folder.best(record).is_dir() for record in records.values())
