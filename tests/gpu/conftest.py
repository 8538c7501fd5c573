"""These tests run on the GPU under ``make gpu``, and otherwise under Triton's interpreter."""

import os

import pytest
import torch

from tests.gpu.fake_device import use_fake_device

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read as the kernels are imported


@pytest.fixture
def device(monkeypatch):
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        yield torch.device("cuda", 0)
    else:
        with use_fake_device(monkeypatch) as device:
            yield device
