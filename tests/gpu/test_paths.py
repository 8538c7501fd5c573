"""NBFNet's Triton kernel against the DGL form, and the whole model on the device."""

import pytest
import torch

from gnnrun import ops
from tests.gpu.test_kernels import assert_matches_dgl
from tests.ops.test_paths import expand_two_hops, make_random_graph


@pytest.mark.parametrize(("edges", "width", "limit"), [(0, 4, 128), (40, 5, 2), (40, 32, 128)])
@pytest.mark.parametrize("weighted", [False, True])
def test_propagate(device, monkeypatch, edges, width, limit, weighted):
    monkeypatch.setattr("gnnrun.ops.gpu.chunks.MAX_CHUNK_EDGES", limit)
    hops = expand_two_hops(make_random_graph(0, edges=edges))[1].hops
    inputs = [torch.randn(hops.num_src, width), torch.randn(hops.num_relations, width)]
    if weighted:
        inputs.append(torch.rand(len(hops.src)))
    assert_matches_dgl(device, lambda *tables: ops.propagate_messages(hops, *tables), *inputs)
