"""PyTorch's `meta` device in place of a GPU. It computes shapes alone, and here it is as strict as CUDA is."""

import weakref
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from model.encoder import attention

DEVICE = "meta"
aten = torch.ops.aten


class StandIn(TorchDispatchMode):
    """Refuses operations on mixed devices, and lists in `waits` each one for which a host would wait for a GPU.

    An operation whose result has a shape that depends on values, such as `nonzero`, fails on `meta` by itself.
    """

    def __init__(self):
        super().__init__()
        self.waits = []
        self._pinned = weakref.WeakValueDictionary()

    def pin(self, tensor):
        self._pinned[id(tensor)] = tensor
        return tensor

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        if operation is aten._to_copy.default:
            [source] = arguments
            target = options.get("device") or arguments[0].device
            if source.is_meta and target.type == "cpu":
                self.waits.append("a copy to the host")
                return torch.rand(source.shape).add(0.5).to(options.get("dtype") or source.dtype)
            self._check_upload(source, target, options.get("non_blocking"))
        elif operation is aten.copy_.default:
            target, source, *non_blocking = arguments
            self._check_upload(source, target.device, any(non_blocking))
        elif operation in (aten._local_scalar_dense.default, aten.equal.default) and tensors[0].is_meta:
            self.waits.append("a value read")
            return 1
        elif len({tensor.device for tensor in tensors if tensor.ndim or tensor.is_meta}) > 1:
            raise RuntimeError(f"{operation} was given tensors on the host and on the device")
        elif operation is aten.lift_fresh.default and tensors[0].is_meta:
            self.waits.append("a tensor made from Python's numbers")
        return operation(*arguments, **options)

    def _check_upload(self, source, target, non_blocking):
        if target.type == DEVICE and not source.is_meta and not (non_blocking and id(source) in self._pinned):
            self.waits.append("a copy to the device that blocks, or is not pinned")


@contextmanager
def stand_in_device():
    """Yields the `StandIn`. What PyTorch offers on CUDA and not on `meta` is replaced by its nearest equivalent."""
    mode = StandIn()
    autocast = torch.autocast
    scaler = torch.amp.GradScaler
    norm = torch.nn.utils.get_total_norm
    with (
        patch.object(torch.Tensor, "pin_memory", lambda tensor: mode.pin(tensor)),
        patch.object(torch, "autocast", lambda device, *rest, **options: autocast("cpu", *rest, **options)),
        patch.object(torch.amp, "GradScaler", lambda device, enabled: scaler("cpu", enabled=enabled)),
        patch.object(torch.nn.utils, "get_total_norm", lambda tensors, foreach: norm(tensors)),
        patch.dict(attention._HEAD_WIDTH_MULTIPLE, {DEVICE: attention._HEAD_WIDTH_MULTIPLE["cuda"]}),
        mode,
    ):
        yield mode
