"""Builds transformers' own model and tokenizer from ours."""

from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, normalizers
from torch import Tensor, nn

from model.batching.tokens import Vocabulary
from model.encoder.interface import BertShape
from model.encoder.pretrained import FAMILIES
from model.export.standard_head import Weights, with_standard_head
from model.network import Network
from model.tasks.base import Task
from model.tasks.calibration import log_odds
from model.tasks.capabilities import LabelSet, Numeric, SingleLabel, WordLevel

_PROBLEMS = {SingleLabel: "single_label_classification", LabelSet: "multi_label_classification", Numeric: "regression"}
_SIZES = BertShape.model_fields.keys() - {"position_offset", "has_pooler", "transformers_config"}


def hub_config(shape: BertShape) -> Any:
    """XLM-RoBERTa and CamemBERT compute as RoBERTa does, and DistilBERT as a BERT whose segments add nothing."""
    if shape.transformers_config:
        return transformers.AutoConfig.for_model(**shape.transformers_config)
    sizes = shape.model_dump(include=_SIZES)
    if shape.position_offset:
        return transformers.RobertaConfig(**sizes)
    sizes["type_vocab_size"] = max(shape.type_vocab_size, 2)
    return transformers.BertConfig(**sizes)


def load_encoder(base_model: nn.Module, shape: BertShape, weights: Weights) -> None:
    """Copy our encoder's weights into transformers' model of `hub_config(shape)`. A pooler may be on one side only."""
    wanted = base_model.state_dict()
    if shape.transformers_config:
        named = {name.removeprefix("model."): tensor for name, tensor in weights.items()}
    else:
        segments = weights.get("embeddings.segments.weight", torch.zeros(1, shape.hidden_size))
        rows = torch.arange(len(wanted["embeddings.token_type_embeddings.weight"])).clamp(max=len(segments) - 1)
        named = {}
        for name, tensor in (weights | {"embeddings.segments.weight": segments[rows]}).items():
            hub_names = FAMILIES["bert"].hub_names(name)
            named.update(zip(hub_names, tensor.chunk(len(hub_names)), strict=True))
    base_model.load_state_dict(
        {name: named.get(name, own) if "pooler" in name else named[name] for name, own in wanted.items()}
    )


def new_classifier(shape: BertShape, weights: Weights, task: Task) -> Any:
    """The standard model for the task, on this encoder. Its head is untrained."""
    config = hub_config(shape)
    names = task.tags if isinstance(task, WordLevel) else task.classes or [task.name]
    config.id2label = dict(enumerate(names))
    config.label2id = {name: index for index, name in enumerate(names)}
    config.problem_type = next((name for capability, name in _PROBLEMS.items() if isinstance(task, capability)), None)
    kind = "Token" if isinstance(task, WordLevel) else "Sequence"
    standard = getattr(transformers, f"AutoModelFor{kind}Classification").from_config(config, dtype=torch.float32)
    load_encoder(standard.base_model, shape, weights)
    return standard


def converted(network: Network, task: Task) -> Any:
    """The standard model that gives the network's scores for the task."""
    shape, weights, (weight, bias) = with_standard_head(network, task)
    standard = new_classifier(shape, weights, task)
    last_layer(standard).load_state_dict({"weight": weight, "bias": bias})
    if shape.position_offset and not isinstance(task, WordLevel):  # RoBERTa has its pooler in its head
        standard.classifier.dense.load_state_dict({kind: weights[f"pooler.{kind}"] for kind in ("weight", "bias")})
    return standard.eval()


def last_layer(standard: nn.Module) -> nn.Linear:
    return [module for module in standard.modules() if isinstance(module, nn.Linear)][-1]


@torch.no_grad()
def put_in_users_terms(standard: nn.Module, task: Task) -> None:
    """Make its scores calibrated logits, or values in the user's units. A label's own threshold moves to a half."""
    layer = last_layer(standard)
    thresholds = task.tuning.get("thresholds")
    shift: Tensor | float = -torch.tensor(log_odds(np.array(thresholds))) if thresholds else 0.0
    scale = task.deviation / task.temperature
    layer.weight *= scale
    layer.bias.copy_((layer.bias + shift) * scale + task.mean)


def hub_tokenizer(vocabulary: Vocabulary, shape: BertShape, max_length: int) -> Any:
    tokenizer = Tokenizer.from_str(vocabulary.json)
    before, after = vocabulary.template.single
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.normalizer = normalizers.Sequence([normalizers.Strip(), *filter(None, [tokenizer.normalizer])])
    roles = {
        "cls": before[0],
        "sep": after[0],
        "pad": shape.pad_token_id or 0,
        "unk": next(iter(vocabulary.unknown_ids), None),
    }
    segments = ["token_type_ids"] if shape.type_vocab_size > 1 else []
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        model_max_length=max_length,
        model_input_names=["input_ids", *segments, "attention_mask"],
        split_special_tokens=True,  # a "[SEP]" typed by a user is text
        **{f"{role}_token": tokenizer.id_to_token(index) for role, index in roles.items() if index is not None},
    )
