"""A test kernel, which shows whether Triton can compile and launch on a device."""

import torch
import triton
import triton.language as tl

from gnnrun.ops.gpu import chunks as grid


def run_test_kernel(device: torch.device) -> None:
    """Run one kernel on ``device``, and raise whatever prevents that."""
    out = torch.zeros(1, device=device)
    grid.launch_kernel(_store_one, (1,), out)
    if out.item() != 1:
        raise RuntimeError("a kernel ran and wrote nothing")


@triton.jit
def _store_one(out: tl.tensor) -> None:
    tl.store(out, 1.0)
