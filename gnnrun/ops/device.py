"""Device selection, and errors for a device that runs out of memory."""

import logging
import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from gnnrun.errors import ConfigError, RunError
from gnnrun.system.machine import get_host_memory, is_distributed_launch

DeviceName = Literal["auto", "cpu", "cuda"]

log = logging.getLogger(__name__)


def find_device(name: DeviceName, runs_dgl: bool) -> torch.device:
    """Return this rank's device for the setting ``name``. With ``runs_dgl``, DGL must run on it."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise ConfigError("device=cuda needs a GPU and a CUDA build of torch; none was found.")
    index = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    if index >= (count := torch.cuda.device_count()):
        raise ConfigError(f"This machine has more ranks than its {count} GPUs. Start fewer.")
    device = torch.device("cuda", index)
    if kernel_error := _get_kernel_error(device):
        # One rank alone on the CPU would leave the others waiting for it.
        if name == "cuda" or is_distributed_launch():
            raise ConfigError(f"{kernel_error} Set device=cpu to run without it.")
        log.warning("%s Using the CPU.", kernel_error)
        return torch.device("cpu")
    if runs_dgl:
        _validate_dgl_device(device)
    torch.cuda.set_device(device)
    return device


def _get_kernel_error(device: torch.device) -> str | None:
    """Return one line on why a test kernel fails on ``device``, or None if it runs."""
    try:
        from gnnrun.ops import gpu

        gpu.run_test_kernel(device)
    except Exception as error:  # the driver, the compiler and the cache raise different types
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 200)
        return (
            f"The GPU can't run a kernel ({cause}). Kernels need Triton, a C compiler, Python.h, "
            "a writable TRITON_CACHE_DIR, and a card that this torch supports."
        )
    return None


def _validate_dgl_device(device: torch.device) -> None:
    import dgl

    try:
        dgl.graph(([0], [0])).to(device)
    except dgl.DGLError:
        raise ConfigError(
            "On a GPU, backend=dgl and layers written for DGL need a CUDA build of DGL, and "
            "this one has none. Set device=cpu, or use gnnrun's layers with backend=auto."
        ) from None


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Convert a failed allocation to a `RunError` that names the settings to change."""
    advice = "Set loader=neighbor, or lower loader.batch_size, trainer.batch_size or model.hidden"
    try:
        yield
    except torch.OutOfMemoryError:
        raise RunError(f"The GPU ran out of memory. {advice}, or set device=cpu.") from None
    except (MemoryError, RuntimeError) as error:
        # On the host, torch raises a plain RuntimeError.
        if isinstance(error, RuntimeError) and "DefaultCPUAllocator" not in str(error):
            raise
        raise RunError(f"This machine ran out of memory. {advice}.") from None


def get_device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def get_device_memory(device: torch.device) -> int:
    """Return the total memory of ``device``, in bytes."""
    return torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else get_host_memory()


def seed_device(value: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(value)
    if device.type == "cuda":
        torch.cuda.manual_seed(value)
