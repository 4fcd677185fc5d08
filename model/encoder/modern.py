"""ModernBERT (Warner et al., 2024) on packed tokens.

It runs transformers' own modules, so its weights keep their names, and it is stored and exported as other families are.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from model.batching.packing import Layout, Packed
from model.encoder.attention import full_precision_on_cpu
from model.encoder.wrapped import WrappedEncoder

Rotation = tuple[Tensor, Tensor]
"""The cosines and sines of rotary position embeddings (Su et al., 2021), each shaped (1, tokens, head width)."""


class ModernBert(WrappedEncoder):
    """It pads only inside attention."""

    def forward(
        self,
        tokens: Packed,
        top: Sequence[nn.Module] = (),
        pal: None = None,
        first_only: bool = False,
        depth: None = None,
        above: None = None,
    ) -> list[Tensor]:
        model: Any = self.model
        filled = tokens.filled()
        layout = filled.layout
        states = model.embeddings(filled.ids)  # (tokens, width)
        with torch.autocast(states.device.type, enabled=False):
            kinds = set(model.config.layer_types)
            rotations = {kind: model.rotary_emb(states.float(), layout.positions[None], kind) for kind in kinds}
        outputs = []
        for layer in model.layers:
            reach = model.config.sliding_window if layer.attention_type == "sliding_attention" else None
            mixed = self._attend(layer.attn, layer.attn_norm(states), layout, rotations[layer.attention_type], reach)
            states = states + layer.attn.out_drop(layer.attn.Wo(mixed))
            states = states + layer.mlp(layer.mlp_norm(states))
            outputs.append(states[: tokens.ids.shape[0]])
        *lower, last = outputs
        return self._normalised(lower, model.final_norm(last), tokens, first_only)

    def _attend(self, attention: Any, states: Tensor, layout: Layout, rotation: Rotation, reach: int | None) -> Tensor:
        """From (tokens, width) to the same. A token sees those within `reach` of it, or else its whole sequence."""
        heads = self.shape.num_attention_heads
        qkv = attention.Wqkv(states)
        query, key, value = qkv.float().unflatten(1, (3, heads, -1)).unbind(1)  # each (tokens, heads, head width)
        parts = torch.cat([_rotated(query, rotation), _rotated(key, rotation), value], dim=1).flatten(1)
        rate = attention.attention_dropout if self.training else 0.0
        padding = layout.blocks
        mixed = []
        for block, mask in zip(padding.pad(parts), padding.masks, strict=True):
            # (sequences, length, 3 * width) -> three of (sequences, heads, length, head width)
            query, key, value = block.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind()
            visible = mask[:, None, None, :]
            if reach is not None:
                places = torch.arange(mask.shape[1], device=mask.device)
                distances = (places[:, None] - places).abs()
                visible = (visible & (distances <= reach)) | (distances == 0)  # padding must see something
            with full_precision_on_cpu(states):
                found = functional.scaled_dot_product_attention(query, key, value, visible, dropout_p=rate)
            mixed.append(found.transpose(1, 2).to(qkv.dtype, memory_format=torch.contiguous_format).flatten(2))
        return padding.unpad(mixed)


def _rotated(vectors: Tensor, rotation: Rotation) -> Tensor:
    cosines, sines = (part[0, :, None] for part in rotation)  # each (tokens, 1, head width)
    first, second = vectors.chunk(2, dim=2)
    return vectors * cosines + torch.cat([-second, first], dim=2) * sines
