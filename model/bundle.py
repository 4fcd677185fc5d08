"""The model folder: `model.json`, safetensors weights and the tokenizer. An ensemble is a folder of such folders."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from model.combine import METHODS
from model.config import TrialConfig
from model.data.tasks import Task
from model.data.tokens import Vocabulary
from model.encoder.minbert import BertShape
from model.encoder.pretrained import empty_encoder
from model.errors import InputError
from model.files import atomic, check_holds_only, read_json, write_json, write_tensors
from model.hardware import choose_device, is_out_of_memory, load_onto
from model.network import Network
from model.predictor import Member, Predictor

FORMAT = 1
MANIFEST, WEIGHTS, TOKENIZER, CARD = "model.json", "weights.safetensors", "tokenizer.json", "MODEL_CARD.md"
_MODEL_FILES = MANIFEST, WEIGHTS, TOKENIZER


def describe(network: Network) -> dict[str, Any]:
    """What `model.json` says of one network. Every key is written, so that a changed default can't alter it."""
    config = network.config.model_dump()
    config["task"] = {task.name: network.config.of(task).model_dump() for task in network.tasks}
    if PurePath(config["encoder"]).is_absolute():
        config["encoder"] = PurePath(config["encoder"]).name
    tasks = [task.model_dump() for task in network.tasks]
    return {"kind": "model", "config": config, "shape": network.encoder.shape.model_dump(), "tasks": tasks}


def weights_of(network: Network) -> dict[str, np.ndarray]:
    return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in network.state_dict().items()}


def write_model(
    folder: Path, description: dict[str, Any], weights: Mapping[str, np.ndarray], vocabulary: Vocabulary
) -> None:
    with atomic(folder) as draft:
        write_json(draft / MANIFEST, FORMAT, description)
        write_tensors(draft / WEIGHTS, weights)
        (draft / TOKENIZER).write_text(vocabulary.json, encoding="utf-8")


def save_model(folder: str | Path, network: Network, vocabulary: Vocabulary) -> None:
    check_replaceable(Path(folder))
    write_model(Path(folder), describe(network), weights_of(network), vocabulary)


def write_ensemble_manifest(
    folder: Path,
    members: list[str],
    method: str,
    about: dict[str, Any],
    teams: Mapping[str, Sequence[int]] | None = None,
) -> None:
    """`members` are model folders inside `folder`, and `teams` is as for `Predictor`. `about` has no effect."""
    content = {"kind": "ensemble", "method": method, "members": members, "teams": teams, "about": about}
    write_json(folder / MANIFEST, FORMAT, content)


def read_about(folder: Path) -> dict[str, Any]:
    return _read_manifest(folder).get("about", {})


def check_replaceable(folder: Path) -> None:
    """Writing a model replaces the whole folder, so it must hold nothing else."""
    check_holds_only(folder, _written_files(folder), "a model")


def _written_files(folder: Path) -> set[Path]:
    """The files that the folder's manifest accounts for. Other programs write a `model.json` too."""
    try:
        manifest = _read_manifest(folder)
    except InputError:
        return set()
    match manifest:
        case {"kind": "model", "config": _, "shape": _, "tasks": _}:
            return {folder / name for name in _MODEL_FILES}
        case {"kind": "ensemble", "method": _, "members": [*members]}:
            inside = {folder / str(member) / name for member in members for name in _MODEL_FILES}
            return {folder / MANIFEST, folder / CARD, *inside}
    return set()


def read_model(folder: Path, device: str | None = None) -> Predictor:
    manifest, target = _read_manifest(folder), choose_device(device)
    try:
        if manifest["kind"] == "model":
            return Predictor([_read_member(folder, target)])
        if manifest["method"] not in METHODS or not manifest["members"]:
            raise ValueError("no members, or an unknown method")
        if any(PurePath(name).is_absolute() or ".." in PurePath(name).parts for name in manifest["members"]):
            raise ValueError("a member lies outside the folder")
        members = [_read_member(folder / name, target) for name in manifest["members"]]
        predictor = Predictor(members, manifest["method"], manifest.get("teams"))
        if not all(team and set(team) <= set(range(len(members))) for team in predictor.teams.values()):
            raise ValueError("a task has no members, or unknown ones")
        return predictor
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, MemoryError, SafetensorError) as error:
        if is_out_of_memory(error):
            raise InputError(f"This machine has too little free memory to read the model in {folder}.") from error
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"The model in {folder} is damaged or incomplete: {cause}. Copy or write it again.") from error


def _read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise InputError(
            f"{folder} is not a model folder: it has no {MANIFEST}. `python -m search.ensemble` writes one."
        )
    return read_json(folder / MANIFEST, "model folder", FORMAT)


def _read_member(folder: Path, device: torch.device) -> Member:
    manifest = _read_manifest(folder)
    tasks = [Task(**task) for task in manifest["tasks"]]
    network = Network(empty_encoder(BertShape(**manifest["shape"])), tasks, TrialConfig(**manifest["config"]))
    network.load_state_dict(load_file(folder / WEIGHTS), assign=True)
    vocabulary = Vocabulary((folder / TOKENIZER).read_text(encoding="utf-8"))
    try:
        vocabulary.encode([("check",)])
    except Exception as error:  # the tokenizers library raises a bare Exception
        raise ValueError(f"{TOKENIZER}: {error}") from error
    return Member(load_onto(network, device), vocabulary)
