"""A search's own copy of its space, tasks and rows, from which it resumes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from model.errors import InputError
from model.utils.files import atomic
from model.utils.yaml_file import dump_yaml, read_yaml
from search.space.file import Space, parse_space
from search.space.inputs import Beginning, Inputs, load_inputs
from search.space.stored_rows import StoredRows, warm_start_rows
from search.storage import legacy
from search.storage.folder import SearchFolder
from search.utils.shipped import in_this_installation

_FIRST_LAYERS_PER_FROZEN = 6  # in a search whose manifest does not say


def store_space(folder: SearchFolder, inputs: Inputs) -> None:
    space = inputs.space
    imports = [_portable(Path(name), folder) if name.endswith(".py") else name for name in space.imports]
    keys = space.content | ({"imports": imports} if imports else {})
    copies = {folder.space: dump_yaml(keys).encode(), folder.tasks: space.tasks_file.read_bytes()}
    for path, content in copies.items():
        with atomic(path) as draft:
            draft.write_bytes(content)
    bases = {"data_dir": inputs.data_dir or space.tasks_file.parent, "encoders": space.encoder_base}
    facts: dict[str, Any] = {
        "paths": {key: _portable(path, folder) for key, path in bases.items()},
        "metrics": {task.name: task.metric_name for task in inputs.tasks},
    }
    if inputs.auto_encoders:
        facts["auto_encoders"] = list(inputs.auto_encoders)
        facts["layers_per_frozen"] = inputs.layers_per_frozen
    if inputs.plan.warm_starts:
        facts["warm_starts"] = list(inputs.plan.warm_starts)
    folder.remember(**facts)
    rows = StoredRows(folder.rows)
    if not folder.study.exists() or rows.origin != inputs.origin or not all(map(rows.vocabulary, inputs.encoders)):
        vocabularies = {name: encoder.vocabulary for name, encoder in inputs.encoders.items()}
        rows.write(inputs.origin, inputs.data, vocabularies)


def stored_inputs(folder: SearchFolder, space: Space, data_dir: Path | None) -> Inputs:
    """`load_inputs`, with the choices that the search in `folder` made when it began."""
    manifest = folder.manifest
    runs_dir = folder.path.parent
    beginning = Beginning(
        reading=folder.reading,
        auto_encoders=manifest.get("auto_encoders", ()),
        layers_per_frozen=manifest.get("layers_per_frozen", _FIRST_LAYERS_PER_FROZEN),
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
    data_dir: Path | None = None
    if "paths" in folder.manifest:
        content = read_yaml(folder.space)
        encoders = folder.base_of("encoders")
        tasks = tasks or folder.tasks
        if tasks.resolve() == folder.tasks.resolve():
            data_dir = folder.base_of("data_dir")
    else:
        content, paths = legacy.first_release_copy(folder, tracking_uri)
        encoders = in_this_installation(Path(paths["encoders"]))
        if tasks is None:
            tasks, data_dir = legacy.first_release_tasks(folder, paths)
    content = legacy.with_optunas_algorithms(content)
    return parse_space(content, folder.space, changes, tasks, trials, stored_base=encoders), data_dir


def _portable(path: Path, folder: SearchFolder) -> str:
    """Relative to the search's folder if both are in the working folder, since they then move together."""
    path = path.resolve()
    home = folder.path.resolve()
    if path.is_relative_to(Path.cwd()) and home.is_relative_to(Path.cwd()):
        return os.path.relpath(path, home)
    return str(path)
