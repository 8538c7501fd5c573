"""Selects each op's implementation: its kernel, or the DGL reference that specifies it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Literal

import torch
from torch import Tensor

Backend = Literal["auto", "dgl"]
Precision = Literal["float32", "bfloat16"]

_active_backend: ContextVar[tuple[Backend, Precision]] = ContextVar(
    "backend", default=("auto", "float32")
)


@contextmanager
def use_backend(backend: Backend, precision: Precision = "float32") -> Iterator[None]:
    token = _active_backend.set((backend, precision))
    try:
        yield
    finally:
        _active_backend.reset(token)


def uses_cpu_kernels(x: Tensor) -> bool:
    """Return whether an op on ``x`` runs its Numba kernel."""
    return x.is_cpu and _active_backend.get()[0] == "auto"


def uses_gpu_kernels(x: Tensor) -> bool:
    """Return whether an op on ``x`` runs its Triton kernel."""
    return not x.is_cpu and _active_backend.get()[0] == "auto"


def uses_kernels() -> bool:
    """Return whether an op that has both a Numba and a Triton kernel runs one of them."""
    return _active_backend.get()[0] == "auto"


def get_kernels(x: Tensor) -> ModuleType:
    """Return `gnnrun.ops.cpu` or `gnnrun.ops.gpu` for ``x``. Both are slow to import."""
    return import_module("gnnrun.ops.cpu" if x.is_cpu else "gnnrun.ops.gpu")


def get_operand_dtype() -> torch.dtype:
    """Return the operand dtype of large products. They accumulate and return float32."""
    return getattr(torch, _active_backend.get()[1])
