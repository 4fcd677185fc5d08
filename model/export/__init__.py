"""Exports a model folder to ONNX, transformers or sentence-transformers.

This module has what the formats share. An export replaces a whole folder, which must be empty or an earlier export.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from model.utils.files import atomic, check_holds_only, read_json, write_json

FORMAT = 2
MANIFEST = "export.json"
RUNNER = "onnx_predict.py"
EXTERNAL_DATA = ".data"
"""Above 1.5 GB, PyTorch writes a graph's weights to a second file, whose name is the graph's with this added."""


class ExportFailed(RuntimeError):
    """The exported files would not give the model's own answers."""


def check_exportable(folder: Path) -> None:
    check_holds_only(folder, _exported_files(folder), "an export")


@contextmanager
def listed_export(folder: Path, kind: str) -> Iterator[Path]:
    """Yield a draft of `folder`. Its manifest will list whatever was written there."""
    check_exportable(folder)
    with atomic(folder) as draft:
        draft.mkdir()
        yield draft
        files = sorted(file.relative_to(draft).as_posix() for file in draft.rglob("*") if file.is_file())
        write_json(draft / MANIFEST, FORMAT, {"kind": kind, "files": files})


def _exported_files(folder: Path) -> set[Path]:
    """The files that an earlier export wrote to `folder`, which are safe to replace."""
    try:
        manifest = read_json(folder / MANIFEST, "export", FORMAT)
        members = [member for task in manifest.get("tasks", {}).values() for member in task["members"]]
        listed = list(manifest.get("files", ()))
        listed += [member[key] for member in members for key in ("graph", "tokenizer", "tfidf") if key in member]
        listed += [member["graph"] + EXTERNAL_DATA for member in members if "graph" in member]
        compiled = folder.glob(f"__pycache__/{Path(RUNNER).stem}.*")
        return {folder / name for name in (MANIFEST, RUNNER, *listed)} | set(compiled) if listed else set()
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return set()
