"""What keeps a step fast on a GPU, as far as a CPU can show it."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from model.batching.packing import Layout
from model.encoder import attention


class Calls(TorchFunctionMode):
    """Records each of PyTorch's functions that is called, with its arguments and whether cuDNN's attention was on."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        self.seen.append((function, arguments, torch.backends.cuda.cudnn_sdp_enabled()))
        return function(*arguments, **options or {})

    def attention(self):
        return [call[1:] for call in self.seen if call[0] is functional.scaled_dot_product_attention]


@pytest.mark.parametrize(("width", "padded"), [(11, 16), (17, 24), (8, 8)])
def test_padded_heads_give_the_same_outputs_and_gradients(width, padded, monkeypatch):
    torch.manual_seed(0)
    layer = attention.SelfAttention(3 * width, 3, 0.0)
    layout = Layout(np.array([5, 2, 4]), torch.device("cpu"))
    states = torch.randn(11, 3 * width, requires_grad=True)

    def output_and_gradients():
        output = layer(states, layout)
        return output, torch.autograd.grad(output.square().sum(), [states, *layer.parameters()])

    plain = output_and_gradients()
    monkeypatch.setitem(attention._HEAD_WIDTH_MULTIPLE, "cpu", attention._HEAD_WIDTH_MULTIPLE["cuda"])
    with Calls() as calls:
        torch.testing.assert_close(output_and_gradients(), plain)
    assert [arguments[0].shape[-1] for arguments, _ in calls.attention()] == [padded]


def test_cudnn_attention_is_off_in_training_and_evaluation_and_on_again_after(new_trainer):
    trainer = new_trainer(steps=1, dropout=0)
    with Calls() as calls:
        trainer.fit()
    assert {cudnn for _, cudnn in calls.attention()} == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_averaging_makes_one_call_for_all_parameters(new_trainer):
    trainer = new_trainer(averaging=0.5)
    with Calls() as calls:
        trainer.advance()
    assert sum("lerp" in function.__name__ for function, *_ in calls.seen) == 1
