"""Joining the other ranks, with a process group of one that lives in this process."""

import sys

import pytest
import torch
import torch.distributed as dist

from gnnrun.errors import RunError
from gnnrun.system import distributed


@pytest.fixture
def launched(monkeypatch):
    monkeypatch.setattr(distributed, "is_distributed_launch", lambda: True)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.fixture
def group(launched, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group("gloo", rank=0, world_size=1, store=dist.HashStore())
    yield
    dist.destroy_process_group()


def test_the_caller_gets_its_thread_count_back(group, monkeypatch):
    threads = torch.get_num_threads()
    monkeypatch.setattr(distributed, "count_usable_cores", lambda: threads + 1)
    with distributed.join_process_group():
        assert torch.get_num_threads() == threads + 1
    assert torch.get_num_threads() == threads


def test_an_nccl_error_keeps_its_message(group):
    with pytest.raises(RunError, match="Duplicate GPU detected"), distributed.join_process_group():
        raise dist.DistBackendError("NCCL error: Duplicate GPU detected")


def test_a_failed_rendezvous_keeps_its_message(launched, monkeypatch):
    def time_out(backend):
        raise dist.DistStoreError("Timed out waiting for clients")

    monkeypatch.setattr(dist, "init_process_group", time_out)
    with pytest.raises(RunError, match="Timed out waiting"), distributed.join_process_group():
        pass
