"""Builds the `GraphStore` of data with time."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.graph.indexing import search_ranges
from gnnrun.storage.features import Features, select_rows
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.graph_store import GraphStore, sort_edges
from gnnrun.storage.hashes import hash_nodes, hash_rows, hash_values
from gnnrun.storage.schema import Schema

TIE_HASH_HOPS = 3
HASH_CHUNK_ROWS = 2**16


def build_temporal_store(data: GraphData, graph: Graph, schema: Schema) -> GraphStore:
    """Return the store of ``graph``, the message graph of ``data``, sorted by relation and time.

    An edge is visible from the later of its own time and its source's. So the edges of a row's
    foreign keys, which have no time of their own, appear with that row.
    """
    assert data.times is not None
    time = torch.maximum(data.times.edges[graph.edge_ids], data.times.nodes[graph.src])
    store = GraphStore.from_graph(graph, True, time, _compute_tie_keys(data, graph, time, schema))
    return replace(store, node_time=data.times.nodes, has_node_versions=any(data.times.history))


def _compute_tie_keys(data: GraphData, graph: Graph, time: Tensor, schema: Schema) -> Tensor | None:
    """Return [E] the ``tie_keys`` of `GraphStore.from_graph`, or None if no times are tied.

    The upper 32 bits are a Weisfeiler-Lehman hash of the edge and of its source's past up to the
    edge's time. They depend on no label, id, row order or later event. The lower bits hash the
    source's id, which matters only among more than ``MAX_TIE_SIZE`` edges with equal upper bits.
    """
    indptr, _, order = sort_edges(graph, None, time, None)
    edges, time = graph.select_edges(order.long()), time[order]
    if not ((time[1:] == time[:-1]) & (edges.dst[1:] == edges.dst[:-1])).any():
        return None
    assert data.edge_data is not None
    content = hash_values(torch.cat(list(map(_hash_features, data.x))))[edges.src]
    content += _hash_features(data.edge_data.x)[edges.edge_ids] + edges.relations
    keys = content = hash_values(hash_values(content) + edges.weights.view(torch.int32))
    start = indptr[edges.src]
    stop = search_ranges(time, start, indptr[1:][edges.src], time + 1)
    for _ in range(TIE_HASH_HOPS):
        sums = F.pad(keys.cumsum(0), (1, 0))  # modulo 2**64
        keys = hash_values(content + sums[stop] - sums[start])
    keys = keys >> 32 << 32 | hash_nodes([data], schema)[0][edges.src] & 0xFFFFFFFF
    return torch.empty_like(keys).index_copy_(0, order.long(), keys)


def _hash_features(x: Features) -> Tensor:
    """Return `hash_rows` of ``x``, computed in chunks to bound its memory."""
    chunks = torch.arange(len(x)).split(HASH_CHUNK_ROWS)
    return torch.cat([hash_rows(select_rows(x, rows)) for rows in chunks])
