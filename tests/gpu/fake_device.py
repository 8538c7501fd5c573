"""A second device for machines with no GPU.

Its tensors hold real numbers in host memory, but call themselves ``meta``. As on CUDA, an op that
mixes them with host tensors raises, and NumPy and DGL can't read them.
"""

import sys
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, aten = torch.device("meta"), torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class FakeDeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = host.shape, host.stride(), host.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=host.dtype, device=DEVICE)
        tensor.host = host
        return tensor

    def __repr__(self):
        return f"Remote({self.host})"

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _dispatch_op(func, args, kwargs or {})


def to_host(values):
    return tree_map_only(FakeDeviceTensor, lambda tensor: tensor.host, values)


def _dispatch_op(func, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    remote = any(isinstance(tensor, FakeDeviceTensor) for tensor in tensors)
    if not remote and kwargs.get("device") != DEVICE:
        return func(*args, **kwargs)
    if func.overloadpacket in INDEXING and isinstance(args[0], FakeDeviceTensor):
        tensors = [args[0], *args[2:3]]  # CUDA takes an index from the host
    if remote and func is not aten.copy_.default:
        mixed = [
            tensor for tensor in tensors if not isinstance(tensor, FakeDeviceTensor) and tensor.ndim
        ]
        assert not mixed, f"{func} is given tensors on two devices"
    target = kwargs.get("device") or DEVICE
    host = {"device": torch.device("cpu")} if "device" in kwargs else {}
    out = func(*to_host(args), **to_host(kwargs) | host)
    if target != DEVICE or (
        func is aten.copy_.default and not isinstance(args[0], FakeDeviceTensor)
    ):
        return out
    out = tree_map_only(torch.Tensor, FakeDeviceTensor, out)
    return (
        return_and_correct_aliasing(func, args, kwargs, out) if remote and out is not None else out
    )


class _Mode(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _dispatch_op(func, args, kwargs or {})


@contextmanager
def use_fake_device(monkeypatch):
    """``device=auto`` picks it meanwhile."""
    from gnnrun.ops.gpu import chunks

    launch = chunks.launch_kernel

    def launch_interpreted(kernel, grid, *arguments, **constants):
        assert all(
            isinstance(a, FakeDeviceTensor) for a in arguments if isinstance(a, torch.Tensor)
        )
        with torch.utils._python_dispatch._disable_current_modes():
            launch(kernel, grid, *to_host(arguments), **constants)

    monkeypatch.setattr(chunks, "launch_kernel", launch_interpreted)
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", id)
    monkeypatch.setattr(
        "gnnrun.ops.find_device", lambda name, _: torch.device("cpu") if name == "cpu" else DEVICE
    )
    with _Mode():
        yield DEVICE
