"""A task's own layers. Each reads packed states and pools them to one vector per sequence, of the same width."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from model.batching.packing import Layout
from model.encoder.attention import SelfAttention
from model.encoder.dropout import Dropout
from model.encoder.interface import BertShape
from model.heads.pooling import every_token

PoolingFunction = Callable[[Tensor, Layout], Tensor]


class Head(nn.Module):
    """Pooling alone, so that the output layer is the only new one."""

    reads_sequence = False
    """Whether the head runs layers over the token states before any pooling."""
    uses_pooling = True
    can_tag = True
    """Whether it gives a vector per token when its pooling is `every_token`."""

    def __init__(self, shape: BertShape, dropout: float) -> None:
        super().__init__()

    def forward(self, states: Tensor, layout: Layout, pool: PoolingFunction) -> Tensor:
        return pool(states, layout)


class DenseHead(Head):
    """Pooling, then a dense layer with GELU."""

    def __init__(self, shape: BertShape, dropout: float) -> None:
        super().__init__(shape, dropout)
        self.dense = nn.Linear(shape.hidden_size, shape.hidden_size)

    def forward(self, states: Tensor, layout: Layout, pool: PoolingFunction) -> Tensor:
        return functional.gelu(self.dense(pool(states, layout)))


class AttentionHead(Head):
    """A self-attention layer, then pooling."""

    reads_sequence = True

    def __init__(self, shape: BertShape, dropout: float) -> None:
        super().__init__(shape, dropout)
        self.attention = SelfAttention(shape.hidden_size, shape.num_attention_heads, dropout)
        self.output = nn.Linear(shape.hidden_size, shape.hidden_size)
        self.dropout = Dropout(dropout)
        self.norm = nn.LayerNorm(shape.hidden_size)

    def forward(self, states: Tensor, layout: Layout, pool: PoolingFunction) -> Tensor:
        return pool(self.norm(states + self.dropout(self.output(self.attention(states, layout)))), layout)


class LstmHead(Head):
    """A bidirectional LSTM, then pooling."""

    reads_sequence = True

    def __init__(self, shape: BertShape, dropout: float) -> None:
        super().__init__(shape, dropout)
        width = shape.hidden_size
        # Two one-way LSTMs on padded blocks use the fused kernels, which a PackedSequence on a CPU does not.
        self.rightward = nn.LSTM(width, width // 2, batch_first=True)
        self.leftward = nn.LSTM(width, width - width // 2, batch_first=True)

    def forward(self, states: Tensor, layout: Layout, pool: PoolingFunction) -> Tensor:
        def run(lstm: nn.LSTM, inputs: Tensor) -> Tensor:
            return layout.blocks.unpad([lstm(block)[0] for block in layout.blocks.pad(inputs)])

        with torch.autocast(states.device.type, enabled=False):  # rounding adds up along the sequence
            states = states.float()
            leftward = run(self.leftward, states.index_select(0, layout.mirror)).index_select(0, layout.mirror)
            both = torch.cat([run(self.rightward, states), leftward], dim=1)
        return pool(both, layout)


class CnnHead(Head):
    """A convolution of width 3, ReLU, then the maximum over tokens."""

    reads_sequence = True
    uses_pooling = False

    def __init__(self, shape: BertShape, dropout: float) -> None:
        super().__init__(shape, dropout)
        self.window = nn.Linear(3 * shape.hidden_size, shape.hidden_size)

    def forward(self, states: Tensor, layout: Layout, pool: PoolingFunction) -> Tensor:
        follows = (layout.positions > 0)[:, None]  # no window reaches into another sequence
        # (tokens, 3 * width): the previous token, the token itself and the next
        windows = torch.cat([states.roll(1, 0) * follows, states, (states * follows).roll(-1, 0)], dim=1)
        features = self.window(windows).relu()
        if pool is every_token:
            return features
        [block] = layout.one_block.pad(features)  # (sequences, length, width)
        return block.amax(dim=1)


class LstmCnnHead(LstmHead):
    """The LSTM, then the CNN."""

    uses_pooling = False

    def __init__(self, shape: BertShape, dropout: float) -> None:
        super().__init__(shape, dropout)
        self.cnn = CnnHead(shape, dropout)

    def forward(self, states: Tensor, layout: Layout, pool: PoolingFunction) -> Tensor:
        return super().forward(states, layout, partial(self.cnn, pool=pool))


HEADS: dict[str, type[Head]] = {
    "linear": Head,
    "dense": DenseHead,
    "attention": AttentionHead,
    "lstm": LstmHead,
    "cnn": CnnHead,
    "lstm_cnn": LstmCnnHead,
}
SEQUENCE_HEADS = [name for name, head in HEADS.items() if head.reads_sequence]
