"""Host-to-device transfers."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

MAX_PINNED = 2**28  # bytes; torch keeps pinned memory for reuse, so a large tensor is not pinned

_copies = WeakIdKeyDictionary()


def copy_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy ``tensor`` to ``device`` through pinned memory, so that the host does not block."""
    if device.type == "cuda" and tensor.is_cpu and tensor.nbytes <= MAX_PINNED:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def placed(constant: Any, device: torch.device) -> Any:
    """Return an immutable tensor or DGL graph on ``device``. The copy is cached while it lives."""
    if constant.device == device:
        return constant
    if constant not in _copies or _copies[constant].device != device:
        _copies[constant] = (
            copy_to_device(constant, device)
            if isinstance(constant, Tensor)
            else constant.to(device)
        )
    return _copies[constant]


def take(x: Tensor, index: Tensor) -> Tensor:
    """Return the rows of ``x`` at ``index`` [K], which may be on the host."""
    return x.index_select(0, placed(index, x.device))
