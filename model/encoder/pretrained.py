"""Loads an encoder from the Hub, a checkpoint's folder or one of our model folders, and checks every weight.

A `Family` is a kind of encoder that minBERT can run, with the names that it gives its config keys and weights.
"""

import json
import pickle
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file as load_arrays
from safetensors.torch import load_file
from torch import Tensor

from model.batching.tokens import Vocabulary
from model.data.reading import LATEST_READING
from model.encoder.interface import BertShape, Encoder
from model.encoder.minbert import ACTIVATIONS, MinBert
from model.encoder.modern import ModernBert
from model.encoder.tokenizer import load_vocabulary
from model.encoder.wrapped import WrappedEncoder, find_final_norm, load_wrapped
from model.errors import InputError
from model.utils import hub
from model.utils.files import read_json
from model.utils.model_files import FORMAT, MANIFEST, NO_ENCODER, TOKENIZER, WEIGHTS, member_folders

_NOT_ENCODER = re.compile(
    r"(cls|lm_head|(pre_)?classifier|qa_outputs|vocab_\w+)\.|embeddings\.(position_ids|token_type_ids)$"
)


@dataclass(frozen=True)
class Family:
    """How one family's checkpoints map onto minBERT's modules."""

    prefix: str
    """The prefix of each encoder weight's name in a checkpoint that also has a head."""
    layer: str
    names: dict[str, list[str]]
    """Maps each minBERT module to the checkpoint modules that are concatenated to form it."""
    config_keys: dict[str, str] = field(default_factory=dict)
    """Maps `BertShape`'s keys to those of `config.json`, where they differ."""
    has_segments: bool = True
    positions_follow_padding: bool = False

    def hub_names(self, name: str) -> list[str]:
        """The names of the checkpoint weights that make up the minBERT weight `name`.

        >>> FAMILIES["bert"].hub_names("layers.3.expand.bias")
        ['encoder.layer.3.intermediate.dense.bias']
        """
        module, _, kind = name.rpartition(".")
        prefix = ""
        if module.startswith("layers."):
            _, index, module = module.split(".", 2)
            prefix = f"{self.layer}.{index}."
        return [f"{prefix}{part}.{kind}" for part in self.names[module]]


_BERT = Family(
    "bert.",
    "encoder.layer",
    {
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
    },
)
_ROBERTA = replace(_BERT, prefix="roberta.", positions_follow_padding=True)
_DISTILBERT = Family(
    "distilbert.",
    "transformer.layer",
    _BERT.names
    | {
        "attention.qkv": ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
        "attention_output": ["attention.out_lin"],
        "attention_norm": ["sa_layer_norm"],
        "expand": ["ffn.lin1"],
        "contract": ["ffn.lin2"],
        "output_norm": ["output_layer_norm"],
    },
    {
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
    },
    has_segments=False,
)

FAMILIES = {
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
    "distilbert": _DISTILBERT,
}
"""Keyed by the `model_type` in `config.json`."""


@dataclass(frozen=True)
class Pretrained:
    """An encoder ready to train. Weights are NumPy arrays, which processes can share without a copy."""

    shape: BertShape
    weights: dict[str, np.ndarray]
    vocabulary: Vocabulary
    notes: tuple[str, ...] = ()
    """Warnings for the user, each with what to do. A search fills them in."""
    trained_rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """For the encoder of a model folder, the `text_hashes` of the rows that it trained on. A search fills them in."""

    @property
    def parameters(self) -> int:
        """The total number of parameters."""
        return sum(weight.size for weight in self.weights.values())

    @property
    def layer_parameters(self) -> int:
        """The number of parameters outside the embeddings and the pooler, which decides the compute per token."""
        return sum(
            weight.size for name, weight in self.weights.items() if "embeddings" not in name and "pooler" not in name
        )

    @property
    def usual_lr(self) -> float:
        """A default learning rate for the encoder's width: 4e-5 for BERT-base, rising to 4e-4 for BERT-tiny."""
        return float(f"{4e-5 * (768 / self.shape.hidden_size) ** 1.25:.1g}")

    @property
    def short_run_lr(self) -> float:
        """`usual_lr`, raised for a shallow encoder and lowered for a deep one, which is less stable."""
        return float(f"{self.usual_lr * (12 / self.shape.num_hidden_layers) ** 0.5:.2g}")

    def build(self, dropout: float = 0.0) -> Encoder:
        """A new encoder with its own copy of the pretrained weights."""
        encoder = empty_encoder(self.shape, dropout)
        encoder.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()}, assign=True)
        return encoder


