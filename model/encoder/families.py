"""The encoder families that minBERT can run, and the names that each gives its config keys and weights."""

from dataclasses import dataclass, field, replace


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
