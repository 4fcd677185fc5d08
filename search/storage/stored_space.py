"""A search's own copy of its space, tasks and rows, from which it resumes."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from model.errors import InputError
from model.utils.files import atomic
from model.utils.yaml_file import dump_yaml, read_yaml
from search.space.file import Space, parse_space
from search.space.inputs import Beginning, Inputs, load_inputs
from search.space.seen_rows import warm_start_rows
from search.space.stored_rows import StoredRows
from search.storage.folder import SearchFolder
from search.utils.shipped import in_this_installation


def store_space(folder: SearchFolder, inputs: Inputs) -> None:
    space = inputs.space
    imports = [_portable(Path(name), folder) if name.endswith(".py") else name for name in space.imports]
    keys = space.content | ({"imports": imports} if imports else {})
    copies = {folder.space: dump_yaml(keys).encode(), folder.tasks: space.tasks_file.read_bytes()}
    for path, content in copies.items():
        with atomic(path) as draft:
            draft.write_bytes(content)
    bases = {"data_dir": inputs.data_dir or space.tasks_file.parent, "encoders": space.encoder_base}
    chosen = {"auto_encoders": list(inputs.auto_encoders)} if inputs.auto_encoders else {}
    warm = {"warm_starts": list(inputs.plan.warm_starts)} if inputs.plan.warm_starts else {}
    folder.remember(paths={key: _portable(path, folder) for key, path in bases.items()}, **chosen, **warm)
    if not folder.study.exists() or StoredRows(folder.rows).origin != inputs.origin:
        vocabularies = {name: encoder.vocabulary for name, encoder in inputs.encoders.items()}
        StoredRows(folder.rows).write(inputs.origin, inputs.data, vocabularies)


def stored_inputs(folder: SearchFolder, space: Space, data_dir: Path | None) -> Inputs:
    """`load_inputs`, with the choices that the search in `folder` made when it began."""
    manifest = folder.manifest
    runs_dir = folder.path.parent
    beginning = Beginning(
        reading=folder.reading,
        auto_encoders=manifest.get("auto_encoders", ()),
        warm_starts=manifest.get("warm_starts", ()),
        warm_start_rows=warm_start_rows(runs_dir, manifest.get("id")),
        rows=StoredRows(folder.rows),
    )
    return load_inputs(space, data_dir, runs_dir, beginning)


def load_stored_space(
    folder: SearchFolder, tracking_uri: str | None, changes: Sequence[str], tasks: Path | None, trials: int | None
) -> tuple[Space, Path | None]:
    """The space, and what its data paths are relative to."""
    if not folder.manifest:
        raise InputError(f"There is no search in {folder.path} to resume. To start one, give a space file.")
    data_dir: Path | None
    if "paths" in folder.manifest:
        content, own_tasks = read_yaml(folder.space), folder.tasks
        data_dir, encoders = folder.base_of("data_dir"), folder.base_of("encoders")
    else:
        content, paths = first_release_copy(folder, tracking_uri)
        own_tasks, encoders = in_this_installation(Path(paths["tasks"])), in_this_installation(Path(paths["encoders"]))
        data_dir = Path(paths["data_dir"]) if paths["data_dir"] else None
        if not tasks and _copy_without_later_sources(own_tasks, folder):
            data_dir = data_dir or own_tasks.parent
            own_tasks = folder.tasks
    space = parse_space(content, folder.space, changes, tasks or own_tasks, trials, stored_base=encoders)
    return space, None if tasks and tasks.resolve() != folder.tasks.resolve() else data_dir


def first_release_copy(folder: SearchFolder, tracking_uri: str | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The space and its `Description.paths`, which the first release kept only among MLflow's artifacts."""
    from search.storage.description import FOLDER
    from search.storage.tracking import Tracking, mlflow_settings

    def read(described: Path) -> tuple[dict[str, Any], dict[str, Any]]:
        return read_yaml(described / "space.yaml"), json.loads((described / "search.json").read_bytes())["paths"]

    for path in folder.artifacts.glob(f"*/artifacts/{FOLDER}/search.json"):  # at hand even if the store is lost
        return read(path.parent)
    with mlflow_settings():
        return Tracking(tracking_uri, create=False).find_search(folder.name).read_description(read)


def _copy_without_later_sources(tasks_file: Path, folder: SearchFolder) -> bool:
    """Give the search a copy of a tasks file that has `extra` sources which it never read. Returns whether it has.

    The first release kept no copy, and a shipped file may have gained sources since.
    """
    if any(key.startswith("the extra data of") for key in folder.manifest["fingerprint"]):
        return False
    entries = read_yaml(tasks_file)
    removed = [entry.pop("extra", None) for entry in entries.values() if isinstance(entry, dict)]
    if any(removed):
        with atomic(folder.tasks) as draft:
            draft.write_text(dump_yaml(entries), encoding="utf-8")
    return any(removed)


def _portable(path: Path, folder: SearchFolder) -> str:
    """Relative to the search's folder if both are in the working folder, since they then move together."""
    path, home = path.resolve(), folder.path.resolve()
    return os.path.relpath(path, home) if all(each.is_relative_to(Path.cwd()) for each in (path, home)) else str(path)
