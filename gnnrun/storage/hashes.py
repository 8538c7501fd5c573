"""64-bit hashes of nodes, rows and whole graphs. Stored runs hold them, so they must not change."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gnnrun.storage.collation import batch_graphs
from gnnrun.storage.features import Features, SparseRows
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.output_columns import get_node_ids
from gnnrun.storage.schema import Schema

GRAPH_HASH_HOPS = 3  # the Weisfeiler-Lehman iterations


def hash_values(values: np.ndarray | Tensor) -> Tensor:
    """Return an int64 hash of each number, or of each string in an object array."""
    from pandas.util import hash_array  # slow to import, and most predictions hash nothing

    return torch.from_numpy(hash_array(np.asarray(values), categorize=False).view(np.int64))


def hash_names(names: Sequence[object]) -> Tensor:
    """Return a hash of the string form of each of ``names``."""
    return hash_values(np.array(list(map(str, names)), dtype=object))


def hash_nodes(graphs: Sequence[GraphData], schema: Schema) -> Sequence[Tensor]:
    """Return for each of ``graphs`` [N] a hash of each node's graph, type and id."""
    type_hashes = hash_names([(data.name, t.name) for data in graphs for t in schema.node_types])
    counts = torch.tensor([len(x) for data in graphs for x in data.x])
    ids = pa.concat_arrays([get_node_ids(data) for data in graphs])
    hashes = hash_values(
        hash_values(ids.to_numpy(zero_copy_only=False)) + type_hashes.repeat_interleave(counts)
    )
    return hashes.split([data.num_nodes for data in graphs])


def hash_labels(y: Tensor) -> Tensor:
    """Return [K] a hash of each label in ``y``, [K] or [K, C]."""
    if y.ndim == 2:
        y = (y.nan_to_num(-1).long() * hash_values(np.arange(y.shape[1]))).sum(1)
    return hash_values(y)


def hash_rows(x: Features) -> Tensor:
    """Return [N] hashes that agree for equal rows, dense or sparse; 0 for embedding indices."""
    hashes = torch.zeros(len(x), dtype=torch.long)
    if isinstance(x, SparseRows):
        factors = hash_values(np.arange(1, x.shape[1] + 1))[x.entries.src]
        return hashes.index_add_(0, x.entries.dst, _to_bits(x.values) * factors)
    if not x.is_floating_point():
        return hashes
    return (_to_bits(x) * hash_values(np.arange(1, x.shape[1] + 1))).sum(1)


def _to_bits(values: Tensor) -> Tensor:
    return (values.float() + 0.0).view(torch.int32).long()  # adding 0 turns -0.0 into 0.0


def hash_graphs(contents: Tensor, triples: Tensor, graph_index: Tensor, count: int) -> Tensor:
    """Return [count] Weisfeiler-Lehman hashes, which agree for isomorphic graphs.

    ``contents`` [N] is a hash of each node's attributes, ``triples`` [E, 3] are the edges, and
    ``graph_index`` [N] is each node's graph.
    """
    (src, relation, dst), hashes = triples.T, hash_values(contents)
    for _ in range(GRAPH_HASH_HOPS):
        messages = hash_values(hashes[src] + relation + 1)
        hashes = hash_values(hashes.index_add(0, dst, messages))
    return torch.zeros(count, dtype=torch.long).index_add_(0, graph_index, hashes)


def hash_graph_data(graphs: Sequence[GraphData]) -> Tensor:
    """Return `hash_graphs` of each of ``graphs``, with its node and edge features."""
    batch = batch_graphs([data.with_examples(None) for data in graphs])
    graph = batch.graph
    contents = torch.cat([hash_rows(x) + index for index, x in enumerate(batch.x)])
    graph_index = torch.zeros_like(contents) if graph.graph_index is None else graph.graph_index
    triples = graph.triples
    if batch.edge_data is not None:
        triples[:, 1] += hash_rows(batch.edge_data.x)[graph.edge_ids]
    return hash_graphs(contents, triples, graph_index, len(graphs))
