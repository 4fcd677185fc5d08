"""A task's own layers. Each reads packed states and gives one vector per sequence, of the same width."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from model.data.packing import Layout, spans
from model.encoder.attention import SelfAttention
from model.encoder.dropout import Dropout
from model.encoder.minbert import BertShape

Pool = Callable[[Tensor, Layout], Tensor]


class Reader(nn.Module):
    """Pooling alone, so that the output layer is the only new one."""

    def __init__(self, shape: BertShape, dropout: float) -> None:
        super().__init__()

    def forward(self, states: Tensor, layout: Layout, pool: Pool) -> Tensor:
        return pool(states, layout)


class DenseReader(Reader):
    """Pooling, then a dense layer with GELU."""

    def __init__(self, shape: BertShape, dropout: float) -> None:
        super().__init__(shape, dropout)
        self.dense = nn.Linear(shape.hidden_size, shape.hidden_size)

    def forward(self, states: Tensor, layout: Layout, pool: Pool) -> Tensor:
        return functional.gelu(self.dense(pool(states, layout)))


class AttentionReader(Reader):
    """A self-attention layer, then pooling."""

    def __init__(self, shape: BertShape, dropout: float) -> None:
        super().__init__(shape, dropout)
        self.attention = SelfAttention(shape.hidden_size, shape.num_attention_heads, dropout)
        self.output = nn.Linear(shape.hidden_size, shape.hidden_size)
        self.dropout = Dropout(dropout)
        self.norm = nn.LayerNorm(shape.hidden_size)

    def forward(self, states: Tensor, layout: Layout, pool: Pool) -> Tensor:
        return pool(self.norm(states + self.dropout(self.output(self.attention(states, layout)))), layout)


class LstmReader(Reader):
    """A bidirectional LSTM, then pooling."""

    def __init__(self, shape: BertShape, dropout: float) -> None:
        super().__init__(shape, dropout)
        width = shape.hidden_size
        # Two one-way LSTMs on padded blocks use the fused kernels, which a PackedSequence on a CPU does not.
        self.rightward = nn.LSTM(width, width // 2, batch_first=True)
        self.leftward = nn.LSTM(width, width - width // 2, batch_first=True)

    def forward(self, states: Tensor, layout: Layout, pool: Pool) -> Tensor:
        def run(lstm: nn.LSTM, inputs: Tensor) -> Tensor:
            return layout.blocks.unpad([lstm(block)[0] for block in layout.blocks.pad(inputs)])

        mirror = layout.tensor(-spans(1 - layout.starts - layout.lengths, layout.lengths))
        with torch.autocast(states.device.type, enabled=False):  # rounding adds up along the sequence
            states = states.float()
            leftward = run(self.leftward, states.index_select(0, mirror)).index_select(0, mirror)
            both = torch.cat([run(self.rightward, states), leftward], dim=1)
        return pool(both, layout)


HEADS: dict[str, type[Reader]] = {
    "linear": Reader,
    "dense": DenseReader,
    "attention": AttentionReader,
    "lstm": LstmReader,
}
