"""Reads from a search of an earlier release what that release did not store in the search's folder."""

import json
import re
from pathlib import Path
from typing import Any

from model.utils.files import atomic
from model.utils.yaml_file import dump_yaml, read_yaml
from search.storage.folder import SearchFolder
from search.trials.record import TrialRecord
from search.utils.shipped import in_this_installation

_TASK_AND_METRIC = re.compile(r"(?:^|, )([^,(]+) \((.+?) x [^ ]+\)")


def metrics_of(manifest: dict[str, Any]) -> dict[str, str]:
    """Each task's metric, for a manifest that has it only in its fingerprint.

    >>> metrics_of({"fingerprint": {"the tasks": "mood (accuracy x 1), stars (pearson x 0.5)"}})
    {'mood': 'accuracy', 'stars': 'pearson'}
    """
    return dict(_TASK_AND_METRIC.findall(manifest["fingerprint"]["the tasks"]))


def state_of(records: list[TrialRecord]) -> str:
    """The likely state of a search whose manifest has none."""
    return "finished" if records and all(record.is_over for record in records) else "paused"


def with_optunas_algorithms(space: dict[str, Any]) -> dict[str, Any]:
    """A stored space, without the sampler `local` or the fractional `reduction` that version 0.1 had.

    >>> with_optunas_algorithms({"search": {"sampler": "local", "reduction": 1.5}})
    {'search': {'sampler': 'gp', 'reduction': 2, 'portfolio': True}}
    """
    search = dict(space.get("search") or {})
    if search.get("sampler") == "local":
        search |= {"sampler": "gp", "portfolio": True}
    if "reduction" in search:
        search["reduction"] = max(round(float(search["reduction"])), 2)
    return space | {"search": search} if search else space


def first_release_copy(folder: SearchFolder, tracking_uri: str | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The space and its `Description.paths`, which the first release kept only among MLflow's artifacts."""
    from search.storage.description import FOLDER
    from search.storage.tracking import Tracking, mlflow_settings

    def read(described: Path) -> tuple[dict[str, Any], dict[str, Any]]:
        return read_yaml(described / "space.yaml"), json.loads((described / "search.json").read_bytes())["paths"]

    if local := next(folder.artifacts.glob(f"*/artifacts/{FOLDER}/search.json"), None):  # there if the store is lost
        return read(local.parent)
    with mlflow_settings():
        return Tracking(tracking_uri, create=False).find_search(folder.name).read_description(read)


def first_release_tasks(folder: SearchFolder, paths: dict[str, Any]) -> tuple[Path, Path | None]:
    """The tasks file that the search ran with, and what its data paths are relative to.

    The first release kept no copy, and a shipped file may have gained `extra` sources since. The search then gets a
    copy without them.
    """
    original = in_this_installation(Path(paths["tasks"]))
    data_dir = Path(paths["data_dir"]) if paths["data_dir"] else None
    if any(key.startswith("the extra data of") for key in folder.manifest["fingerprint"]):
        return original, data_dir
    entries = read_yaml(original)
    removed = [entry.pop("extra", None) for entry in entries.values() if isinstance(entry, dict)]
    if not any(removed):
        return original, data_dir
    with atomic(folder.tasks) as draft:
        draft.write_text(dump_yaml(entries), encoding="utf-8")
    return folder.tasks, data_dir or original.parent
