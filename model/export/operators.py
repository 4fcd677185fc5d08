"""Stand-ins for modules that are exported as one ONNX operator each."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from model.batching.layout import Layout
from model.encoder.attention import SelfAttention
from model.heads.layers import LstmHead
from model.network import Network


class _OnnxLstm(nn.Module):
    """A one-way `nn.LSTM` as ONNX's own operator. The exporter would unroll it, and so fix the length."""

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        self.size, weights = lstm.hidden_size, lstm.state_dict()

        def gates(name: str) -> Tensor:
            # PyTorch's order is input, forget, cell, output. ONNX's is input, output, forget, cell.
            return weights[f"{name}_l0"].unflatten(0, (4, -1))[[0, 3, 1, 2]].flatten(0, 1)[None]

        biases = torch.cat([gates("bias_ih"), gates("bias_hh")], dim=1)
        self.weights = nn.ParameterList([gates("weight_ih"), gates("weight_hh"), biases])

    def forward(self, block: Tensor) -> tuple[Tensor, None]:
        sequences, length, _ = block.shape
        inputs, shape = (block.transpose(0, 1), *self.weights), (length, 1, sequences, self.size)
        states = torch.onnx.ops.symbolic("LSTM", inputs, {"hidden_size": self.size}, dtype=block.dtype, shape=shape)
        return states[:, 0].transpose(0, 1), None  # (sequences, length, size)


class _FusedAttention(nn.Module):
    """`SelfAttention` as onnxruntime's own operator, in place of two dozen small ones. No other runtime has it."""

    def __init__(self, attention: SelfAttention) -> None:
        super().__init__()
        self.heads, self.bias = attention.heads, attention.qkv.bias
        self.weights = nn.ParameterList(each.clone() for each in attention.qkv.weight.chunk(3))

    def forward(self, states: Tensor, layout: Layout) -> Tensor:
        [mask] = layout.blocks.masks
        # Three products, each (sequences, length, width), since splitting one would copy it.
        parts = [(states @ weight.T).reshape(*mask.shape, -1) for weight in self.weights]
        inputs, output = (*parts, self.bias, mask.int()), {"dtype": states.dtype, "shape": parts[0].shape, "version": 1}
        mixed = torch.onnx.ops.symbolic(
            "com.microsoft::MultiHeadAttention", inputs, {"num_heads": self.heads}, **output
        )
        return mixed.flatten(0, 1)  # (sequences * length, width)


def with_onnx_operators(network: Network, fuses_attention: bool) -> Network:
    """A copy for the exporter, which shares the network's weights."""
    copied = deepcopy(network, {id(each): each for each in network.parameters()})
    for name, module in list(copied.named_modules()):
        if isinstance(module, nn.LSTM) and isinstance(copied.get_submodule(name.rpartition(".")[0]), LstmHead):
            copied.set_submodule(name, _OnnxLstm(module))
        elif isinstance(module, SelfAttention) and fuses_attention:
            copied.set_submodule(name, _FusedAttention(module))
    return copied
