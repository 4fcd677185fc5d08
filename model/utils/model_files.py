"""The names and the format version of a model folder's files. `model.bundle` reads and writes them."""

from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

FORMAT = 3
MANIFEST = "model.json"
WEIGHTS = "weights.safetensors"
TOKENIZER = "tokenizer.json"
CARD = "MODEL_CARD.md"
SEEN_ROWS = "seen_rows.hashes"  # only in folders that earlier releases wrote
NO_ENCODER = "This model is TF-IDF alone, and has no encoder. `python -m search.ensemble --top 3` builds one of trials."


def member_folders(folder: Path, manifest: Mapping[str, Any]) -> list[Path]:
    """The folders that an ensemble's manifest lists. Raises `ValueError` if one is not inside `folder`."""
    if any(PurePath(name).is_absolute() or ".." in PurePath(name).parts for name in manifest["members"]):
        raise ValueError("a member lies outside the folder")
    return [folder / name for name in manifest["members"]]


def member_id(member: Mapping[str, Any]) -> str:
    """The baseline, checkpoint or trial that an entry of `members` in an ensemble's summary came from."""
    return str(member.get("baseline") or member.get("checkpoint") or member["trial"])
