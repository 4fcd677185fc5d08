"""Loads a BERT checkpoint from the Hub or a folder, and checks every weight."""

import json
import pickle
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from model import hub
from model.data.tokens import Vocabulary
from model.encoder.minbert import ACTIVATIONS, BertShape, MinBert
from model.encoder.tokenizer import load_vocabulary
from model.errors import InputError

_HUB_NAMES = {
    "embeddings.words": ["embeddings.word_embeddings"],
    "embeddings.positions": ["embeddings.position_embeddings"],
    "embeddings.segments": ["embeddings.token_type_embeddings"],
    "embeddings.norm": ["embeddings.LayerNorm"],
    "attention.qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "attention_output": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "expand": ["intermediate.dense"],
    "contract": ["output.dense"],
    "output_norm": ["output.LayerNorm"],
    "pooler": ["pooler.dense"],
}
_NOT_ENCODER = re.compile(r"(cls|classifier|qa_outputs)\.|embeddings\.(position_ids|token_type_ids)$")


@dataclass(frozen=True)
class Pretrained:
    """An encoder ready to train. Weights are NumPy arrays, which processes can share without a copy."""

    shape: BertShape
    weights: dict[str, np.ndarray]
    vocabulary: Vocabulary

    def build(self, dropout: float = 0.0) -> MinBert:
        encoder = empty_encoder(self.shape, dropout)
        encoder.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()}, assign=True)
        return encoder


def empty_encoder(shape: BertShape, dropout: float = 0.0) -> MinBert:
    """An encoder whose weights have no storage yet: drawing random ones would take seconds."""
    with torch.device("meta"):
        return MinBert(shape, dropout)


def find_encoder(name: str, base: Path = Path()) -> Path:
    """The folder called `name` under `base`, or else the Hub's model of that name."""
    folder = base / Path(name).expanduser()
    return folder if folder.is_dir() else hub.encoder_folder(name)


def load_pretrained(name: str | Path) -> Pretrained:
    folder = find_encoder(str(name))
    shape, weights = load_weights(folder)
    return Pretrained(shape, weights, load_vocabulary(folder, shape.vocab_size))


def hub_names(name: str) -> list[str]:
    """The checkpoint's weights that make up one of ours.

    >>> hub_names("layers.3.expand.bias")
    ['encoder.layer.3.intermediate.dense.bias']
    """
    module, _, kind = name.rpartition(".")
    prefix = ""
    if module.startswith("layers."):
        _, index, module = module.split(".", 2)
        prefix = f"encoder.layer.{index}."
    return [f"{prefix}{part}.{kind}" for part in _HUB_NAMES[module]]


def load_weights(folder: Path) -> tuple[BertShape, dict[str, np.ndarray]]:
    config = _read_config(folder)
    stored = _read_tensors(folder)
    # A masked-language checkpoint has no pooler at all. Half of one is still an error.
    shape = config.model_copy(update={"has_pooler": any(name.startswith("pooler.") for name in stored)})
    wanted = empty_encoder(shape).state_dict()
    needed = {part for name in wanted for part in hub_names(name)}
    for problem, names in (("lacks", needed - stored.keys()), ("has left-over", stored.keys() - needed)):
        if names:
            raise InputError(
                f"{folder} {problem} encoder weights, {len(names)} in all: {', '.join(sorted(names)[:3])}. "
                "Check that its config.json belongs to these weights."
            )
    weights = {}
    for name, empty in wanted.items():
        parts = hub_names(name)
        size = (len(empty) // len(parts), *empty.shape[1:])
        for part in parts:
            if stored[part].shape != size:
                raise InputError(
                    f"{folder}: {part} has shape {tuple(stored[part].shape)}, but config.json says {size}."
                )
        joined = torch.cat([stored[part] for part in parts]) if len(parts) > 1 else stored[parts[0]]
        weights[name] = joined.float().numpy()
    return shape, weights


def _read_config(folder: Path) -> BertShape:
    path = folder / "config.json"
    try:
        config = json.loads(path.read_bytes())
        supported = {"model_type": ["bert"], "position_embedding_type": ["absolute"], "hidden_act": list(ACTIVATIONS)}
        for key, values in (supported | {"is_decoder": [False]}).items():
            if config.get(key, values[0]) not in values:
                raise InputError(f"{path}: {key} is {config[key]!r}. Only standard BERT encoders are supported.")
        return BertShape(**{key: config[key] for key in BertShape.model_fields if key in config})
    except (OSError, json.JSONDecodeError, ValidationError) as error:
        raise InputError(f"{path} is missing, or is not a BERT config: {str(error).splitlines()[0]}") from error


def _read_tensors(folder: Path) -> dict[str, Tensor]:
    files = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    if not files:
        raise InputError(f"{folder} has no model.safetensors or pytorch_model.bin.")
    tensors: dict[str, Tensor] = {}
    for file in files:
        try:
            # weights_only reads tensors and runs no code from the file.
            tensors |= torch.load(file, "cpu", weights_only=True) if file.suffix == ".bin" else load_file(file)
        except (SafetensorError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise InputError(f"{file} is damaged, or holds more than weights. Download it again.") from error
    renamed = {
        name.removeprefix("bert.").replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias"): tensor
        for name, tensor in tensors.items()
    }
    return {name: tensor for name, tensor in renamed.items() if not _NOT_ENCODER.match(name)}