def empty_encoder(shape: BertShape, dropout: float = 0.0) -> Encoder:
    """An encoder without usable weights. Fill it with `load_state_dict(..., assign=True)`."""
    if shape.transformers_config:
        is_modern = shape.transformers_config.get("model_type") == "modernbert"
        return (ModernBert if is_modern else WrappedEncoder)(shape, dropout)
    with torch.device("meta"):  # drawing random weights would take seconds
        return MinBert(shape, dropout)


def find_encoder(name: str, base: Path = Path()) -> Path:
    """The folder called `name` under `base`, or else the Hub's model of that name."""
    folder = base / Path(name).expanduser()
    return folder if folder.is_dir() else hub.encoder_folder(name)


def load_pretrained(
    name: str | Path, reading: int = LATEST_READING, vocabulary: Vocabulary | None = None
) -> Pretrained:
    """Load weights and tokenizer from a checkpoint's folder, a model folder or a Hub name.

    `reading` is the version of the tokenising rules. A `vocabulary` is used in place of a checkpoint's own.
    """
    folder = find_encoder(str(name))
    if is_model_folder(folder):
        return Pretrained(*read_fine_tuned(folder))
    shape, weights = load_weights(folder)
    vocabulary = vocabulary or load_vocabulary(folder, shape.vocab_size, reading)
    return Pretrained(shape, weights, vocabulary)


def load_weights(folder: Path) -> tuple[BertShape, dict[str, np.ndarray]]:
    """A checkpoint's sizes and fp32 weights. Missing, left-over or misshapen weights raise an `InputError`."""
    found = _read_config(folder)
    if found is None:
        return load_wrapped(folder)
    family, config = found
    stored = _read_tensors(folder, family)
    hub_names = family.hub_names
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


def _read_config(folder: Path) -> tuple[Family, BertShape] | None:
    """The family and sizes in `config.json`, or None for an encoder that minBERT can't run."""
    path = folder / "config.json"
    try:
        config = json.loads(path.read_bytes())
        family = FAMILIES.get(config.get("model_type", "bert"))
        if family is None or config.get("is_decoder"):
            return None
        if config.get("position_embedding_type", "absolute") != "absolute":
            raise InputError(f"{path}: only absolute position embeddings are supported in this family.")
        keys = {key: family.config_keys.get(key, key) for key in BertShape.model_fields}
        sizes = {key: config[name] for key, name in keys.items() if name in config}
        if not family.has_segments:
            sizes["type_vocab_size"] = 0
        if family.positions_follow_padding:
            sizes["position_offset"] = config.get("pad_token_id", 1) + 1
        shape = BertShape(**sizes)
    except (OSError, json.JSONDecodeError, ValidationError) as error:
        raise InputError(f"{path} is missing, or is not an encoder's config: {str(error).splitlines()[0]}") from error
    return (family, shape) if shape.hidden_act in ACTIVATIONS else None


def _read_tensors(folder: Path, family: Family) -> dict[str, Tensor]:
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
        name.removeprefix(family.prefix).replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias"): tensor
        for name, tensor in tensors.items()
    }
    return {name: tensor for name, tensor in renamed.items() if not _NOT_ENCODER.match(name)}


def is_model_folder(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() and not (folder / "config.json").exists()


def read_fine_tuned(folder: Path) -> tuple[BertShape, dict[str, np.ndarray], Vocabulary]:
    """The shared encoder of the best member that has one, and its tokenizer."""
    manifest = read_json(folder / MANIFEST, "model folder", FORMAT)
    try:
        members = member_folders(folder, manifest) if manifest["kind"] == "ensemble" else [folder]
        networks = [member for member in members if json.loads((member / MANIFEST).read_bytes())["kind"] != "tfidf"]
        if members and not networks:
            raise InputError(f"{folder}: {NO_ENCODER}")
        best = networks[0]
        shape = BertShape(**json.loads((best / MANIFEST).read_bytes())["shape"])
        stored = load_arrays(best / WEIGHTS)
        prefix = "encoder."
        weights = {name.removeprefix(prefix): array for name, array in stored.items() if name.startswith(prefix)}
        vocabulary = Vocabulary((best / TOKENIZER).read_text(encoding="utf-8"))
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
        raise InputError(f"The model in {folder} is damaged or incomplete: {error}. Copy or write it again.") from error
    if shape.transformers_config and "final_norm" not in shape.model_fields_set:  # from an earlier release
        shape = shape.model_copy(update={"final_norm": find_final_norm(WrappedEncoder(shape).model)})
    return shape, weights, vocabulary
