"""A search's own copy of its space and tasks, from which it resumes whatever becomes of the original files."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from model.errors import InputError
from model.utils.files import atomic
from model.utils.yaml_file import dump_yaml, read_yaml
from search.space.file import Space, parse_space
from search.space.inputs import Inputs
from search.storage.folder import SearchFolder
from search.utils.shipped import shipped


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
    folder.remember(paths={key: _portable(path, folder) for key, path in bases.items()}, **chosen)


def load_stored_space(
    folder: SearchFolder, tracking_uri: str | None, changes: Sequence[str], tasks: Path | None, trials: int | None
) -> tuple[Space, Path | None]:
    """The space, and what its data paths are relative to."""
    if not folder.manifest:
        raise InputError(f"There is no search in {folder.path} to resume. To start one, give a space file.")
    data_dir: Path | None
    if paths := folder.manifest.get("paths"):
        content, own_tasks = read_yaml(folder.space), folder.tasks
        data_dir, encoders = (
            _found(Path(os.path.normpath(folder.path / paths[key]))) for key in ("data_dir", "encoders")
        )
    else:
        content, paths = first_release_copy(folder, tracking_uri)
        own_tasks, encoders = _found(Path(paths["tasks"])), _found(Path(paths["encoders"]))
        data_dir = Path(paths["data_dir"]) if paths["data_dir"] else None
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


def _portable(path: Path, folder: SearchFolder) -> str:
    """Relative to the search's folder if both are in the working folder, since they then move together."""
    path, home = path.resolve(), folder.path.resolve()
    return os.path.relpath(path, home) if all(each.is_relative_to(Path.cwd()) for each in (path, home)) else str(path)


def _found(path: Path) -> Path:
    """A path into an earlier installation's `spaces/` means this installation's."""
    if path.exists() or "spaces" not in path.parts:
        return path
    ours = shipped(Path(*path.parts[len(path.parts) - 1 - path.parts[::-1].index("spaces") :]))
    return ours if ours.exists() else path
