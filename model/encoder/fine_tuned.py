"""Reads the encoder of one of our own model folders, so that a search can go on from it."""

import json
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from model.batching.tokens import Vocabulary
from model.encoder.interface import BertShape
from model.encoder.wrapped import WrappedEncoder, find_final_norm
from model.errors import InputError
from model.utils.files import read_json
from model.utils.model_files import FORMAT, MANIFEST, TOKENIZER, WEIGHTS, member_folders


def is_model_folder(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() and not (folder / "config.json").exists()


def read_fine_tuned(folder: Path) -> tuple[BertShape, dict[str, np.ndarray], Vocabulary]:
    """The shared encoder of the best member, and its tokenizer."""
    manifest = read_json(folder / MANIFEST, "model folder", FORMAT)
    try:
        best = folder if manifest["kind"] == "model" else member_folders(folder, manifest)[0]
        shape = BertShape(**json.loads((best / MANIFEST).read_bytes())["shape"])
        stored, prefix = load_file(best / WEIGHTS), "encoder."
        weights = {name.removeprefix(prefix): each for name, each in stored.items() if name.startswith(prefix)}
        vocabulary = Vocabulary((best / TOKENIZER).read_text(encoding="utf-8"))
    except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
        raise InputError(f"The model in {folder} is damaged or incomplete: {error}. Copy or write it again.") from error
    if shape.transformers_config and "final_norm" not in shape.model_fields_set:  # from an earlier release
        shape = shape.model_copy(update={"final_norm": find_final_norm(WrappedEncoder(shape).model)})
    return shape, weights, vocabulary
