"""Runs encoders that minBERT doesn't support through transformers. They work on padded batches, so are slower."""

import json
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from model.batching.packing import Packed
from model.encoder.interface import BertShape
from model.errors import InputError

_PLAIN_VALUES = {"max_layers": None, "top_layers": 0, "freeze_layers": 0, "layer_decay": 1}
_DROPOUT_KEY = re.compile(r"dropout(_prob|_rate)?$|pdrop$")
_IN_A_LAYER = re.compile(r"\.\d+(\.|$)")


def out_of_reach(key: str, value: object, shape: BertShape) -> bool:
    """Whether the setting needs more access to the layers than a `WrappedEncoder` of this shape gives."""
    if key == "adapter":
        return value == "task_pal"
    if key not in _PLAIN_VALUES or value == _PLAIN_VALUES[key]:
        return False
    if key in ("freeze_layers", "layer_decay"):
        with torch.device("meta"):
            return not WrappedEncoder(shape).stages()
    return True


class WrappedEncoder(nn.Module):
    """Adapts a transformers model to the `Encoder` protocol. It ignores `top`, `pal`, `depth` and `above`."""

    def __init__(self, shape: BertShape, dropout: float = 0.0) -> None:
        from transformers import AutoConfig, AutoModel

        super().__init__()
        assert shape.transformers_config
        self.shape = shape
        # Some models read a rate from their config as they run, and have no module to set it in.
        rates = [
            key for key, value in shape.transformers_config.items() if _DROPOUT_KEY.search(key) and value is not None
        ]
        settings: dict[str, Any] = shape.transformers_config | dict.fromkeys(rates, float(dropout))
        config = AutoConfig.for_model(**settings)
        self.model = AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
        for module in self.model.modules():
            if isinstance(module, nn.Dropout):
                module.p = dropout

    def forward(
        self,
        tokens: Packed,
        top: Sequence[nn.Module] = (),
        pal: None = None,
        first_only: bool = False,
        depth: None = None,
        above: None = None,
    ) -> list[Tensor]:
        padding = tokens.layout.one_block
        result = self.model(**self.padded(tokens), output_hidden_states=True)
        *lower, last = (padding.unpad([states]) for states in (*result.hidden_states[1:-1], result.last_hidden_state))
        return self._normalised(lower, last, tokens, first_only)

    def _normalised(self, lower: list[Tensor], last: Tensor, tokens: Packed, first_only: bool) -> list[Tensor]:
        """What `forward` returns, from the lower layers' raw states and the model's own output."""
        if self.shape.final_norm:  # raw states grow with depth, to thousands of times the size of the last
            lower = list(map(self.model.get_submodule(self.shape.final_norm), lower))
        return [*lower, last.index_select(0, tokens.layout.first_tokens) if first_only else last]

    def padded(self, tokens: Packed) -> dict[str, Tensor]:
        """The arguments of the transformers model."""
        padding = tokens.layout.one_block
        [mask] = padding.masks
        # (tokens,) -> (sequences, length)
        ids, segments = (padding.pad(column[:, None])[0][..., 0] for column in (tokens.ids, tokens.segments))
        inputs = {"input_ids": ids.masked_fill(~mask, self.shape.pad_token_id or 0), "attention_mask": mask.long()}
        if self.shape.type_vocab_size > 1:
            inputs["token_type_ids"] = segments
        return inputs

    def stages(self) -> list[nn.Module]:
        """Empty for a model whose layers share their weights, as ALBERT's do."""
        lists = (module for module in self.model.modules() if isinstance(module, nn.ModuleList))
        layers = next((found for found in lists if len(found) == self.shape.num_hidden_layers), None)
        if layers is None:
            return []
        below = [module for name, module in self.model.named_children() if "embedding" in name]
        return [nn.ModuleList(below), *layers]

    def word_embeddings(self) -> None:
        return None

    def pool(self, first_states: Tensor) -> Tensor:
        raise InputError("An encoder that runs through transformers has no pooler that can be used.")


@torch.no_grad()
def find_final_norm(model: nn.Module) -> str | None:
    """The name of the last norm that a transformers model runs, unless that is part of a layer."""
    norms = {module: name for name, module in model.named_modules() if type(module).__name__.endswith("Norm")}
    called: list[str] = []
    with ExitStack() as hooks:
        for module in norms:
            hooks.enter_context(module.register_forward_hook(lambda norm, *_: called.append(norms[norm])))
        ids = torch.zeros(1, 8, dtype=torch.long)
        model.eval()(input_ids=ids, attention_mask=torch.ones_like(ids))
    return called[-1] if called and not _IN_A_LAYER.search(called[-1]) else None


def load_wrapped(folder: Path) -> tuple[BertShape, dict[str, np.ndarray]]:
    """A checkpoint's sizes and weights, loaded through transformers and named as `WrappedEncoder` expects."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if (
            config.is_encoder_decoder
            or getattr(config, "is_decoder", False)
            or type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING
        ):
            raise ValueError(f"{config.model_type} is not a bidirectional text encoder")
        model, report = transformers.AutoModel.from_pretrained(
            folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        final_norm = find_final_norm(model)
    except Exception as error:  # each architecture has its own errors
        raise InputError(f"{folder} can't be used as an encoder: {str(error).strip().splitlines()[0]}") from error
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise InputError(f"{folder} lacks encoder weights, {len(missing)} in all: {', '.join(missing[:3])}.")
    settings = json.loads(config.to_json_string(use_diff=False))
    settings.pop("_name_or_path", None)
    sizes = (
        "vocab_size",
        "hidden_size",
        "num_hidden_layers",
        "num_attention_heads",
        "max_position_embeddings",
        "pad_token_id",
    )
    shape = BertShape(
        **{key: getattr(config, key) for key in sizes if hasattr(config, key)},
        intermediate_size=0,
        type_vocab_size=getattr(config, "type_vocab_size", 0),
        position_offset=getattr(getattr(model, "embeddings", None), "padding_idx", -1) + 1,
        has_pooler=False,
        transformers_config=settings,
        final_norm=final_norm,
    )
    weights = {}
    for name, tensor in model.state_dict().items():
        # A pooler that the checkpoint lacks is random and unused. Zeros keep the search's fingerprint the same.
        kept = torch.zeros_like(tensor) if name.startswith("pooler.") else tensor
        weights[f"model.{name}"] = kept.numpy() + 0  # a copy, with -0.0 as 0.0, as stored fingerprints have it
    return shape, weights
