"""Writes the text encoder of a Siamese task as a sentence-transformers folder."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from model.bundle import Member
from model.data.examples import Examples
from model.errors import InputError
from model.export import listed_export
from model.export.differences import embedder_differences, refuse_side_columns, require_accepted
from model.export.hub_card import embedder_card
from model.export.hub_model import hub_config, hub_tokenizer, load_encoder
from model.export.standard_head import task_encoder
from model.heads.pairs import cosine
from model.network import Network
from model.predictor import Predictor
from model.tasks.base import Task
from model.utils.files import write_tensors

_PAIRS_AT_ONCE = 32


def siamese_member(predictor: Predictor, task: Task) -> Member:
    """The task's best member that sentence-transformers can hold. Raises `InputError` if it has none."""
    refuse_side_columns(task)
    for member in predictor.networks(task):
        if member.network.config.of(task).weight and _is_plain_siamese(member.network, task):
            return member
    raise InputError(
        f"A sentence-transformers folder needs a trial of {task.name} with `pair: siamese`, a linear or dense head, "
        "cls or mean pooling, and no adapter. This model has none. Use `--format transformers`, or search with those."
    )


def export_sentence_transformer(predictor: Predictor, task: Task, folder: Path, accepted: Collection[str] = ()) -> None:
    """Write the `siamese_member`. `accepted` must name each of the `embedder_differences`."""
    member = siamese_member(predictor, task)
    differences = embedder_differences(predictor, task, member)
    require_accepted(differences, accepted)
    network = member.network
    shape, weights = task_encoder(member.network, task)
    settings = network.settings[task.name]
    width = shape.hidden_size
    transformers.logging.disable_progress_bar()
    encoder = transformers.AutoModel.from_config(hub_config(shape), dtype=torch.float32)
    load_encoder(encoder, shape, weights)
    modes = {
        "pooling_mode_cls_token": settings["pooling"] == "cls",
        "pooling_mode_mean_tokens": settings["pooling"] == "mean",
    }
    modules: dict[str, dict[str, Any]] = {"Pooling": {"word_embedding_dimension": width, **modes}}
    if settings["head"] == "dense":
        sizes = {"in_features": width, "out_features": width, "bias": True}
        modules["Dense"] = sizes | {"activation_function": "torch.nn.modules.activation.GELU"}
    paths = {"Transformer": ""} | {kind: f"{index}_{kind}" for index, kind in enumerate(modules, 1)}
    listing = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (kind, path) in enumerate(paths.items())
    ]
    files: dict[str, Any] = {
        "modules.json": listing,
        "sentence_bert_config.json": {"max_seq_length": network.max_length},
    }
    files |= {f"{paths[kind]}/config.json": config for kind, config in modules.items()}
    with listed_export(folder, "sentence-transformers") as draft:
        encoder.save_pretrained(draft)
        hub_tokenizer(member.vocabulary, shape, network.max_length).save_pretrained(draft)
        for name, content in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(json.dumps(content, indent=2), encoding="utf-8")
        if "Dense" in modules:
            dense = network.head(task.name).pair.readers[0].state_dict()
            arrays = {name.replace("dense.", "linear."): tensor.cpu().numpy() for name, tensor in dense.items()}
            write_tensors(draft / paths["Dense"] / "model.safetensors", arrays)
        (draft / "README.md").write_text(embedder_card(member, task, differences), encoding="utf-8")


@torch.no_grad()
def pair_cosines(member: Member, task: Task, rows: Examples) -> np.ndarray:
    """The cosine of each pair's vectors, which is the similarity that the exported folder gives."""
    network = member.network.eval()
    tokens = member.vocabulary.encode(rows.texts, member.network.config.tokens_read)
    batches = (tokens.take(slice(start, start + _PAIRS_AT_ONCE)) for start in range(0, len(rows), _PAIRS_AT_ONCE))
    return torch.cat([cosine(*network(task.name, batch).vectors) for batch in batches])[:, 0].cpu().numpy()


def _is_plain_siamese(network: Network, task: Task) -> bool:
    settings = network.settings[task.name]
    has_plain_head = settings["head"] in ("linear", "dense") and settings.get("pooling") in ("cls", "mean")
    return settings.get("pair") == "siamese" and has_plain_head and network.config.adapter == "none"
