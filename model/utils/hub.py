"""Downloads from the Hugging Face Hub, into its usual cache."""

import glob
import re
from pathlib import Path
from urllib.parse import unquote

from model.errors import InputError

DATASET_PREFIX = "hf://"
_DATASET_PATH = re.compile(
    r"hf://datasets/(?P<repo>[^/]+/[^/@]+)(@(?P<revision>refs/(convert|pr)/[^/]+|[^/]+))?/(?P<file>.+)"
)
_ENCODER_FILES = [
    "config.json",
    "vocab.*",
    "merges.txt",
    "*.model",
    "tokenizer*.json",
    "*_tokens*.json",
    "*.index.json",
]


def dataset_files(path: str) -> list[Path]:
    """The file at an `hf://` path, or with `*` or `?` in it, the files that match, in order."""
    from huggingface_hub import hf_hub_download, snapshot_download

    parts = _DATASET_PATH.fullmatch(path)
    if not parts:
        raise InputError(f"{path}: write a Hub file as hf://datasets/OWNER/NAME/FILE.")
    repo = parts["repo"]
    name = parts["file"]
    revision = parts["revision"] and unquote(parts["revision"])
    try:
        if not {"*", "?"} & set(name):
            return [Path(hf_hub_download(repo, name, repo_type="dataset", revision=revision))]
        wanted = name.replace("**/", "*")  # the client's * also matches a slash
        folder = Path(snapshot_download(repo, repo_type="dataset", revision=revision, allow_patterns=wanted))
    except Exception as error:  # the client's errors share no base class
        raise InputError(
            f"{path} could not be downloaded: {_first_line(error)}\n"
            "Check the path and the connection, or use local files with --tasks and --data-dir."
        ) from error
    found = sorted(folder / match for match in glob.glob(name, root_dir=folder, recursive=True))  # noqa: PTH207
    if files := [file for file in found if file.is_file()]:
        return files
    raise InputError(f"{path}: no file in {repo} matches {name}. Check the data set's list of files on the Hub.")


def encoder_folder(name: str) -> Path:
    """Download an encoder's config, tokenizer and weights, preferring safetensors, and return the cached folder."""
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(name, allow_patterns=[*_ENCODER_FILES, "model*.safetensors"]))
        if not any(folder.glob("model*.safetensors")):
            snapshot_download(name, allow_patterns=["pytorch_model*.bin"])
    except Exception as error:
        raise InputError(
            f"The encoder {name!r} is not a folder, and could not be downloaded from the Hub: {_first_line(error)}\n"
            "Check the name and the connection. A folder in a YAML file is relative to that file."
        ) from error
    return folder


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
