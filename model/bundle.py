"""The model folder: `model.json`, safetensors weights and the tokenizer. An ensemble is a folder of such folders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file as load_arrays
from safetensors.torch import load_file

from model.batching.tokens import Vocabulary
from model.config import TrialConfig
from model.encoder.interface import BertShape
from model.encoder.pretrained import empty_encoder
from model.errors import InputError
from model.hardware.devices import choose_device, is_out_of_memory, load_onto
from model.network import Network
from model.tasks import new_task
from model.tasks.base import Task
from model.tasks.predictions import METHODS
from model.tfidf import Tfidf
from model.utils.files import atomic, check_holds_only, read_json, write_json, write_tensors
from model.utils.model_files import CARD, FORMAT, MANIFEST, SEEN_ROWS, TOKENIZER, WEIGHTS, member_folders, member_id
from model.utils.user_code import require, requirements

_MODEL_FILES = MANIFEST, WEIGHTS, TOKENIZER


@dataclass(frozen=True)
class Member:
    """One network, with the tokenizer that it reads by."""

    network: Network
    vocabulary: Vocabulary

    @property
    def tasks(self) -> list[Task]:
        return self.network.tasks

    def trains(self, task: Task) -> bool:
        return bool(self.network.config.of(task).weight)


@dataclass(frozen=True)
class Contents:
    """All that a model folder holds. A single model is an ensemble of one."""

    members: list[Member | Tfidf]
    method: str = "vote"
    task_members: Mapping[str, Sequence[int]] | None = None
    """Each task's members by their index, where a repeat counts double. Left out, every task has them all."""
    about: dict[str, Any] = field(default_factory=dict)
    """Where an ensemble came from, and its scores. It has no effect on predictions."""
    card: str | None = None
    """The model card, in Markdown."""
    tuning: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By task, what was tuned on dev for the ensemble, such as thresholds. It replaces the members' own."""


def describe(network: Network) -> dict[str, Any]:
    """What `model.json` says of one network. Every key is written, so that a changed default can't alter it."""
    config = network.config.model_dump()
    config["task"] = {task.name: network.config.of(task).model_dump() for task in network.tasks}
    if PurePath(config["encoder"]).is_absolute():
        config["encoder"] = PurePath(config["encoder"]).name
    tasks = [task.model_dump() for task in network.tasks]
    description = {"kind": "model", "config": config, "shape": network.encoder.shape.model_dump(), "tasks": tasks}
    # Predicting needs no loss and no metric.
    code = requirements((key, own.get(key)) for own in network.settings.values() for key in ("head", "pooling"))
    if code:
        description["code"] = code
    return description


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


def write_member(folder: Path, member: Member | Tfidf, about: Mapping[str, Any] | None = None) -> None:
    extra = {"about": about} if about else {}
    if isinstance(member, Member):
        write_model(folder, describe(member.network) | extra, weights_of(member.network), member.vocabulary)
        return
    with atomic(folder) as draft:
        tasks = [task.model_dump() for task in member.tasks]
        write_json(draft / MANIFEST, FORMAT, {"kind": "tfidf", "tasks": tasks} | extra)
        write_tensors(draft / WEIGHTS, member.tensors())


def write_contents(folder: Path, contents: Contents) -> None:
    """Write a model folder, in place of any that is there. A folder with other files in it is refused."""
    first, *others = contents.members
    check_replaceable(folder)
    if not (others or "members" in contents.about or contents.tuning):
        write_member(folder, first, contents.about)
        return
    trials = [f"trial-{member_id(member)}" for member in contents.about.get("members", ())]
    names = [f"members/{name}" for name in trials or range(len(contents.members))]
    with atomic(folder) as draft:
        for name, member in zip(names, contents.members, strict=True):
            write_member(draft / name, member)
        write_ensemble_manifest(draft, names, contents.method, contents.about, contents.task_members, contents.tuning)
        if contents.card:
            (draft / CARD).write_text(contents.card, encoding="utf-8")


def write_ensemble_manifest(
    folder: Path,
    members: list[str],
    method: str,
    about: dict[str, Any],
    task_members: Mapping[str, Sequence[int]] | None = None,
    tuning: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """`members` are model folders inside `folder`. The other arguments are as in `Contents`."""
    content: dict[str, Any] = {
        "kind": "ensemble",
        "method": method,
        "members": members,
        "teams": task_members,
        "about": about,
    }
    if tuning:
        content["tuning"] = tuning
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
        case {"kind": "model", "config": _, "shape": _, "tasks": _} | {"kind": "tfidf", "tasks": _}:
            return {folder / name for name in (*_MODEL_FILES, SEEN_ROWS)}
        case {"kind": "ensemble", "method": _, "members": [*members]}:
            inside = {folder / str(member) / name for member in members for name in _MODEL_FILES}
            return {folder / MANIFEST, folder / CARD, folder / SEEN_ROWS, *inside}
    return set()


def read_contents(folder: Path, device: str | None = None) -> Contents:
    """Read a model folder onto a device. Nothing in it is unpickled, imported or run."""
    manifest = _read_manifest(folder)
    target = choose_device(device)
    try:
        about = manifest.get("about", {})
        if manifest["kind"] in ("model", "tfidf"):
            return Contents([_read_member(folder, target)], about=about)
        if manifest["method"] not in METHODS or not manifest["members"]:
            raise ValueError("no members, or an unknown method")
        members = [_read_member(inner, target) for inner in member_folders(folder, manifest)]
        task_members = manifest.get("teams")
        tuning = manifest.get("tuning", {})
        for task in members[0].tasks:
            indices = task_members[task.name] if task_members else [0]
            if not indices or not set(indices) <= set(range(len(members))):
                raise ValueError("a task has no members, or unknown ones")
            task.with_tuning(tuning.get(task.name, {}))  # raises ValueError if it does not fit
        card = (folder / CARD).read_text(encoding="utf-8", errors="replace") if (folder / CARD).is_file() else None
        return Contents(members, manifest["method"], task_members, about, card, tuning)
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


def _read_member(folder: Path, device: torch.device) -> Member | Tfidf:
    manifest = _read_manifest(folder)
    require(manifest.get("code", ()), "This model")
    tasks = [new_task(**task) for task in manifest["tasks"]]
    if manifest["kind"] == "tfidf":
        return Tfidf.from_tensors(tasks, load_arrays(folder / WEIGHTS))
    network = Network(empty_encoder(BertShape(**manifest["shape"])), tasks, TrialConfig.stored(manifest["config"]))
    network.load_state_dict(load_file(folder / WEIGHTS), assign=True)
    for weight in network.heads.parameters():  # where a file leaves them unaligned, some CPUs round otherwise
        weight.data = weight.data.clone()
    vocabulary = Vocabulary((folder / TOKENIZER).read_text(encoding="utf-8"))
    try:
        vocabulary.encode([("check",)])
    except Exception as error:  # the tokenizers library raises a bare Exception
        raise ValueError(f"{TOKENIZER}: {error}") from error
    return Member(load_onto(network, device), vocabulary)
