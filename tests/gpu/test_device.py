"""GPU selection, and the errors for a GPU that is unusable."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gnnrun import ops
from gnnrun.errors import ConfigError, RunError
from gnnrun.ops.transfer import MAX_PINNED, copy_to_device

pytest.importorskip("triton")
GPU = torch.device("cuda", 0)


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Torch says that it has one GPU, on which the probe passes."""
    for name, value in (("is_available", True), ("current_device", 0), ("device_count", 1)):
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr("gnnrun.ops.gpu.run_test_kernel", lambda device: None)


def test_the_probe_launches_a_kernel_and_checks_what_it_wrote(device, monkeypatch):
    from gnnrun.ops import gpu

    gpu.run_test_kernel(device)
    monkeypatch.setattr(gpu.chunks, "launch_kernel", lambda *arguments: None)
    with pytest.raises(RuntimeError, match="wrote nothing"):
        gpu.run_test_kernel(device)


def test_failed_test_kernel_gives_one_line_error(pretend_gpu, monkeypatch, caplog):
    def raise_error(device):
        raise RuntimeError("Failed to find C compiler.\nPlease specify CC.")

    assert ops.find_device("auto", runs_dgl=False) == GPU
    monkeypatch.setattr("gnnrun.ops.gpu.run_test_kernel", raise_error)
    monkeypatch.setattr(sys.modules["gnnrun.ops.device"].log, "handlers", [caplog.handler])
    assert ops.find_device("auto", runs_dgl=False).type == "cpu"
    assert "Failed to find C compiler. Please specify CC." in caplog.messages[0]
    assert caplog.messages[0].endswith("Using the CPU.")
    with pytest.raises(ConfigError, match=r"Failed to find C compiler.*Set device=cpu"):
        ops.find_device("cuda", runs_dgl=False)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ConfigError, match="Failed to find C compiler"):
        ops.find_device("auto", runs_dgl=False)


def test_dgl_backend_requires_cuda_build(pretend_gpu):
    with pytest.raises(ConfigError, match="CUDA build of DGL"):
        ops.find_device("auto", runs_dgl=True)


def test_a_kernel_is_launched_on_its_tensors_device(monkeypatch):
    from gnnrun.ops.gpu.chunks import launch_kernel

    events, tensor = [], torch.zeros(1)

    @contextmanager
    def get_device_of(given):
        events.append(("enter", given is tensor))
        yield
        events.append("leave")

    monkeypatch.setattr(torch.cuda, "device_of", get_device_of)
    launch_kernel({(1,): lambda *arguments: events.append("launch")}, (1,), tensor)
    assert events == [("enter", True), "launch", "leave"]


@pytest.mark.parametrize(("size", "pinned"), [(100, True), (MAX_PINNED + 1, False)])
def test_a_small_copy_to_a_gpu_is_pinned_and_does_not_block(size, pinned):
    def make_tensor(is_pinned):
        def to(device, non_blocking=False):
            return is_pinned, non_blocking

        made = SimpleNamespace(
            is_cpu=True, nbytes=size, to=to, pin_memory=lambda: make_tensor(True)
        )
        made.contiguous = lambda: made
        return made

    assert copy_to_device(make_tensor(False), GPU) == (pinned, pinned)


def test_only_out_of_memory_errors_are_translated():
    for allocate in (torch.empty, np.empty):
        with (
            pytest.raises(RunError, match="machine ran out of memory"),
            ops.translate_memory_errors(),
        ):
            allocate(2**55)
    with (
        pytest.raises(RunError, match=r"GPU ran out.*loader=neighbor"),
        ops.translate_memory_errors(),
    ):
        raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate")
    with pytest.raises(RuntimeError, match="size"), ops.translate_memory_errors():
        torch.ones(2) + torch.ones(3)
