"""BERT (Devlin et al., 2019) on packed tokens."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from model.batching.packing import Layout, Packed
from model.encoder.attention import Pal, SelfAttention
from model.encoder.dropout import Dropout
from model.encoder.interface import BertShape

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
    "swish": functional.silu,
}


def _table(rows: int, width: int, padding: int | None = None) -> nn.Embedding:
    """An embedding table of zeros for a checkpoint to fill.

    Random initialisation on the meta device would import torch's compiler, which takes 2 s.
    """
    return nn.Embedding.from_pretrained(torch.zeros(rows, width), freeze=False, padding_idx=padding)


class Embeddings(nn.Module):
    """The sum of word, segment and position embeddings, then layer norm and dropout."""

    def __init__(self, shape: BertShape, dropout: float) -> None:
        super().__init__()
        self.words = _table(shape.vocab_size, shape.hidden_size, shape.pad_token_id)
        self.positions = _table(shape.max_position_embeddings, shape.hidden_size)
        self.segments = _table(shape.type_vocab_size, shape.hidden_size) if shape.type_vocab_size else None
        self._offset = shape.position_offset
        self.norm = nn.LayerNorm(shape.hidden_size, shape.layer_norm_eps)
        self.dropout = Dropout(dropout)

    def forward(self, tokens: Packed) -> Tensor:
        states = self.words(tokens.ids)
        if self.segments is not None:
            states = states + self.segments(tokens.segments.clamp(max=self.segments.num_embeddings - 1))
        return self.dropout(self.norm(states + self.positions(tokens.layout.positions + self._offset)))


class Layer(nn.Module):
    """One Transformer layer: self-attention, then a feed-forward block, each with a residual and a layer norm."""

    def __init__(self, shape: BertShape, dropout: float) -> None:
        super().__init__()
        width = shape.hidden_size
        self.attention = SelfAttention(width, shape.num_attention_heads, dropout)
        self.attention_output = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, shape.layer_norm_eps)
        self.expand = nn.Linear(width, shape.intermediate_size)
        self.activation = ACTIVATIONS[shape.hidden_act]
        self.contract = nn.Linear(shape.intermediate_size, width)
        self.output_norm = nn.LayerNorm(width, shape.layer_norm_eps)
        self.dropout = Dropout(dropout)

    def forward(self, states: Tensor, layout: Layout, beside: Tensor | None = None, first_only: bool = False) -> Tensor:
        """Map states shaped (tokens, width) to the same shape, or to (sequences, width) with `first_only`.

        `beside` is a PAL's output, which is added before the last layer norm.
        """
        if first_only:
            mixed = self.attention.first_tokens(states, layout)
            states = states.index_select(0, layout.first_tokens)
            beside = None if beside is None else beside.index_select(0, layout.first_tokens)
        else:
            mixed = self.attention(states, layout)
        attended = self.attention_norm(states + self.dropout(self.attention_output(mixed)))
        summed = attended + self.dropout(self.contract(self.activation(self.expand(attended))))
        return self.output_norm(summed if beside is None else summed + beside)


def layer_outputs(
    layers: Sequence[nn.Module],
    states: Tensor,
    layout: Layout,
    pal: Pal | None,
    start: int = 0,
    first_only: bool = False,
    run: Callable[..., Tensor] = operator.call,
) -> Iterator[Tensor]:
    """Pass `states` through `layers[start:]`, with any PAL beside them, and yield each layer's output.

    `first_only` applies to the last layer. `run` is given a layer and the arguments of `Layer.forward`.
    """
    for index in range(start, len(layers)):
        beside = pal(states, layout, index) if pal else None
        states = run(layers[index], states, layout, beside, first_only and index == len(layers) - 1)
        yield states


class MinBert(nn.Module):
    """The `Encoder` for the families in `FAMILIES`. It pads only inside attention."""

    def __init__(self, shape: BertShape, dropout: float = 0.0) -> None:
        super().__init__()
        self.shape = shape
        self.embeddings = Embeddings(shape, dropout)
        self.layers = nn.ModuleList(Layer(shape, dropout) for _ in range(shape.num_hidden_layers))
        if shape.has_pooler:
            self.pooler = nn.Linear(shape.hidden_size, shape.hidden_size)

    def forward(
        self,
        tokens: Packed,
        top: Sequence[nn.Module] = (),
        pal: Pal | None = None,
        first_only: bool = False,
        depth: int | None = None,
        above: tuple[int, Tensor] | None = None,
    ) -> list[Tensor]:
        """See `Encoder.__call__`."""
        filled = tokens.filled()
        shared = list(self.layers)[:depth]
        layers = [*shared[: len(shared) - len(top)], *top]
        if above:
            start, states = above
            states = functional.pad(states, (0, 0, 0, len(filled.ids) - len(states)))  # for the dummy sequence
        else:
            start = 0
            states = self.embeddings(filled)
        real_rows = [tokens.ids.shape[0]] * len(layers)
        if first_only:
            real_rows[-1] = len(tokens.layout)
        outputs = layer_outputs(layers, states, filled.layout, pal, start, first_only)
        return [output[:rows] for output, rows in zip(outputs, real_rows[start:], strict=True)]

    def stages(self) -> list[nn.Module]:
        return [self.embeddings, *self.layers]

    def word_embeddings(self) -> nn.Embedding:
        return self.embeddings.words

    def pool(self, first_states: Tensor) -> Tensor:
        return self.pooler(first_states).tanh()
